"""Profiles of kinds of job, of card models, and of the cards in this node."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Literal

from gpuco.model.job import Framework, JobClass, KnownClass
from gpuco.model.plain import Between, Celsius, Count, Seconds, Share, Watts

EvidenceSource = Literal["declared", "counters", "nvml", "history", "none"]
LimitCause = Literal["energy", "heat", "budget"]
Positive = Annotated[float, Between(1e-6)]


@dataclass(frozen=True)
class Verdict:
    """A job's class, and the evidence for it."""

    job_class: JobClass = "unknown"
    confidence: Share = 0.0
    source: EvidenceSource = "none"
    evidence: str = "nothing measured yet"


@dataclass(frozen=True)
class Usage:
    """The measured usage of an attempt. Watts and memory are for one card, and energy is for all its cards."""

    verdict: Verdict = Verdict()
    power_w: float | None = None
    peak_mib: int | None = None
    energy_wh: float | None = None
    throttled_s: float | None = None
    slowed_by_heat: str | None = None  # a sentence on what that cost, with the remedy
    lost_to_ceiling_s: float | None = None
    shared_s: float | None = None
    lost_to_sharing_s: float | None = None  # an estimate
    suspended_s: float | None = None
    limited_to_w: float | None = None  # the mean limit, while one that gpuco had set held it back
    limited_by: LimitCause | None = None  # for most of that time
    limited_s: float | None = None  # summed over its cards
    lost_to_limit_s: float | None = None  # these two are estimates
    energy_saved_wh: float | None = None
    gpu_s: float | None = None  # what it is charged
    wasted_gpu_s: dict[str, float] = field(default_factory=dict)  # while it had stalled, or its loss was not finite
    utilization_pct: float | None = None  # of its cards, over its whole run
    cpus: float | None = None  # the mean number that were busy
    ram_mib: int | None = None  # at its peak
    card_use: str | None = None  # a sentence on whether it uses its cards well


@dataclass(frozen=True)
class Consumption:
    """The figures of a `Usage` that are given for the whole job, and so are kept of every attempt."""

    energy_wh: float | None = None
    throttled_s: float | None = None
    lost_to_limit_s: float | None = None
    energy_saved_wh: float | None = None
    peak_mib: int | None = None

    @staticmethod
    def of(usage: Usage) -> Consumption:
        return Consumption(
            usage.energy_wh, usage.throttled_s, usage.lost_to_limit_s, usage.energy_saved_wh, usage.peak_mib
        )


@dataclass(frozen=True)
class CurvePoint:
    power_share: Annotated[float, Between(0.01, 1)]
    """The power, as a share of what the job draws with no limit of gpuco's."""
    slowdown: Annotated[float, Between(0, 100)]
    """The share by which the job then takes longer."""
    measurements: Annotated[int, Between(1, 100)] = 1
    """How many measurements the point rests on."""


@dataclass(frozen=True)
class PowerCurve:
    """How a job's speed was seen to follow its power, on one model of card."""

    points: tuple[CurvePoint, ...] = ()
    """What was measured."""
    by_progress: bool = False
    """The speed was judged by the job's progress. Otherwise by clock and utilisation."""


