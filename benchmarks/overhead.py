"""What gpuco itself costs: the time of a submit, and an idle agent's memory."""

from __future__ import annotations

import time
from collections.abc import Iterator

import psutil

from benchmarks.harness import GPUCO, PYTHON_PASS, Result, compare, mock_agent, run

IDLE_S = 5


def measure() -> Iterator[Result]:
    with mock_agent(cards=8) as process:
        run([GPUCO, "submit", "--", "true"])
        run([GPUCO, "wait", "@"])
        time.sleep(IDLE_S)
        agent = psutil.Process(process.pid)
        own_mib, launcher_mib = (p.memory_info().rss / 2**20 for p in (agent, *agent.children()))
        detail = f"resident: the agent {own_mib:.1f} and its launcher {launcher_mib:.1f}, on 8 mock cards"
        yield Result("idle agent, MiB", own_mib + launcher_mib, 40, detail)
        submit = [GPUCO, "submit", "--", "true"]
        yield compare("submit / python -c pass", submit, PYTHON_PASS, target=4, repeats=100)
