"""What gpuco itself costs: its commands with a short and a long queue, and an idle agent."""

from __future__ import annotations

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace

import psutil

from benchmarks.harness import GPUCO, PYTHON_PASS, KnownMiss, Result, compare, cpu_s, mock_agent, run

IDLE_S = 60  # two of the agent's save intervals
SUBMIT = (GPUCO, "submit", "--", "true")
SWEEP = (GPUCO, "submit", "--array", "1-10000", "--", "sleep", "3600", "{i}")
TWO_PYTHONS = KnownMiss(
    "each of the two processes has about 10 MiB before it loads any of gpuco, and shared libraries count twice.", 58
)
ONE_DECISION = KnownMiss("the reply follows one decision among eight running jobs, which adds about 3 ms.", 4.5)


def measure() -> Iterator[Result]:
    with mock_agent(cards=8) as process:
        run(SUBMIT)
        run([GPUCO, "wait", "@"])
        yield from _idle(psutil.Process(process.pid))
        yield compare("submit / python -c pass", SUBMIT, PYTHON_PASS, target=4, repeats=100)
        run(SWEEP)
        busy = compare("submit with 10,000 queued / python -c pass", SUBMIT, PYTHON_PASS, target=4, repeats=100)
        yield replace(busy, known_miss=ONE_DECISION)
        yield _queue_on_a_terminal()
    pairs = []
    for _ in range(5):
        with mock_agent(cards=8):
            run((GPUCO, "submit", "--hold", "--", "true"))  # it stores this repository's code, which `code.py` times
            pairs.append((run(SWEEP), statistics.median(run(PYTHON_PASS) for _ in range(10))))
    yield Result.ratio("--array 1-10000 / python -c pass", pairs, target=100)


def _idle(agent: psutil.Process) -> Iterator[Result]:
    processes = (agent, *agent.children())
    before_s = sum(map(cpu_s, processes))
    time.sleep(IDLE_S)
    yield Result(
        "idle agent, % of a core", 100 * (sum(map(cpu_s, processes)) - before_s) / IDLE_S, 1, "on 8 mock cards"
    )
    own_mib, launcher_mib = (process.memory_info().rss / 2**20 for process in processes)
    detail = f"resident: the agent {own_mib:.1f} and its launcher {launcher_mib:.1f}"
    yield Result("idle agent, MiB", own_mib + launcher_mib, 40, detail, known_miss=TWO_PYTHONS)


def _queue_on_a_terminal() -> Result:
    master, slave = os.openpty()
    with subprocess.Popen(["cat"], stdin=master, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        pairs = [(run([GPUCO, "queue"], stdout=slave), run(PYTHON_PASS)) for _ in range(50)]
        os.close(slave)
    return Result.ratio("queue on a terminal with 10,000 queued / python -c pass", pairs, target=10)
