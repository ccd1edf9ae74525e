"""The physics of the simulation: cards heat and throttle, and jobs slow each other."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuco.learn.slowdown import stretch
from gpuco.model import gpu
from gpuco.model.profile import GpuProfile, ThermalModel, WorkloadProfile

ASSUMED_MEMORY_MIB, RESERVED_MIB = 16384, 500
CONTEXT_MIB = 320  # held during set-up
BASE_CLOCK = 0.9  # of the loaded clock: the least that the temperature target alone can force
LOWEST_CLOCK = 0.25
IDLE_CLOCK = 0.1
MAX_CLOCK = 1.1  # what a card names as its highest is more than it keeps under load
NEIGHBOUR_HEAT = 0.05  # of a card's power warms the heat sinks beside it, unless it says whose it warms
# Power follows the square of the clock until the voltage is at its lowest. From there each watt costs far more clock.
# The shape is that of V100, A40 and RTX 3090 cards, measured by the Zeus and club-3090 projects.
KNEE_CLOCK, POWER_PER_CLOCK_BELOW_KNEE = 0.8, 0.56
# Below this clock the cores cannot keep the memory busy, so memory-bound work slows too.
STARVED_CLOCK, STARVED_SENSITIVITY = 0.6, 0.75
TIME_SLICE_COST = 0.07  # for each further process that computes on a card


@dataclass
class Load:
    """One process on the node. The physics sets `speed` and `utilization`."""

    pid: int
    workload: WorkloadProfile
    cards: tuple[int, ...]
    vram_mib: int
    working: bool = False  # False during set-up
    stopped: bool = False
    speed: float = 1.0
    utilization: float = 0.0

    @property
    def held_mib(self) -> int:
        return self.vram_mib if self.working else min(self.vram_mib, CONTEXT_MIB)

    @property
    def computing(self) -> bool:
        return self.working and not self.stopped

    @property
    def pressure(self) -> float:
        """Its pressure. Two jobs on different cards lengthen each other by the product of their pressures."""
        return 0.0 if self.stopped else math.sqrt(self.workload.slowdown_beside_twin - 1)


class SimCard:
    """One card's heat, clock and power.

    - Heat has a fast part, the die, and a slow part, the heat sink. A GPU profile without a fitted model is assumed to
      reach its throttle point just at its power limit.
    - At the throttle point the clock falls as far as BASE_CLOCK of its speed, as on the study's Titan V. At the hard
      limit it falls further.
    - Power follows the square of the clock down to KNEE_CLOCK of it, and then falls far more slowly. Below
      STARVED_CLOCK of the clock, memory-bound work slows too. This is the shape that the Zeus and club-3090 projects
      measured.
    """

    def __init__(
        self, profile: GpuProfile, airflow: float = 1.0, speed: float = 1.0, heats: Mapping[str, float] | None = None
    ) -> None:
        self.speed = speed
        self.heats = heats  # by index: the share of its power that warms that card's heat sink
        self.room_rise_c = 0.0
        self.memory_mib = profile.memory_mib or ASSUMED_MEMORY_MIB
        self.profile = profile
        self.airflow = airflow
        self.throttle_c = profile.throttle_c or gpu.ASSUMED_THROTTLE_C
        self.hard_limit_c = profile.hard_limit_c or self.throttle_c + 8
        self.loaded_clock_mhz = profile.loaded_clock_mhz or 1700.0
        self.max_clock_mhz, self.locked_mhz = MAX_CLOCK * self.loaded_clock_mhz, 0.0  # 0: not locked
        self.rated_w = self.power_limit_w = profile.power_limit_w or 250.0
        self.least_limit_w = 0.4 * self.rated_w
        self.least_draw_w = 0.0  # no limit holds its work below this
        self.model = profile.thermal or _default_thermal_model(self.rated_w, self.throttle_c)
        self.power_w = profile.idle_w
        self.clock = IDLE_CLOCK  # as a share of the loaded clock
        self.clock_limit: gpu.ClockLimit | None = "idle"
        self.throttled_s = 0.0
        self.energy_j = 0.0
        self._die_c = self.model.die_c_per_w * profile.idle_w
        self._sink_c = self.model.sink_c_per_w * profile.idle_w / airflow

    @property
    def temperature_c(self) -> float:
        return self.model.ambient_c + self.room_rise_c + self._die_c + self._sink_c

    def step(self, seconds: float, power_share: float | None, neighbours_w: float) -> None:
        """Advance the card's temperature and clock. `power_share` is None while no process holds the card."""
        model, idle_w = self.model, self.profile.idle_w
        die_gain, sink_gain = (-math.expm1(-seconds / tau_s) for tau_s in (model.die_tau_s, model.sink_tau_s))
        sink_c_per_w = model.sink_c_per_w / self.airflow
        # The next temperature is linear in this step's power, which lets the governor solve for it.
        self._die_c *= 1 - die_gain
        self._sink_c += sink_gain * (sink_c_per_w * neighbours_w - self._sink_c)
        c_per_w = die_gain * model.die_c_per_w + sink_gain * sink_c_per_w
        if power_share is None:
            self.clock, self.clock_limit, self.power_w = IDLE_CLOCK, "idle", idle_w
        else:
            self._govern(power_share * (self.rated_w - idle_w), c_per_w)
        self._die_c += die_gain * model.die_c_per_w * self.power_w
        self._sink_c += sink_gain * sink_c_per_w * self.power_w
        self.energy_j += self.power_w * seconds
        if self.clock_limit == "heat":
            self.throttled_s += seconds

    def _govern(self, dynamic_w: float, c_per_w: float) -> None:
        def clock_for(power_w: float) -> float:
            return _clock_at((power_w - self.profile.idle_w) / dynamic_w) if dynamic_w else 1.0

        def clock_to_hold(limit_c: float) -> float:
            return clock_for((limit_c - self.temperature_c) / c_per_w)

        by_heat = min(max(BASE_CLOCK, clock_to_hold(self.throttle_c)), clock_to_hold(self.hard_limit_c))
        by_power = clock_for(max(self.power_limit_w, self.least_draw_w))
        allowed = max(LOWEST_CLOCK, min(1.0, self.locked_mhz / self.loaded_clock_mhz or 1.0))
        self.clock = max(LOWEST_CLOCK, min(allowed, by_heat, by_power))
        self.clock_limit = None if self.clock == allowed else "power" if by_power <= by_heat else "heat"
        self.power_w = self.profile.idle_w + dynamic_w * _dynamic_power_at(self.clock)


