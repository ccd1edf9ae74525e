"""The means to run jobs on the chosen card, and to wait for what they do.

- A job that arrives meanwhile waits for the test's present job. If it then takes the card, the remaining checks are
  skipped.
"""

from __future__ import annotations

import math
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from gpuco.client.connection import call
from gpuco.model.config import Config
from gpuco.model.gpu import GpuProcess, GpuSample
from gpuco.model.plain import from_plain
from gpuco.protocol import requests
from gpuco.protocol.replies.cards import CardView
from gpuco.protocol.replies.jobs import JobView
from gpuco.selftest.agent import PrivateAgent
from gpuco.selftest.choice import ChosenCard
from gpuco.selftest.results import CheckError, require, skip_unless

T = TypeVar("T")
SMALL_MIB, LARGE_MIB = 256, 1024
BUDGET_S = 480.0  # for all checks
TIMEOUT_S = 90.0  # for any one thing to happen
LOCK_TIMEOUT_S, POLL_S = 3.0, 0.1
TAKEN = ("locked", "outside_active", "outside_large", "outside_exclusive")
STEP_LINE = re.compile(r"^step (\d+) at ([\d.]+)\n", re.MULTILINE)


class Step(NamedTuple):
    number: int
    at_s: float  # on the monotonic clock, which all processes share


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    script: Path | None = None  # it is copied into the job's directory

    def with_options(self, *options: str) -> Program:
        return Program((*self.argv, *options), self.script)


@dataclass(frozen=True)
class Options:
    only: Sequence[str] = ()  # the beginnings of checks' names; none means all
    python: str | None = None  # the one that has PyTorch
    may_set_power_limit: bool = False
    out: Path | None = None  # the folder for the report and the log


