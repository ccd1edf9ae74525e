"""The demo's work, and a temporary agent on the mock to run it."""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from gpuco.cli.admin.demo_json import DemoResult
from gpuco.client.connection import call
from gpuco.client.expansion import add_sweep
from gpuco.client.programs.variables import VISIBLE
from gpuco.client.reconnect import await_agent
from gpuco.client.submission import Submission, capture
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.protocol import requests

CARDS = 2
SPEED = 40
SCRIPT = """\
import dataclasses, math, sys
from gpuco.cli.admin.mock_job import work_and_exit
from gpuco.common.paths import Home
from gpuco.settings.catalog import Catalog

value = float(sys.argv[2])
work_and_exit(dataclasses.replace(Catalog(Home()).workload({workload!r}), work_s={work_s}), last_line={last_line})
"""
MADE_UP_LOSS = 'f"val_loss={0.21 + 0.06 * math.log10(value / 0.003) ** 2:.3f}"'
HANGING_SCRIPT, HANGS = (
    "download.py",
    'import threading\n\nprint("fetching the data", flush=True)\nthreading.Event().wait()\n',
)


@dataclass(frozen=True)
class Sweep:
    script: str
    parameter: str
    values: tuple[object, ...]
    workload: str
    work_s: int
    description: str
    last_line: str = "None"  # as Python

    @property
    def group(self) -> str:
        return self.script.removesuffix(".py")


WORK = (
    Sweep(
        "train.py",
        "lr",
        (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003),
        "sgemm",
        110,
        "a sweep of six long, hot jobs",
        MADE_UP_LOSS,
    ),
    Sweep("finetune.py", "seed", (1, 2, 3, 4), "bert", 50, "four cooler jobs"),
    Sweep("rank.py", "seed", (1, 2, 3), "pagerank", 60, "three more, which are limited by memory"),
    Sweep("evaluate.py", "seed", (1, 2, 3, 4), "evaluate", 45, "four small jobs, which mostly wait for their data"),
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
            script.write_text(SCRIPT.format(**vars(sweep)))
            jobs, rows = Submission(self._environment), [{sweep.parameter: str(value)} for value in sweep.values]
            add_sweep(
                jobs, [[sys.executable, str(script), f"--{sweep.parameter}", f"{{{sweep.parameter}}}"]], rows, None
            )
            call(self.home, requests.SUBMIT, **jobs.request(), options={"is_sweep": True, "group": sweep.group})

    def submit_hanging_job(self) -> None:
        """It has no card and never ends, so it is no part of the work that is compared."""
        (script := self._folder / HANGING_SCRIPT).write_text(HANGS)
        call(self.home, requests.SUBMIT, **capture([sys.executable, str(script)], self._environment), gpus=0)

    def is_working(self) -> bool:
        states = call(self.home, requests.GROUP_STATES, names=[sweep.group for sweep in WORK])
        return any(each["counts"].get(state) for each in states.values() for state in ("queued", "running"))

    def output_of(self, *words: str) -> str:
        """Run a command of gpuco's against this agent."""
        argv = [sys.executable, "-m", "gpuco", *words]
        return subprocess.run(argv, env=self._environment, cwd=self._folder, capture_output=True, text=True).stdout

    def results(self) -> DemoResult:
        jobs = call(self.home, requests.QUEUE, ended_too=True, jobs=[sweep.group for sweep in WORK])
        return {
            "jobs": len(jobs),
            "done": sum(job["state"] == "done" for job in jobs),
            "mean_completion_s": statistics.mean((job["ended_at"] or 0.0) - job["submitted_at"] for job in jobs),
            "makespan_s": max(job["ended_at"] or 0.0 for job in jobs) - min(job["submitted_at"] for job in jobs),
            "mean_run_s": statistics.mean(job["run_s"] or 0.0 for job in jobs),
            "throttled_s": sum(job["throttled_s"] or 0 for job in jobs),
            "energy_wh": sum(job["energy_wh"] or 0 for job in jobs),
        }
