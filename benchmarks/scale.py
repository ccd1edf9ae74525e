"""Times start-up, a submit and a decision with 100,000 jobs queued and a million ended, against a tenth of that."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import GPUCO, Result, run
from gpuco import Client
from gpuco.client.connection import call
from gpuco.client.reconnect import await_agent
from gpuco.common.paths import Home
from gpuco.protocol import requests

QUEUED, ENDED, SEEDS, KINDS, ROUNDS = 100_000, 1_000_000, 100, 10, 5


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as large, tempfile.TemporaryDirectory() as small:
        _fill(large, 1)
        _fill(small, 10)
        rounds = [(_costs_s(large), _costs_s(small)) for _ in range(ROUNDS)]
    for position, what in enumerate(("start-up", "submit", "a decision")):
        pairs = [(ours[position], theirs[position]) for ours, theirs in rounds]
        yield Result.ratio(f"{what} with 100,000 queued and a million ended / a tenth", pairs, target=2)


@contextlib.contextmanager
def _agent(folder: str) -> Iterator[Home]:
    os.environ["GPUCO_HOME"] = folder
    Path(folder, "config.toml").write_text("enable_linger = false\n")
    with subprocess.Popen(
        [GPUCO, "agent", "--backend", "mock", "--mock-gpus", "8"], stderr=subprocess.DEVNULL
    ) as agent:
        try:
            await_agent(Home(), 600)
            yield Home()
        finally:
            agent.terminate()


def _fill(folder: str, divisor: int) -> None:
    """Fill a queue. Its ended jobs are copies of 100 that really ran, with their attempts, decisions and ledger."""
    with _agent(folder) as home:
        Client().wait(Client().map(["true", "{n}"], {"n": range(SEEDS)}))
        call(home, requests.DRAIN)
    count = ENDED // divisor // SEEDS - 1
    copies = f"(WITH RECURSIVE c (k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM c LIMIT {count}) SELECT k FROM c)"
    later = {"id": f"id + k * {SEEDS}", "job_id": f"job_id + k * {SEEDS}", "ended_at": "ended_at - 30 * k"}
    later |= {"batch_id": f"batch_id + k * {SEEDS}", "identity": "random()", "group_id": "NULL"}
    with contextlib.closing(sqlite3.connect(home.database)) as database, database:
        for table in ("jobs", "attempts", "decisions", "ledger"):
            rules = later | ({"id": "NULL"} if table == "decisions" else {})
            columns = ", ".join(rules.get(c[1], c[1]) for c in database.execute(f"PRAGMA table_info({table})"))
            database.execute(f"INSERT INTO {table} SELECT {columns} FROM {copies} CROSS JOIN {table}")
    with _agent(folder):
        for kind in range(KINDS):
            Client().map(["true", f"kind{kind}", "{n}"], {"n": range(QUEUED // divisor // KINDS)})


def _costs_s(folder: str) -> tuple[float, float, float]:
    """Time start-up, a submit and a decision. The decision is a request that frees one card, and so starts a job."""
    began = time.perf_counter()
    with _agent(folder) as home:
        start_up_s, decisions_s = time.perf_counter() - began, []
        submit_s = statistics.median(run([GPUCO, "submit", "--", "true"]) for _ in range(20))
        for index in [*range(8)] * 3:
            began = time.perf_counter()
            call(home, requests.DRAIN, indices=[index], on=False)
            decisions_s.append(time.perf_counter() - began)
            call(home, requests.DRAIN)
            time.sleep(0.05)
    return start_up_s, submit_s, statistics.median(decisions_s)