class Bench:
    def __init__(self, agent: PrivateAgent, card: ChosenCard, options: Options) -> None:
        self.agent, self.home, self.is_mock, self.options = agent, agent.home, agent.is_mock, options
        self.info, self.idle = card.info, card.idle
        self.has_run_cuda = False
        self.listed_process: GpuProcess | None = None  # the first job, as NVML listed it
        self._deadline = time.monotonic() + BUDGET_S

    def until(self, what: str, condition: Callable[[], T | None]) -> T:
        gives_up_at = time.monotonic() + TIMEOUT_S
        while not (value := condition()):
            require(time.monotonic() < self._deadline, f"the test's {BUDGET_S / 60:.0f} minutes were up")
            if time.monotonic() > gives_up_at:
                jobs = "".join(f"; job {job['id']}: {job['reason']}" for job in call(self.home, requests.QUEUE))
                raise CheckError(f"it gave up waiting until {what}{jobs}")
            time.sleep(POLL_S)
        return value

    def kernels(self, job_class: str, mib: int = SMALL_MIB) -> Program:
        """Return the program that runs CUDA kernels of this class."""
        argv = (sys.executable, "-m", "gpuco.selftest.jobs.work", job_class, f"--mib={mib}")
        return Program((*argv, *["--mock"] * self.is_mock))

    def new_directory(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="job-", dir=self.home.state_dir))

    def give_way(self, reason_codes: Sequence[str] = ("locked",)) -> None:
        """Skip the check if another agent or program has taken the card meanwhile."""
        # One look is not enough: an agent locks every card for the moment of a decision.
        gives_up_at = time.monotonic() + LOCK_TIMEOUT_S
        while (card := self.card())["reason_code"] in reason_codes and not card["jobs"]:
            skip_unless(time.monotonic() < gives_up_at, f"the card is no longer free: {card['reason']}")
            time.sleep(POLL_S)

    def submit(self, program: Program, *options: object) -> int:
        self.give_way(TAKEN)
        return self.enqueue(program, *options)

    def enqueue(self, program: Program, *options: object) -> int:
        """Submit a job in a directory of its own, so that it is of a new kind and nothing is known of it."""
        directory = self.new_directory()
        if program.script:
            shutil.copyfile(program.script, directory / program.script.name)
        return int(self.agent.run("submit", "--on", self.info.index, *options, "--", *program.argv, cwd=directory))

    def show(self, job_id: int) -> JobView:
        job = call(self.home, requests.SHOW, job=str(job_id))
        if job["state"] == "queued":  # another agent may have been quicker
            self.give_way()
        return job

    def log(self, job_id: int) -> str:
        path = Path(self.home.log_of(job_id, 1))
        return path.read_text(errors="replace") if path.exists() else ""

    def ending(self, job: JobView) -> str:
        """Return how the job ended, with its error or else its last line, since its log is about to be deleted."""
        last_line = STEP_LINE.sub("", self.log(int(job["id"]))).strip().rpartition("\n")[2]
        return "; ".join(str(each) for each in (job["reason"], job["error"] or last_line[-300:]) if each)

    def running(self, job_id: int) -> JobView:
        job = self.show(job_id)
        require(not job["ended_at"], f"job {job_id} ended early: {self.ending(job)}")
        return job

    def step_after(self, job_id: int, at_s: float) -> Step:
        """Wait until the job ends a step at this time or later."""

        def latest() -> Step | None:
            self.running(job_id)
            steps = [Step(int(number), float(at)) for number, at in STEP_LINE.findall(self.log(job_id))[-1:]]
            return next((step for step in steps if step.at_s >= at_s), None)

        return self.until(f"job {job_id} works", latest)

    def work_for(self, job_id: int, seconds: float) -> None:
        """Wait until the job is at work, and then until it has worked this long on the agent's clock.

        A busy machine delays the agent, so this also waits for at least half the samples of that time.
        """
        first = self.step_after(job_id, time.monotonic())
        self.await_samples(math.ceil(seconds / Config.sample_interval_s / 2))
        self.step_after(job_id, first.at_s + seconds / self.agent.clock_speed)

    def ended(self, job_id: int) -> JobView:
        return self.until(f"job {job_id} has ended", lambda: job if (job := self.show(job_id))["ended_at"] else None)

    def succeeded(self, job_id: int) -> JobView:
        job = self.ended(job_id)
        require(job["state"] == "done", f"job {job_id} {self.ending(job)}")
        return job

    def finish(self, job_id: int) -> JobView:
        """Tell the job to stop working, and require that it succeeds."""
        Path(self.show(job_id)["directory"] or "", "go").touch()
        return self.succeeded(job_id)

    def result_of(self, job_id: int) -> str:
        lines = [line for line in self.log(job_id).splitlines() if line.startswith("The result ")]
        require(lines, f"job {job_id} printed no result")
        return lines[-1]

    def card(self) -> CardView:
        cards = [card for card in call(self.home, requests.GPUS) if card["uuid"] == self.info.uuid]
        require(cards, "the card has gone")
        return cards[0]

    def await_idle_card(self) -> None:
        def is_idle() -> bool:
            self.give_way()
            return self.card()["state"] == "idle"

        self.until("the card is idle", is_idle)

    def sample(self) -> GpuSample:
        """Return the agent's latest sample of the card."""

        def latest() -> GpuSample | None:
            samples = (from_plain(GpuSample, each["sample"]) for each in call(self.home, requests.SAMPLES))
            return next((each for each in samples if each.uuid == self.info.uuid), None)

        return self.until("the agent has read the card", latest)

    def await_samples(self, count: int) -> None:
        """Wait until the agent has taken this many more samples. It schedules after each."""
        sampled_at: set[float] = set()

        def has_enough() -> bool:
            sampled_at.add(self.sample().at)
            return len(sampled_at) > count

        self.until("the agent has sampled the card", has_enough)

    def processes(self) -> list[GpuProcess]:
        """Return the processes that compute on the card."""
        return [process for process in self.sample().processes or () if not process.graphics]

    def used_mib(self) -> int:
        used_mib = self.card()["used_mib"]
        require(used_mib is not None, "the card stopped reporting its memory")
        return used_mib or 0
