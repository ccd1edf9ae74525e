"""A simulated month at steady load: the real agent on the mock, at 10,000 times real speed. It takes five minutes."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

import psutil

from benchmarks.harness import Result, mock_agent
from gpuco import Client
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.protocol import requests

SPEED, DAY_S, DAYS, JOBS_PER_DAY = 10_000, 86_400, 30, 240
SETTLED_DAY = 10  # by then the history and the finer telemetry have reached their limits


def measure() -> Iterator[Result]:
    readings = []
    with mock_agent(8, config="[history]\nkeep_days = 7\n", speed=SPEED) as process:
        home, client = Home(), Client()
        began_at = call(home, requests.PING)["now"]
        for hour in range(DAYS * 24):
            values = {"n": range(hour * 100, hour * 100 + JOBS_PER_DAY // 24)}
            client.map(["env", f"kind{hour % 20}=", "RUN={n}", "sleep", f"{1800 / SPEED}"], values)
            time.sleep(max(0.0, began_at + (hour + 1) * 3600 - call(home, requests.PING)["now"]) / SPEED)
            if hour % 24 == 23:
                sizes = (os.path.getsize(home.database), len(os.listdir(home.logs)))
                readings.append((psutil.Process(process.pid).memory_info().rss, *sizes))
        done = call(home, requests.STATS)["user"][0]["attempts"]
    for position, (what, target) in enumerate((("memory", 1.05), ("database", 1.1), ("log files", 1.05))):
        early, late = readings[SETTLED_DAY - 1][position], readings[-1][position]
        figures = f"{late} against {early}" if position == 2 else f"{late / 2**20:.1f} against {early / 2**20:.1f} MiB"
        yield Result(f"{what} on day {DAYS} / day {SETTLED_DAY}", late / early, target, f"{figures}; {done:.0f} jobs")
