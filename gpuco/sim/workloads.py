"""Builds scenarios from a workload file, from random arrivals, or from this node's history."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from gpuco.learn.slowdown import PRESSURE
from gpuco.model.config import BudgetWatts
from gpuco.model.job import Job, Kind, Request
from gpuco.model.plain import Between, Count, Seconds, Share, from_plain
from gpuco.model.profile import GpuProfile, WorkloadProfile
from gpuco.protocol.replies.profiles import PastWork
from gpuco.schedule.monitor.accounting import CLOCK_SENSITIVITY
from gpuco.schedule.state.needs import TYPICAL
from gpuco.sim.scenario import CardSpec, Scenario, SimJob

MEMORY_JITTER = 0.01
ARRIVAL_JITTER = 0.3


@dataclass(frozen=True)
class CardEntry:
    profile: str = "titan-v"
    """The name of its GPU profile."""
    count: Annotated[int, Between(1, 1024)] = 1
    """The number of such cards."""
    airflow: Annotated[float, Between(0.1, 10)] = 1.0
    """With less than 1, the card runs hotter."""
    speed: Annotated[float, Between(0.01, 100)] = 1.0
    """With 2, jobs work twice as fast on it."""
    heats: dict[str, Share] | None = None
    """By the index of another card: the share of this card's power that warms that one."""


@dataclass(frozen=True)
class JobEntry:
    script: str
    """Jobs with the same script are of one kind."""
    workload: str
    """One of the workloads that `gpuco profiles` lists."""
    count: Annotated[int, Between(1, 100_000)] = 1
    """The number of such jobs."""
    at_s: Seconds = 0.0
    """When the first one arrives."""
    every_s: Seconds = 0.0
    """The time between two arrivals."""
    gpus: Annotated[int, Between(1, 1024)] = 1
    """The cards of each job."""
    setup_s: Seconds | None = None
    """The time before it uses its card, in place of the workload's."""
    work_s: Seconds | None = None
    """Its work at full speed, in place of the workload's."""
    jitter: Annotated[float, Between(0, 3)] = 0.05
    """The standard deviation of the logarithm of `work_s`."""
    vram_mib: Count | None = None
    """Its GPU memory, in place of the workload's."""
    late_vram_mib: Count = 0
    """More memory that it takes for the last third of its run."""
    epochs: Count = 0
    """It prints its progress this many times."""
    priority: int = 0
    """As `--priority`."""
    preemptible: bool = False
    """As `--preemptible`."""
    suspendable: bool = False
    """As `--suspendable`."""
    version: str = ""
    """Change it to simulate an edit of the script."""
    arguments: dict[str, str] = field(default_factory=dict)
    """Its arguments, by name."""


@dataclass(frozen=True)
class WorkloadFile:
    job: tuple[JobEntry, ...]
    """One table for each sort of job."""
    card: tuple[CardEntry, ...] = (CardEntry(count=4),)
    """One table for each sort of card. Without any, there are four cards."""
    contention: Annotated[float, Between(0, 10)] = 1.0
    """How much jobs on different cards slow each other. 1 is as in the study, and 0 is not at all."""
    learned: bool = False
    """Run a similar day first, so that the queue has learned from it."""
    budget_w: BudgetWatts | None = None
    """A power budget for all the cards."""


def from_file(
    file: WorkloadFile,
    find_gpu: Callable[[str], GpuProfile],
    find_workload: Callable[[str], WorkloadProfile],
    seed: int,
) -> Scenario:
    def card_spec(entry: CardEntry) -> CardSpec:
        profile = find_gpu(entry.profile)
        if entry.speed != 1:  # card models are told apart by name, so two speeds must not share one
            profile = replace(profile, name=f"{profile.name} x{entry.speed:g}")
        return CardSpec(profile, entry.airflow, entry.speed, heats=entry.heats)

    cards = tuple(card_spec(entry) for entry in file.card for _ in range(entry.count))

    def day(rng: random.Random, first_id: int) -> tuple[SimJob, ...]:
        arrivals = sorted(
            ((e.at_s + n * e.every_s, e) for e in file.job for n in range(e.count)), key=lambda pair: pair[0]
        )
        return tuple(
            _job(number, at_s, e, find_workload(e.workload), rng) for number, (at_s, e) in enumerate(arrivals, first_id)
        )

    warm_up = day(random.Random(f"before {seed}"), 1) if file.learned else ()
    return Scenario(
        cards, day(random.Random(seed), len(warm_up) + 1), file.contention, warm_up=warm_up, budget_w=file.budget_w
    )


