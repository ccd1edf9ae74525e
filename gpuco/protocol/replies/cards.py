"""Replies about cards."""

from __future__ import annotations

from typing import Any, TypedDict

from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.protocol.replies.jobs import Alert, HasClass, JobId, ReservationView
from gpuco.protocol.replies.keys import Time

CardIndex = int | str  # across a cluster, as in ws2:0
Plain = dict[str, Any]  # a dataclass after `to_plain`; `from_plain` checks it at the other end
Columns = dict[str, list[float | None]]


class Readings(TypedDict):
    index: CardIndex
    """The card's index. Across a cluster it is text, such as `ws2:0`."""
    uuid: str
    """The card's UUID."""
    name: str
    """Its model, as NVML names it."""
    capacity_mib: int | None
    """The memory that jobs can have: the total, less what the driver keeps."""
    temperature_c: float | None
    """Its temperature."""
    throttle_c: float | None
    """The temperature at which its clocks start to fall."""
    hard_limit_c: float | None
    """Its hard temperature limit, which NVML calls GPU_MAX."""
    power_w: float | None
    """What it draws."""
    power_limit_w: float | None
    """Its own power limit. One that gpuco has set is in `lowered_limit_w`."""
    sm_clock_mhz: float | None
    """The clock of its cores."""
    fan_pct: float | None
    """The speed of its fan."""
    utilization_pct: float | None
    """The share of time in which it ran a kernel."""
    memory_utilization_pct: float | None
    """The share of time in which its memory was read or written."""
    used_mib: int | None
    """The memory in use, without what the driver keeps."""
    free_mib: int | None
    """The memory that is free."""


def readings_of(info: GpuInfo, sample: GpuSample | None) -> Readings:
    sample = sample or GpuSample(info.uuid, 0.0)
    return {
        "index": info.index,
        "uuid": info.uuid,
        "name": info.name,
        "capacity_mib": info.capacity_mib,
        "temperature_c": sample.temperature_c,
        "throttle_c": sample.throttle_c,
        "hard_limit_c": sample.hard_limit_c,
        "power_w": sample.power_w,
        "power_limit_w": sample.power_limit_w,
        "sm_clock_mhz": sample.sm_clock_mhz,
        "fan_pct": sample.fan_pct,
        "utilization_pct": sample.utilization_pct,
        "memory_utilization_pct": sample.memory_utilization_pct,
        "used_mib": sample.used_mib,
        "free_mib": sample.free_mib,
    }


class OutsideProcess(TypedDict):
    pid: int
    """Its process id."""
    used_mib: int | None
    """The memory that it holds on the card."""
    user: str | None
    """Its user. Null if it has just ended, or is in another pid namespace."""
    name: str | None
    """The name of its program. Null in the same cases."""
    server: str | None
    """Its name under `[servers]` in the config, if it has one."""


class CardProcess(OutsideProcess):
    job: JobId | None
    command: str | None  # None where the viewer may not see it


class Tenant(HasClass):
    id: JobId
    name: str
    paused: bool
    is_suspended: bool


class _CardExtras(TypedDict, total=False):
    node: str
    """The card's node, in a cluster."""
    tenants: list[Tenant]  # in a frame
    processes: list[CardProcess]  # in a frame


class CardView(Readings, _CardExtras):
    state: str
    """`idle`, `busy`, `cooling`, `drained` or `lost`."""
    reason: str
    """Why it is in that state, in words."""
    reason_code: str
    """The [code](reasons.md) of that reason."""
    reason_facts: dict[str, Any]
    """The values in that reason, by name. A cluster words the reason again from these, with its own job ids."""
    thermal_model: Plain | None
    """How its temperature follows its power, if that is known. It has the keys of
    [`[thermal]`](gpu-profiles.md#thermal)."""
    throttled: bool | None
    """Whether heat is slowing it now. Null if the card is lost."""
    jobs: list[JobId]
    """The ids of the jobs on it."""
    outside: list[OutsideProcess]
    """The processes on it that gpuco did not start."""
    drained: bool
    """It takes no new job, because it is drained or quarantined."""
    alerts: list[Alert]
    """What is wrong with it, or with setting its power limit."""
    reservation: ReservationView | None
    """Its present or next reservation."""
    lowered_limit_w: float | None
    """The power limit that gpuco has set, if any."""
    is_limited_by_clock: bool
    """It has no power limit to set, so gpuco locks its clock to aim at `lowered_limit_w`."""
    c_per_w_of: dict[str, float]
    """By the index of another card: how much that card's power heats this one, where that was measured."""
    cooldown_ends_at: Time[float | None]
    """When its cooldown ends at the latest, if it is in one."""


class CardSample(TypedDict):
    info: Plain
    sample: Plain


class Period(TypedDict):
    """A job's run or a cooldown, to be marked on a card's plots."""

    gpu: int
    start: float
    end: float
    label: str
    job_id: int | None


class CardHistory(TypedDict):
    index: int
    uuid: str
    name: str
    columns: Columns
    habits: dict[str, float | None]  # the card's baseline
    marks: list[Period]