class SimNode:
    """The cards of one machine, and how their jobs affect each other.

    - Jobs on different cards slow each other as in the study: by 31% for two BERT jobs, and by 13% for two ResNet-50
      jobs.
    - NEIGHBOUR_HEAT of a card's power warms its neighbours, unless `heats` is given. This is assumed.
    """

    def __init__(self, cards: Sequence[SimCard], contention: float = 1.0) -> None:
        self.cards = list(cards)
        self.contention = contention
        self.peak_w = 0.0  # of all cards together
        self._heated_by: list[list[tuple[SimCard, float]]] = [[] for _ in self.cards]
        for index, card in enumerate(self.cards):
            beside = {str(index - 1): NEIGHBOUR_HEAT, str(index + 1): NEIGHBOUR_HEAT}
            for other, sources in enumerate(self._heated_by):
                if share := (beside if card.heats is None else card.heats).get(str(other)):
                    sources.append((card, share))

    def step(self, seconds: float, loads: Sequence[Load], longest_step_s: float = 1.0) -> None:
        steps = math.ceil(seconds / longest_step_s)
        for _ in range(steps):
            by_card = self.pace(loads)
            received_w = [sum(card.power_w * share for card, share in sources) for sources in self._heated_by]
            for index, card in enumerate(self.cards):
                shares = [load.utilization * load.workload.power_share for load in by_card[index]]
                card.step(seconds / steps, sum(shares) if shares else None, received_w[index])
            self.peak_w = max(self.peak_w, sum(card.power_w for card in self.cards))

    def pace(self, loads: Sequence[Load]) -> list[list[Load]]:
        """Set each load's speed and utilisation, and return the loads of each card."""
        by_card: list[list[Load]] = [[] for _ in self.cards]
        for load in loads:
            for index in load.cards:
                by_card[index].append(load)
        pressure = sum(load.pressure for load in loads)
        for load in loads:
            here = {id(other): other.pressure for index in load.cards for other in by_card[index]} or {0: load.pressure}
            slowdown = stretch(self.contention, load.pressure * (pressure - sum(here.values())))
            load.speed = 0.0 if load.stopped else 1 / slowdown
            load.utilization = 0.0
            if load.computing and load.cards:
                load.speed /= max(_time_slicing(by_card[index]) for index in load.cards)
                load.utilization = load.workload.utilization * load.speed
                cards, sensitivity = [self.cards[index] for index in load.cards], load.workload.clock_sensitivity
                # A card that was idle a moment ago is at its full clock as soon as work arrives.
                load.speed *= min(
                    c.speed * _speed_at(1.0 if c.clock_limit == "idle" else c.clock, sensitivity) for c in cards
                )
        return by_card

    def out_of_memory_loads(self, loads: Sequence[Load], granted_mib: dict[int, int]) -> list[Load]:
        """Return the loads that ask for more memory than their cards have left. Update `granted_mib` (by pid)."""
        refused = []
        for pid in granted_mib.keys() - {load.pid for load in loads}:
            del granted_mib[pid]
        for load in (load for load in loads if load.held_mib > granted_mib.get(load.pid, 0)):
            others_mib = {
                i: sum(granted_mib.get(o.pid, 0) for o in loads if o is not load and i in o.cards) for i in load.cards
            }
            if all(load.held_mib + mib <= self.cards[i].memory_mib - RESERVED_MIB for i, mib in others_mib.items()):
                granted_mib[load.pid] = load.held_mib
            else:
                refused.append(load)
        return refused


