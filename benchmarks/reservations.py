"""Measures the agent's CPU time for `queue` with 200 waiting jobs, with 200 weekly reservations and with one."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

import psutil

from benchmarks.harness import GPUCO, Result, cpu_s, mock_agent, run
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.common.units import DAY_S
from gpuco.protocol import requests

RESERVATIONS, JOBS, CARDS, ROUNDS = 200, 200, 8, 7
EVERY_S = 7 * DAY_S / RESERVATIONS
WORK = {"that fit no gap": ("--time", "2h"), "that fit between them": ("--time", "10m")}


def measure() -> Iterator[Result]:
    for name, options in WORK.items():
        pair_s = _queue_cpu_s(RESERVATIONS, options), _queue_cpu_s(1, options)
        yield Result.ratio(f"queue's CPU with 200 reservations and 200 jobs {name} / with one", [pair_s], target=1.5)


def _queue_cpu_s(reservations: int, options: tuple[str, ...]) -> float:
    with mock_agent(CARDS) as process:
        agent = psutil.Process(process.pid)
        for number in range(reservations):  # the first has begun, so that the jobs wait
            times = {"starts_in_s": number * EVERY_S, "ends_in_s": number * EVERY_S + 600}
            call(Home(), requests.RESERVE, weekly=True, **times)
        run([GPUCO, "submit", "--array", f"1-{JOBS}", *options, "--", "true"])
        costs_s = []
        for _ in range(ROUNDS):
            run([GPUCO, "edit", "1", "--priority", "0"])  # after any change the agent plans anew
            before_s = cpu_s(agent)
            run([GPUCO, "queue"])
            costs_s.append(cpu_s(agent) - before_s)
        return statistics.median(costs_s)
