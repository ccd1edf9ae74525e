"""The demo's work, and a temporary agent on the mock to run it."""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuco.client.connection import call
from gpuco.client.expansion import add_sweep
from gpuco.client.programs.variables import VISIBLE
from gpuco.client.reconnect import await_agent
from gpuco.client.submission import Submission
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.protocol import requests

CARDS = 2
SPEED = 40
SCRIPT = "from gpuco.cli.main import main\n\nraise SystemExit(main({words!r}))\n"


@dataclass(frozen=True)
class Sweep:
    script: str
    count: int
    workload: str
    work_s: int
    description: str


WORK = (
    Sweep("simulate.py", 6, "sgemm", 110, "matrix multiplication: hot"),
    Sweep("finetune.py", 4, "bert", 50, "BERT: limited by memory"),
    Sweep("rank.py", 3, "pagerank", 60, "PageRank: limited by memory"),
    Sweep("evaluate.py", 4, "evaluate", 45, "mostly waits for its data"),
)


class DemoNode:
    def __init__(self, folder: Path, policy: str, cards: int = CARDS) -> None:
        self._folder, self._policy, self._cards = folder, policy, cards
        self.home = Home(str(folder))
        self._environment = os.environb | {b"GPUCO_HOME": os.fsencode(folder), b"GPUCO_SPEED": b"%d" % SPEED}
        self._environment.pop(os.fsencode(VISIBLE), None)  # it names real cards
        self.began_at = 0.0

    def __enter__(self) -> DemoNode:
        self._folder.mkdir()
        options = ["--backend", "mock", "--mock-gpus", str(self._cards), "--policy", self._policy]
        with open(self.home.agent_log, "wb") as log:
            self._agent = subprocess.Popen(
                [sys.executable, "-m", "gpuco", "agent", *options],
                env=self._environment,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C must leave it alive to end its jobs
            )
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(GpucoError):
            call(self.home, requests.CANCEL, all_mine=True, grace_s=0)
            call(self.home, requests.WAIT, all_mine=True)
        self._agent.terminate()
        self._agent.wait()

    def submit_work(self) -> None:
        self.began_at = await_agent(self.home, 30)["now"]
        for sweep in WORK:
            script = self._folder / sweep.script
            script.write_text(SCRIPT.format(words=["mock-job", sweep.workload, "--work", str(sweep.work_s)]))
            jobs, seeds = Submission(self._environment), [{"seed": str(seed)} for seed in range(sweep.count)]
            add_sweep(jobs, [[sys.executable, str(script), "--seed", "{seed}"]], seeds, None)
            call(self.home, requests.SUBMIT, **jobs.request(), options={"is_sweep": True})

    def is_working(self) -> bool:
        return any(call(self.home, requests.OVERVIEW, most=1)["counts"].values())

    def results(self) -> dict[str, Any]:
        jobs = call(self.home, requests.QUEUE, ended_too=True)
        return {
            "jobs": len(jobs),
            "done": sum(job["state"] == "done" for job in jobs),
            "mean_completion_s": statistics.mean((job["ended_at"] or 0.0) - job["submitted_at"] for job in jobs),
            "makespan_s": max(job["ended_at"] or 0.0 for job in jobs) - jobs[0]["submitted_at"],
            "mean_run_s": statistics.mean(job["run_s"] or 0.0 for job in jobs),
            "throttled_s": sum(job["throttled_s"] or 0 for job in jobs),
            "energy_wh": sum(job["energy_wh"] or 0 for job in jobs),
        }
