"""A card, and what it reports. A missing sensor is None, never 0."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from gpuco.model.profile import ThermalModel

NEAR_C = 3.0  # "near" a temperature threshold
ASSUMED_THROTTLE_C = 83.0  # where neither the card nor a GPU profile says

# NVML's clock event reasons
IDLE = 0x1
POWER_CAP = 0x4
HARDWARE_SLOWDOWN = 0x8
SOFTWARE_THERMAL = 0x20
HARDWARE_THERMAL = 0x40
POWER_BRAKE = 0x80

# NVML's topology levels: the nearest thing that two cards share
SAME_BOARD, ONE_SWITCH, SEVERAL_SWITCHES, HOST_BRIDGE, NUMA_NODE, WHOLE_SYSTEM = 0, 10, 20, 30, 40, 50

Access = Literal["ok", "lost", "denied"]
_READINGS = (
    "temperature_c",
    "throttle_c",
    "hard_limit_c",
    "power_w",
    "power_limit_w",
    "sm_clock_mhz",
    "fan_pct",
    "utilization_pct",
    "memory_utilization_pct",
    "used_mib",
    "free_mib",
)


@dataclass(frozen=True)
class GpuInfo:
    """What does not change while a card is in use."""

    uuid: str
    index: int
    name: str
    access: Access = "ok"
    problem: str = ""  # why access is not ok
    capacity_mib: int | None = None  # what jobs can have: the total less the driver's reservation
    unified_memory: bool = False
    mig_parent: str | None = None
    least_power_limit_w: float | None = None  # None: the limit cannot be changed
    exclusive_process: bool = False
    numa_node: int | None = None
    thermal: ThermalModel | None = None  # from a calibrated GPU profile
    distances: dict[str, int] = field(default_factory=dict)  # topology level, by the other card's UUID


@dataclass(frozen=True)
class Drain:
    """What takes no new jobs."""

    whole_node: bool = False
    uuids: tuple[str, ...] = ()

    def covers(self, uuid: str) -> bool:
        return self.whole_node or uuid in self.uuids


@dataclass(frozen=True)
class Fault:
    """Why gpuco has set a card aside: an Xid, or else jobs that failed on it."""

    xid: int | None = None
    until: float | None = None


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    used_mib: int | None = None
    utilization_pct: float | None = None
    graphics: bool = False
    job_id: int | None = None  # None: not traced to any job


@dataclass(frozen=True)
class Counters:
    """GPM's or Nsight Compute's view: the busiest functional unit against DRAM."""

    compute_pct: float
    memory_pct: float


@dataclass(frozen=True)
class GpuSample:
    uuid: str
    at: float
    lost: bool = False
    temperature_c: float | None = None
    throttle_c: float | None = None  # where clocks start to fall
    hard_limit_c: float | None = None  # GPU_MAX
    power_w: float | None = None
    power_limit_w: float | None = None
    sm_clock_mhz: float | None = None
    clock_reasons: int | None = None
    fan_pct: float | None = None
    utilization_pct: float | None = None
    memory_utilization_pct: float | None = None
    used_mib: int | None = None  # without the driver's reservation
    free_mib: int | None = None
    processes: tuple[GpuProcess, ...] | None = None
    counters: Counters | None = None
    xids: tuple[int, ...] = ()  # since the last sample

    @property
    def headroom_c(self) -> float | None:
        if self.temperature_c is None:
            return None
        return (self.throttle_c or ASSUMED_THROTTLE_C) - self.temperature_c