def _dynamic_power_at(clock: float) -> float:
    """Return the power above idle at this clock. Both are shares of what they are on a cool card with no limit."""
    return clock**2 if clock >= KNEE_CLOCK else KNEE_CLOCK**2 - POWER_PER_CLOCK_BELOW_KNEE * (KNEE_CLOCK - clock)


def _clock_at(dynamic_power: float) -> float:
    if dynamic_power >= KNEE_CLOCK**2:
        return math.sqrt(dynamic_power)
    return KNEE_CLOCK - (KNEE_CLOCK**2 - dynamic_power) / POWER_PER_CLOCK_BELOW_KNEE


def _speed_at(clock: float, sensitivity: float) -> float:
    if clock >= STARVED_CLOCK:
        return math.pow(clock, sensitivity)
    return math.pow(STARVED_CLOCK, sensitivity) * math.pow(clock / STARVED_CLOCK, max(sensitivity, STARVED_SENSITIVITY))


def _time_slicing(loads: Sequence[Load]) -> float:
    """Return how many times longer work takes on the card with these loads than alone."""
    demands = [load.workload.utilization for load in loads if load.computing]
    return max(1.0, sum(demands)) * (1 + TIME_SLICE_COST * (len(demands) - 1))


def _default_thermal_model(power_limit_w: float, throttle_c: float) -> ThermalModel:
    """Return a default thermal model, in which the card just reaches its throttle point at its power limit."""
    c_per_w = max(1.0, throttle_c - 30.0) / power_limit_w
    return ThermalModel(30.0, 0.2 * c_per_w, 1.0, 0.8 * c_per_w, 70.0)
