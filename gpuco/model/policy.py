"""A policy: how the scheduler trades speed against heat. Policies are TOML files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from gpuco.model.plain import Between, Celsius, Count, Seconds, Share

Degrees = Annotated[float, Between(0, 60)]


@dataclass(frozen=True)
class OrderRules:
    rank_by: Literal["run_time", "age", "queue_length"] = "run_time"
    """What goes first: the job with the least expected card time (`"run_time"`), the oldest (`"age"`), or one whose
    kind has the most jobs waiting (`"queue_length"`)."""
    ageing: Annotated[float, Between(0, 1000)] = 0.2
    """For each second that a job waits, it ranks as this many seconds shorter."""
    interleave: bool = True
    """Let hot and cool jobs take turns on a card."""
    try_unknown_early: bool = True
    """Try each new kind of job on one card before any new kind gets a second."""
    separate_memory_jobs: bool = True
    """Avoid running memory-intensive jobs at the same time, since they slow each other."""
    reserve: bool = False
    """Also reserve cards for the job that is first in line, before it is overdue."""
    firm_reservations: bool = False
    """Reservations never expire, and no job is backfilled if its run time is only a guess."""
    protect_priority: bool = True
    """Reserve what a waiting job needs against jobs of lower priority. It is off under `fifo`."""
    preempt: bool = True
    """[Pre-empt](../how-to/long-jobs.md#let-short-jobs-go-first) or suspend jobs that allow it, to let others start."""
    one_at_a_time: bool = False
    """Run one job on the node at a time."""
    max_overtakes: Count = 100
    """A job is [overdue](../concepts/scheduling.md#no-job-waits-for-ever) once this many later jobs, for every four
    cards, have started ahead of it."""
    max_multi_gpu_overtakes: Count = 50
    """A multi-GPU job is overdue within its priority after this many such jobs."""


@dataclass(frozen=True)
class PlaceRules:
    strategy: Literal["spread", "pack"] = "spread"
    """`"pack"` fills the cards in use first. `"spread"` takes a free card."""
    by_speed: bool = True
    """Prefer faster cards."""
    by_heat: bool = True
    """Give a hot or unknown job the card that is furthest from throttling."""
    by_topology: bool = True
    """Give a multi-GPU job cards that are close to each other, and keep memory-intensive jobs apart."""
    avoid_hard_limit: bool = True
    """Start no job on a card that is near its hard temperature limit."""


@dataclass(frozen=True)
class ShareRules:
    enabled: bool = True
    """Let jobs share cards."""
    least_gain: Annotated[float, Between(0, 1)] = 0.1
    """Share a card only if that gets this much more work done, as a share of one card's work."""
    most_jobs: Annotated[int, Between(2, 64)] = 4
    """The most jobs on one card."""


@dataclass(frozen=True)
class CooldownRules:
    mode: Literal["none", "budget", "when_it_pays", "same_temperature", "fixed"] = "budget"
    """When a card is left idle to cool. `budget`: for a short time, before a job that would make a hot card throttle.
    `when_it_pays`: the same, but only if the job should gain more time than that costs. `same_temperature`: until it
    is cool, before every job. `fixed`: for a set time after a job. `none`: never."""
    max_s: Seconds = 120.0
    """The longest cooldown, in every mode but `fixed`."""
    busy_share: Share = 0.05
    """For `budget`: the longest cooldown, as a share of the busy period before it."""
    recover_by_c: Degrees = 12.0
    """A card has recovered when it is this far below its throttle point."""
    start_c: Celsius | None = None
    """For `same_temperature`: the temperature at which a job may start. If not set, the card's resting temperature plus
    `above_resting_c`."""
    above_resting_c: Degrees = 5.0
    """For `same_temperature`: how far above its resting temperature a card may be when a job starts."""
    rest_s: Seconds = 120.0
    """For `fixed`: the length of the rest."""
    rest_after: Literal["compute", "any"] = "compute"
    """For `fixed`: whether the rest follows only `compute` jobs, or any job."""
    ceiling_c: Annotated[float, Between(30, 110)] | None = None
    """[The temperature to stay under](../how-to/power.md) while jobs run."""
    use_power_limit: bool = True
    """Hold the ceiling by lowering the power limit, where that is permitted. Otherwise jobs are paused."""


@dataclass(frozen=True)
class PowerRules:
    save_energy: bool = False
    """Give each job [the power limit that saves most energy](../concepts/heat.md#power-limits), and keep cards from
    throttling."""
    max_slowdown: Annotated[float, Between(0, 1)] = 0.1
    """The share by which that may lengthen a job."""


@dataclass(frozen=True)
class Policy:
    name: str = "balanced"
    """The name that is shown. In a file it defaults to the file's name."""
    description: str = ""
    """One line, for the list of policies."""
    order: OrderRules = OrderRules()
    """[Which job goes next](../concepts/scheduling.md#order)."""
    place: PlaceRules = PlaceRules()
    """[Which cards a job gets](../concepts/scheduling.md#placement)."""
    share: ShareRules = ShareRules()
    """When jobs [share a card](../concepts/sharing.md)."""
    cooldown: CooldownRules = CooldownRules()
    """How cards are kept cool."""
    power: PowerRules = PowerRules()
    """How energy is saved."""

    @property
    def sets_power_limits(self) -> bool:
        return self.power.save_energy or self.cooldown.ceiling_c is not None