@dataclass(frozen=True)
class Run:
    """One past run of a kind of job."""

    job_class: JobClass = "unknown"
    """Its class."""
    confidence: Share = 0.5
    """How sure gpuco is of that."""
    source: EvidenceSource = "nvml"
    """Where the class comes from."""
    power_w: Watts | None = None
    """What it drew on one card."""
    power_limit_w: Watts | None = None
    """That card's power limit."""
    peak_w: Watts | None = None
    """The most that it drew. Only of a whole run that gpuco did not hold back."""
    power_curve: PowerCurve | None = None
    """How its speed followed its power."""
    peak_mib: Count | None = None
    """The most GPU memory that it used on one card. Only of a whole run."""
    seen_mib: Count | None = None
    """The same, as far as it got."""
    is_brief: bool = False
    """It ended before it had worked on its card for long enough to show its size."""
    settled_mib: Count | None = None
    """Its peak memory when that first seemed settled."""
    capacity_mib: Count | None = None
    """The memory that jobs can have on its card."""
    framework: Framework | None = None
    """Its framework, if that takes a share of whatever card it gets."""
    was_held_back: bool = False
    """Its framework was told to take less, so its peak holds only for such runs."""
    run_s: Seconds | None = None
    """Its run time, without what it lost to sharing, throttling and pauses. Only of a whole run."""
    lost_s: Seconds | None = None
    """The time that it lost."""
    steps: Annotated[float, Between(0)] | None = None
    """The last count that it printed."""
    utilization: Share | None = None
    """The share of time in which it kept its card busy, while at work and alone there."""
    rough_utilization: Share | None = None
    """An estimate of that, if it was never alone there."""
    memory_utilization: Share | None = None
    """The share of time in which its card's memory was read or written."""
    setup_s: Seconds | None = None
    """The time before it worked on its card."""
    pressure: Annotated[float, Between(0)] = 0.0
    """How hard the jobs on other cards pressed on it. `run_s` is not corrected for that."""
    most_pressure: Annotated[float, Between(0)] | None = None
    """An upper bound on how hard it presses on others."""
    cpus: Annotated[float, Between(0)] | None = None
    """The mean number of CPUs that it kept busy."""
    ram_mib: Count | None = None
    """The most RAM that it used."""
    longest_lull_s: Seconds | None = None
    """For this long it looked as if it had stalled, and then it went on."""
    out_of_memory: bool = False
    """It ran out of GPU memory."""
    was_shared: bool = False
    """It shared its card."""
    asked: dict[str, float] = field(default_factory=dict)
    """The resources in its request, by name."""
    gpus: Count = 1
    """The number of its cards."""
    gpu_name: str = ""
    """Their model."""
    ended_at: Seconds = 0.0
    """When it ended."""
    fingerprint: str = ""
    """A digest of its script and config files."""
    arguments: dict[str, str] = field(default_factory=dict)
    """Its arguments, by name. A value that looks random is kept only as a digest."""


@dataclass(frozen=True)
class JobProfile:
    """A kind of job and its runs, as exported. Whoever imports it becomes its user."""

    directory: str
    """The directory that the jobs run in."""
    program: str
    """Their program."""
    script: str = ""
    """Its script or subcommand. Empty if it has none."""
    run: tuple[Run, ...] = ()
    """The runs that are remembered."""


@dataclass(frozen=True)
class JobProfiles:
    format: Annotated[int, Between(1, 1)] = 1
    """The version of this format."""
    profile: tuple[JobProfile, ...] = ()
    """The kinds of job."""


@dataclass(frozen=True)
class ThermalModel:
    """A card's temperature: ambient, plus two rises that follow power (the die's is fast, the heat sink's slow)."""

    ambient_c: Celsius
    """The temperature that the card would have if it drew no power."""
    die_c_per_w: Annotated[float, Between(0, 10)]
    """How far the die rises above the heat sink for each watt."""
    die_tau_s: Positive
    """The time constant of that rise."""
    sink_c_per_w: Annotated[float, Between(1e-6, 10)]
    """How far the heat sink rises above `ambient_c` for each watt."""
    sink_tau_s: Positive
    """The time constant of the heat sink's rise."""