def from_arrivals(
    cards: Sequence[CardSpec], workloads: Mapping[str, WorkloadProfile], times_s: Iterator[float], count: int, seed: int
) -> Scenario:
    """Build a scenario in which each job is one of the workloads, with equal probability."""
    rng, names = random.Random(f"jobs {seed}"), sorted(workloads)
    entries = (
        (at_s, JobEntry(name := rng.choice(names), name, jitter=ARRIVAL_JITTER))
        for at_s in itertools.islice(times_s, count)
    )
    return Scenario(
        tuple(cards), tuple(_job(n, at_s, e, workloads[e.workload], rng) for n, (at_s, e) in enumerate(entries, 1))
    )


def poisson_times(per_hour: float, seed: int) -> Iterator[float]:
    rng = random.Random(seed)
    return itertools.accumulate(rng.expovariate(per_hour / 3600) for _ in itertools.count())


def bernoulli_times(chance: float, slot_s: float, seed: int) -> Iterator[float]:
    rng = random.Random(seed)
    gaps = (1 if chance >= 1 else 1 + math.log(1 - rng.random()) // math.log(1 - chance) for _ in itertools.count())
    return itertools.accumulate(gap * slot_s for gap in gaps)


def from_trace(cards: Sequence[CardSpec], jobs: Sequence[SimJob]) -> Scenario:
    return Scenario(tuple(cards), tuple(jobs), contention=0.0, has_physics=False, has_users=True)


def from_history(past: PastWork) -> Scenario:
    """Build a scenario from the agent's reply to `past_work`."""
    cards = tuple(
        CardSpec(from_plain(GpuProfile, c["profile"]), speed=c["speed"], uuid=c["uuid"]) for c in past["cards"]
    )
    profile, began_at = cards[0].profile, min(entry["job"]["submitted_at"] for entry in past["jobs"])
    jobs = []
    for entry in past["jobs"]:
        job, job_class = from_plain(Job, entry["job"]), entry["class"]
        utilization = max(0.01, entry["utilization"] if entry["utilization"] is not None else TYPICAL[job_class][0])
        power_share = ((entry["power_w"] or 0) - profile.idle_w) / ((profile.power_limit_w or 250) - profile.idle_w)
        setup_s = min(entry["setup_s"] or 0.0, entry["run_s"] / 2)
        workload = WorkloadProfile(
            job.name,
            "compute" if job_class == "unknown" else job_class,
            utilization,
            min(1.0, (entry["memory_utilization"] or TYPICAL[job_class][1]) / utilization),
            max(0.0, power_share / utilization) if entry["power_w"] else 0.6,
            CLOCK_SENSITIVITY[job_class],
            1 + PRESSURE[job_class] ** 2,
            setup_s,
            entry["run_s"] - setup_s,
            entry["peak_mib"] or 0,
        )
        job = replace(job, submitted_at=job.submitted_at - began_at, done_before_s=0.0, whole_run_s=None)
        jobs.append(SimJob(job, workload))
    return Scenario(cards, tuple(jobs), past["contention"], has_users=len({job.job.kind.user for job in jobs}) > 1)


def _job(number: int, at_s: float, entry: JobEntry, workload: WorkloadProfile, rng: random.Random) -> SimJob:
    request = Request(
        entry.gpus,
        priority=entry.priority,
        preemptible=entry.preemptible,
        suspendable=entry.suspendable and entry.gpus == 1,
    )
    job = Job(number, entry.script, Kind("", "", "", entry.script), at_s, request, entry.arguments, entry.version)
    actual = replace(
        workload,
        setup_s=workload.setup_s if entry.setup_s is None else entry.setup_s,
        work_s=(workload.work_s if entry.work_s is None else entry.work_s) * rng.lognormvariate(0, entry.jitter),
        vram_mib=round((entry.vram_mib or workload.vram_mib) * (1 + rng.uniform(-MEMORY_JITTER, MEMORY_JITTER))),
    )
    return SimJob(job, actual, entry.late_vram_mib, entry.epochs)
