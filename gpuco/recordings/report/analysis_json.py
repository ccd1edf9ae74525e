"""The JSON of `gpuco analyze` and `gpuco report`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.jobs import HasClass
from gpuco.recordings.analysis import PeakAndMean
from gpuco.recordings.report.outcomes_json import JobOutcomes, PeriodOutcomes
from gpuco.recordings.trace import Mark


class Slowed(TypedDict):
    heat: float | None
    """The seconds in which heat slowed it. The same as `throttled_s`."""
    power_cap: float | None
    """The seconds that it spent at its power limit."""
    hardware: float | None
    """The seconds in which a power brake slowed it, or a hardware slowdown that was not for heat. Null if the log has
    no clock reasons."""


class HeatAtPowerLimit(TypedDict):
    clock_fall_pct: float
    """How far the clock fell, in the period in which it fell most."""
    power_w: float
    """The steady power in that period."""
    from_c: float
    """The lowest temperature in that period."""
    to_c: float
    """The highest."""


class ExpectedSaving(TypedDict):
    limit_w: float
    """The power limit that it would set."""
    energy_saved_pct: float
    """How much less energy the work would take."""
    slowdown_pct: float
    """How much longer the work would take."""


class Spell(HasClass):
    start_s: float | None
    """Its start, counted from the first reading. Null if the log has no times."""
    duration_s: float | None
    """Its length. Null in the same case."""
    power_w: float | None
    """The card's mean power in it."""
    throttled_s: float | None
    """How long heat slowed the card in it."""


class _FromLog(TypedDict, total=False):
    log: str
    """With several logs: the one that the card is in."""


class AnalysedCard(HasClass, _FromLog):
    index: int
    """The card's index."""
    name: str | None
    """Its model, if the log has that."""
    uuid: str | None
    """Its UUID, if the log has that."""
    samples: int
    """The number of its rows."""
    duration_s: float | None
    """The time that they cover. A gap of over five intervals, and over 5 s, does not count. Null if the log has no
    times."""
    busy_s: float | None
    """The time in `spells`. Null if utilisation is missing for over 10% of the time. A log with no utilisation at all
    gives it only if the power reached 30% of a known limit."""
    class_confidence: float
    """How sure gpuco is of `class`, from 0 to 1."""
    class_evidence: str
    """The evidence for `class`, or why it is `unknown`. A class needs the power limit, or DCGM's counters."""
    temperature_c: PeakAndMean | None
    """Its temperature."""
    power_w: PeakAndMean | None
    """What it drew."""
    sm_clock_mhz: PeakAndMean | None
    """The clock of its cores."""
    utilization_pct: PeakAndMean | None
    """The share of time in which it ran a kernel."""
    power_limit_w: float | None
    """Its median power limit, from `--power-limit`, the log or `--gpu-profile`."""
    throttled_s: float | None
    """How long heat slowed it. Null means that the log cannot tell, and not that it never did."""
    throttling_inferred: bool
    """The log has no clock reasons. Throttling is then a clock that falls near the throttle point. That point comes
    from the log or a GPU profile, or is taken to be 83 °C. Unless the log states it, a lower peak of at least 72 °C is
    used if clock and power both fell by 10% there."""
    slowed_s: Slowed
    """How long it was slowed, by cause."""
    cool_clock_mhz: float | None
    """Its clock under load while it was cool. If it was never seen so, this is a lower bound: the best clock seen or,
    if that is more, its GPU profile's, or else 65% of `clocks.max.sm`."""
    speed_lost_pct: float | None
    """The share of clock cycles that heat cost while it was busy. That is the most that better cooling could gain. It
    is a lower bound if the card was never seen cool, and null if no loss can then be shown."""
    heat_at_cap: HeatAtPowerLimit | None
    """Heat that sets no clock reason: the clock fell by 5% in step with a rise of 10 °C, while the power stayed within
    2%. It counts in `speed_lost_pct`, but not in `throttled_s`. Null if none was found."""
    energy_wh: float | None
    """The energy that it used. Null without times, or if the power is missing for over 10% of the time. Shorter holes
    count at the mean power."""
    efficient: ExpectedSaving | None
    """What the policy `efficient` is expected to do for work of this class. Null if it would save nothing, or the log
    cannot tell."""
    spells: list[Spell]
    """Its busy periods. One has at least 5% utilisation, and ends at a pause of 5 s and two samples. Without
    utilisation they are found by power, or else by the clock."""
    marks: list[Mark]
    """From `report`: its jobs and cooldowns. Otherwise empty."""
    advice: list[str]
    """Sentences on what was found, and what to do about it."""


class _HasOutcomes(TypedDict, total=False):
    outcomes: JobOutcomes | PeriodOutcomes
    """From `report`: how the job went, or the jobs of the period. Missing if no job ran."""


class Analysis(_HasOutcomes):
    gpus: list[AnalysedCard]
    """The cards."""
    skipped_rows: int
    """How many rows could not be read."""
    warnings: list[str]
    """Notes on the data, such as the lines that were skipped and how each column was read."""
