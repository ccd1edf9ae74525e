"""A policy: how the scheduler trades speed against heat. Policies are TOML files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from gpuco.model.plain import Between, Celsius, Count, Seconds, Share

Degrees = Annotated[float, Between(0, 60)]


@dataclass(frozen=True)
class OrderRules:
    rank_by: Literal["run_time", "age", "queue_length"] = "run_time"
    ageing: Annotated[float, Between(0, 1000)] = 0.2  # seconds taken off the ranked run time per second waited
    interleave: bool = True
    try_unknown_early: bool = True
    separate_memory_jobs: bool = True
    reserve: bool = False  # reserve cards for the job that ranks first, even before it is overdue
    firm_reservations: bool = False  # they never lapse, and are never backfilled on a guess
    protect_priority: bool = True  # reserve what a waiting job needs against jobs of lower priority
    preempt: bool = True
    one_at_a_time: bool = False
    max_overtakes: Count = 100  # for every four cards
    max_multi_gpu_overtakes: Count = 50


@dataclass(frozen=True)
class PlaceRules:
    strategy: Literal["spread", "pack"] = "spread"
    by_speed: bool = True
    by_heat: bool = True
    by_topology: bool = True
    avoid_hard_limit: bool = True


@dataclass(frozen=True)
class ShareRules:
    enabled: bool = True
    least_gain: Annotated[float, Between(0, 1)] = 0.1  # in work done, as a share of one card's
    most_jobs: Annotated[int, Between(2, 64)] = 4


@dataclass(frozen=True)
class CooldownRules:
    mode: Literal["none", "budget", "when_it_pays", "same_temperature", "fixed"] = "budget"
    max_s: Seconds = 120.0
    busy_share: Share = 0.05  # budget: the longest cooldown, as a share of the busy period before it
    recover_by_c: Degrees = 12.0  # a card has recovered this far below its throttle point
    start_c: Celsius | None = None  # same_temperature; by default, the resting temperature + above_resting_c
    above_resting_c: Degrees = 5.0
    rest_s: Seconds = 120.0  # fixed
    rest_after: Literal["compute", "any"] = "compute"  # fixed
    ceiling_c: Annotated[float, Between(30, 110)] | None = None  # the temperature to stay under while jobs run
    use_power_limit: bool = True  # hold the ceiling by the power limit where permitted, and otherwise by pauses


@dataclass(frozen=True)
class PowerRules:
    save_energy: bool = False  # give each job the power limit that saves most, and keep cards from throttling
    max_slowdown: Annotated[float, Between(0, 1)] = 0.1  # the share by which that may lengthen a job


@dataclass(frozen=True)
class Policy:
    name: str = "balanced"
    description: str = ""
    order: OrderRules = OrderRules()
    place: PlaceRules = PlaceRules()
    share: ShareRules = ShareRules()
    cooldown: CooldownRules = CooldownRules()
    power: PowerRules = PowerRules()

    @property
    def sets_power_limits(self) -> bool:
        return self.power.save_energy or self.cooldown.ceiling_c is not None