@dataclass(frozen=True)
class GpuProfile:
    """A model of card. It fills in what NVML or a log does not report, and shapes the mock."""

    name: str
    """The name of the model of card."""
    idle_w: Watts
    """What the card draws when it is idle."""
    power_limit_w: Annotated[float, Between(1, 10_000)] | None = None
    """Its power limit."""
    matches: tuple[str, ...] = ()
    """Words in NVML's name for the card. The profile applies to a card whose name has one of these."""
    uuid: str | None = None
    """Restricts the profile to the one card with this UUID."""
    index: Count | None = None
    """Restricts the profile to the one card with this index."""
    calibrated: bool = False
    """`[thermal]` was fitted on this very card, as by `gpuco calibrate --save`. Only then does the agent use it, since
    two cards of one model can differ by 5 °C."""
    memory_mib: Count | None = None
    """Its memory, for the mock."""
    throttle_c: Celsius | None = None
    """The temperature at which its clocks start to fall."""
    hard_limit_c: Celsius | None = None
    """Its hard temperature limit, which NVML calls GPU_MAX."""
    loaded_clock_mhz: Positive | None = None
    """Its clock under load, for the mock and for the analysis of logs."""
    features: tuple[Literal["fan", "t_limit", "gpm", "unified_memory"], ...] = ()
    """What else the card has, mostly for the mock: a fan, the T.Limit sensor, GPM counters or unified memory."""
    thermal: ThermalModel | None = None
    """How its temperature follows its power. The mock always uses it, and the agent only if `calibrated` is set."""
    source: str = ""
    """Where the figures come from, and which of them were measured."""


def match_gpu_profile(
    profiles: Iterable[GpuProfile], gpu_name: str, uuid: str | None = None, index: int | None = None
) -> GpuProfile | None:
    """Return the profile of this exact card, or else the longest match of its name. "A10" does not match "A100"."""

    def matched_length(profile: GpuProfile) -> int:
        if profile.uuid and uuid:
            return 1000 if profile.uuid == uuid else 0
        if profile.index not in (None, index):
            return 0
        patterns = (rf"(?<!\w){re.escape(words)}(?!\w| Ti| SUPER| Ada| Laptop)" for words in profile.matches)
        return max((len(match[0]) for p in patterns if (match := re.search(p, gpu_name, re.IGNORECASE))), default=0)

    matching = [profile for profile in profiles if matched_length(profile)]
    return max(reversed(matching), key=lambda profile: (profile.calibrated, matched_length(profile)), default=None)


@dataclass(frozen=True)
class WorkloadProfile:
    """A reference workload, which the mock and the simulator run."""

    description: str
    """What work it stands for."""
    job_class: KnownClass
    """Its class."""
    utilization: Share
    """The share of time in which it runs a kernel, when it is alone."""
    memory_utilization: Share
    """The share of that time in which memory is read or written."""
    power_share: Share
    """What it draws while kernels run, as a share of the span from idle to the power limit."""
    clock_sensitivity: Share
    """How closely its speed follows the clock. 1 is fully."""
    slowdown_beside_twin: Annotated[float, Between(1, 10)]
    """Its run time with the same job on another card, divided by its time alone."""
    setup_s: Seconds
    """The time before it works on its card."""
    work_s: Seconds
    """The time that it then works, when it is alone."""
    vram_mib: Count
    """The GPU memory that it takes."""
    functional_unit_level: Annotated[float, Between(0, 10)] | None = None
    """The use of its busiest functional unit, in nvprof's levels."""
    dram_level: Annotated[float, Between(0, 10)] | None = None
    """Its use of DRAM, in the same levels."""
    source: str = ""
    """Where the figures come from."""


@dataclass(frozen=True)
class UsualTemperature:
    """A card's mean temperature at about one power, in the first days that it was seen there."""

    since: float
    seconds: float
    temperature_c: float
    powers_w: dict[str, float]  # by UUID, of the card and of the others


@dataclass(frozen=True)
class GpuBaseline:
    """The normal readings of one physical card, as learned so far."""

    idle_w: float | None = None
    resting_c: float | None = None
    cool_clock_mhz: float | None = None  # under load, while cool
    throttled_w: float | None = None  # None: it has never throttled
    throttled_clock_mhz: float | None = None
    thermal: ThermalModel | None = None  # fitted by the agent
    c_per_w_of: dict[str, float] = field(default_factory=dict)  # by UUID: how that card's power heats this one
    usual_temperatures: tuple[UsualTemperature, ...] = ()
    alerts: dict[str, dict[str, float]] = field(default_factory=dict)  # the facts, by the code of the reason
