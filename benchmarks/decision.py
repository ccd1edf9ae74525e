"""Times one decision with 10,000 jobs queued on 8 GPUs, in several groupings, and a job's start during a fit."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import psutil

from benchmarks.harness import GPUCO, PYTHON_PASS, KnownMiss, Result, mock_agent, run
from gpuco.attempt.phases import Status
from gpuco.client import submission
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.learn.knowledge import Knowledge
from gpuco.learn.tree import MIN_KINDS
from gpuco.model.config import Config, JobSettings
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.model.job import Job, Kind, Outcome, Request
from gpuco.model.policy import Policy
from gpuco.model.profile import Run
from gpuco.protocol import requests
from gpuco.schedule import events
from gpuco.schedule.actions import Start
from gpuco.schedule.core import Core

JOBS, CARDS, DECISIONS = 10_000, 8, 300
DECISIONS_FOR_EACH_REFERENCE = 10
RAM_MIB = 100_000


@dataclass(frozen=True)
class Grouping:
    """How the queued jobs differ, besides a tenth of them needing two cards."""

    kinds: int = 20
    groups: int = 0
    request: Callable[[int], dict[str, Any]] = lambda _: {}
    arguments: Callable[[int], dict[str, str]] = lambda number: {"--lr": str(number % 7)} if number % 2 else {}


GROUPINGS = {
    "20 kinds": Grouping(),
    "10,000 kinds": Grouping(kinds=JOBS),
    "one sweep": Grouping(kinds=1, arguments=lambda number: {"#1": str(number)}),
    "3,000 groups that each run one job": Grouping(groups=3000, request=lambda _: {"max_running": 1}),
    "10,000 priorities": Grouping(request=lambda number: {"priority": number * 7919 % JOBS}),
    "10,000 sizes of RAM, of which one fits": Grouping(request=lambda number: {"ram_mib": RAM_MIB - 1 - number}),
}
ALL_UNLIKE = dict.fromkeys(
    ("10,000 kinds", "10,000 priorities"),
    KnownMiss("no two jobs are alike, so each one that is tried is judged against each card that it might share.", 1.4),
)


def measure() -> Iterator[Result]:
    for name, grouping in GROUPINGS.items():
        times_s, references_s = [], []
        for number, time_s in enumerate(_decision_times_s(grouping)):
            times_s.append(time_s)
            if number % DECISIONS_FOR_EACH_REFERENCE == 0:  # in turns, so that a busy machine slows both alike
                references_s.append(run(PYTHON_PASS))
        times_s, reference_s = sorted(times_s), statistics.median(references_s)
        slow_s = times_s[int(0.95 * len(times_s))]
        detail = f"95th percentile {slow_s * 1000:.1f} ms, median {statistics.median(times_s) * 1000:.1f} ms"
        title, miss = f"a decision among {name} / python -c pass", ALL_UNLIKE.get(name)
        yield Result(title, slow_s / reference_s, 1, detail, known_miss=miss)
    yield _start_while_fitting()


def _decision_times_s(grouping: Grouping) -> Iterator[float]:
    """Yield the time of each decision: a job's end, the samples that follow it, and the starts that it allows."""
    rng = random.Random(0)
    known = [Kind("ada", "/", "python", f"{number}.py") for number in range(grouping.kinds)]
    runs = {
        kind: [
            Run("memory", run_s=rng.uniform(50, 500), peak_mib=rng.choice([2000, 5000, 9000]), utilization=rng.random())
        ]
        for kind in known
    }
    core, now = Core(Policy(), Config(jobs=JobSettings(ram_mib=RAM_MIB)), Knowledge(runs)), 0.0
    gpus = tuple(GpuInfo(str(index), index, "card", capacity_mib=12000) for index in range(CARDS))
    jobs = (
        Job(
            number,
            "",
            known[number % grouping.kinds],
            0.0,
            Request(rng.choice([1] * 9 + [2]), **grouping.request(number)),
            grouping.arguments(number),
            group=number % grouping.groups if grouping.groups else None,
        )
        for number in range(JOBS)
    )
    batch: list[events.Event] = [events.Discovered(gpus), events.Submitted(tuple(jobs))]
    for number in range(DECISIONS + 1):
        now += 20
        samples = tuple(
            GpuSample(gpu.uuid, now, temperature_c=60, free_mib=12000, used_mib=0, processes=()) for gpu in gpus
        )
        began = time.perf_counter()
        actions = core.handle(now, *batch, events.Sampled(samples))
        if number:
            yield time.perf_counter() - began
        running = Status().entering("running", now)
        while launches := [events.Reported(action.job.id, running) for action in actions if isinstance(action, Start)]:
            actions = core.handle(now, *launches)
        batch = [events.Exited(rng.choice(list(core.node.running)), Outcome("exited", now, 0))]


def _start_while_fitting() -> Result:
    with mock_agent(CARDS) as process:
        home, agent = Home(), psutil.Process(process.pid)

        def start_delay_s(word: str) -> float:
            began = time.perf_counter()
            (job_id,) = call(home, requests.SUBMIT, **submission.capture(["true", word], {b"PATH": b"/usr/bin:/bin"}))[
                "ids"
            ]
            call(home, requests.WAIT, jobs=[str(job_id)])
            return time.perf_counter() - began

        quiet_s = statistics.median(start_delay_s("same") for _ in range(50))
        for number in range(MIN_KINDS):
            run([GPUCO, "submit", "--", "true", f"kind{number}"])
        during_s = []
        while not call(home, requests.NODE_PROFILE)["tree_kinds"]:
            delay_s = start_delay_s("same")
            if any("gpuco.agent.fitting.worker" in " ".join(c.cmdline()) for c in agent.children() if c.is_running()):
                during_s.append(delay_s)
        busy_s = statistics.median(during_s)
        detail = f"{busy_s * 1000:.1f} ms against {quiet_s * 1000:.1f} ms, over {len(during_s)} jobs"
        return Result("a job's turnaround while a fit runs / without", busy_s / quiet_s, 1.5, detail)
