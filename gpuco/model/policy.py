"""A policy: how the scheduler trades speed against heat. Policies are TOML files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from gpuco.model.plain import Between, Celsius, Count, Seconds, Share

Degrees = Annotated[float, Between(0, 60)]


@dataclass(frozen=True)
class OrderRules:
    interleave: bool = True
    try_unknown_early: bool = True
    separate_memory_jobs: bool = True
    one_at_a_time: bool = False
    max_overtakes: Count = 6
    max_priority_overtakes: Count = 100
    patience_s: Seconds = 3600.0  # a job that was overtaken and has waited this long goes next; 0 for no limit


@dataclass(frozen=True)
class PlaceRules:
    by_heat: bool = True
    by_topology: bool = True
    avoid_hard_limit: bool = True


@dataclass(frozen=True)
class CooldownRules:
    mode: Literal["none", "budget", "when_it_pays", "same_temperature", "fixed"] = "budget"
    max_s: Seconds = 120.0
    busy_share: Share = 0.05  # budget: of the busy spell before it
    recover_by_c: Degrees = 12.0  # a card has recovered this far below its throttle point
    start_c: Celsius | None = None  # same_temperature; by default, the card's resting temperature plus:
    above_resting_c: Degrees = 5.0
    rest_s: Seconds = 120.0  # fixed
    rest_after: Literal["compute", "any"] = "compute"  # fixed


@dataclass(frozen=True)
class Policy:
    name: str = "balanced"
    description: str = ""
    order: OrderRules = OrderRules()
    place: PlaceRules = PlaceRules()
    cooldown: CooldownRules = CooldownRules()
