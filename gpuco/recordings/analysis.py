"""Analyses each card in a recording: its statistics, its busy periods, and the speed lost to heat.

- Means are over all of a card's rows.
- A busy period ends at a pause of SHORTEST_PAUSE_S s and two samples. Without utilisation it is found by power, or
  else by the clock.
- If power is missing for over MOST_TIME_UNMEASURED of the time, energy is unknown. So it is with utilisation and busy
  time.
- A class needs the power limit, or DCGM's counters. Give `--power-limit` or `--gpu-profile`. A card's name is not
  enough, since limits get changed.
- *Speed lost* is the share of clock cycles lost to heat while busy. Better cooling can gain at most that, since only
  compute-bound work follows the clock.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuco.learn import classify
from gpuco.learn.heat import IDLE_PCT, LOADED_PCT
from gpuco.learn.power_curve import NO_CURVE, best_share, slowdown_at
from gpuco.model.gpu import NEAR_C, Counters
from gpuco.model.policy import PowerRules
from gpuco.model.profile import GpuProfile, Verdict, match_gpu_profile
from gpuco.recordings.heat_at_cap import find_heat_at_cap
from gpuco.recordings.reading import fields
from gpuco.recordings.throttling import Throttling, find_throttling
from gpuco.recordings.trace import Array, Mask, Recording, Trace, runs_of

QUANTITIES = {
    "temperature_c": ("temperature", "°C"),
    "power_w": ("power", "W"),
    "sm_clock_mhz": ("SM clock", "MHz"),
    "utilization_pct": ("utilisation", "%"),
}
SHORTEST_PAUSE_S = 5.0  # a shorter one, or one of a single sample, does not end a busy period
SHORTEST_BUSY_S = 3.0
BUSY_SHARE_OF_LIMIT = 0.3  # where utilisation was not recorded
IDLE_CLOCK_MHZ = 500.0  # where power was not recorded either
SMALLEST_LIMIT_W = 200.0
STEEP_AFTER_LOSS = 0.12  # of its clock
MIN_ROWS_TO_FORECAST = 10
MOST_TIME_UNMEASURED = 0.1
ALREADY_LOWERED = 0.9  # of the rated limit
LEAST_LIMIT_SHARE = 0.4  # most cards take no lower limit


@dataclass(frozen=True)
class AnalysisOptions:
    """What the user stated about the cards, and the GPU profiles to match them against."""

    power_limit_w: float | None = None
    profile: GpuProfile | None = None
    profiles: Sequence[GpuProfile] = ()


@dataclass(frozen=True)
class PeakAndMean:
    max: float
    """The highest reading. In `report` it is exact, also where the agent has kept only means."""
    mean: float
    """The mean over all of the card's rows, busy or not."""


@dataclass(frozen=True)
class BusyPeriod:
    rows: slice
    start_s: float
    duration_s: float
    verdict: Verdict
    power_w: float | None
    throttled_s: float | None


@dataclass(frozen=True)
class Saving:
    limit_w: float
    energy: float  # these two are shares
    slowdown: float


class CardAnalysis:
    """The analysis of one card. A value that the log cannot provide is None."""

    def __init__(self, recording: Recording, trace: Trace, assumed: AnalysisOptions) -> None:
        self.recording, self.trace = recording, trace
        self.profile = assumed.profile or match_gpu_profile(assumed.profiles, trace.name or "", trace.uuid, trace.index)
        # A card's limit is often changed, so a profile that merely matches its name does not supply one.
        stated_w = assumed.profile and assumed.profile.power_limit_w
        limit_w = np.nan_to_num(trace["power_limit_w"], nan=trace.typical("power_limit_w") or stated_w or np.nan)
        self._limit_w = np.full(len(trace), assumed.power_limit_w) if assumed.power_limit_w else limit_w
        self.power_limit_w = _median(self._limit_w)
        self.throttling: Throttling = find_throttling(trace, self._limit_w, self.profile)
        self._slowdown = self.throttling.slowdown(trace)
        self.heat_at_cap = find_heat_at_cap(trace, self.throttling)
        self._max_w = self.power_limit_w or float(np.nanmax(trace["power_w"], initial=0))
        self._active = self._find_activity()
        self.idle_w = self._find_idle_w()
        self.busy_periods = [self._busy_period(rows) for rows in self._busy_period_rows()]
        self.busy: Mask = np.zeros(len(trace), dtype=bool)
        for period in self.busy_periods:
            self.busy[period.rows] = True
        self.verdict = self._verdict(self.busy)

    def figures(self, quantity: str) -> PeakAndMean | None:
        trace = self.trace
        mean = _mean(trace[quantity], trace.span_s if trace.averaged else None)
        peaks = trace.columns.get(f"peak_{quantity}", trace[quantity])
        return None if mean is None else PeakAndMean(float(np.nanmax(peaks)), mean)

    def seconds(self, share: Array | Mask, rows: slice = slice(None)) -> float | None:
        """Return the total time for which `share` applies. Without timestamps, that is 0 or None."""
        if np.isnan(share[rows]).all() or self.recording.unreliable_because:
            return None
        total_s = float(np.nansum(share[rows] * self.trace.span_s[rows]))
        if not total_s and np.isnan(share[rows]).mean() > 0.05:
            return None
        return total_s if self.recording.timed or not total_s else None

    @property
    def duration_s(self) -> float | None:
        return self.seconds(np.ones(len(self.trace)))

    @property
    def busy_s(self) -> float | None:
        """The time in busy periods. Power can show that a card worked, against its limit, but not that it did not."""
        evidence = next((name for name in ("utilization_pct", fields.DRAM) if name in self.trace), None)
        if evidence is None and self.power_limit_w and self.busy.any():
            evidence = "power_w"
        return self.seconds(self.busy) if evidence and self._covers_the_log(evidence) else None

    @property
    def throttled_s(self) -> float | None:
        return self.seconds(self.throttling.heat)

    def share_of_work(self, share: Array) -> float:
        """Return the mean of `share` over the time that the card was busy or slowed."""
        working = self.busy | (share > 0)
        return _mean(np.nan_to_num(share[working]), self.trace.span_s[working]) or 0.0

    @property
    def speed_lost(self) -> float | None:
        """The share of clock cycles lost to heat while busy: the most that better cooling could gain."""
        if self.heat_at_cap:
            return self.share_of_work(self._slowdown + self.heat_at_cap.slowdown)
        if self.throttled_s == 0:
            return 0.0
        measurable = self.throttling.cool_clock_mhz and np.nansum(self.throttling.heat) > 0
        lost = self.share_of_work(self._slowdown)
        # Without a cool clock to compare with, the loss is a lower bound, and one of 0 says nothing.
        return lost if measurable and (lost or self.throttling.was_seen_cool) else None

    @property
    def energy_wh(self) -> float | None:
        power_w = _mean(self.trace["power_w"], self.trace.span_s)
        if power_w is None or not self.recording.timed or not self._covers_the_log("power_w"):
            return None
        return power_w * float(self.trace.span_s.sum()) / 3600

    @property
    def sustained_w(self) -> float | None:
        """The card's median power while it was throttled by heat."""
        return _median(self.trace["power_w"][self.throttling.heat > 0.5])

    @property
    def was_briefly_busy(self) -> bool:
        """Whether it worked, but never for long enough to make a busy period."""
        return not self.busy_periods and bool((self.trace["utilization_pct"] >= LOADED_PCT).any())

    @property
    def is_held_below_throttling(self) -> bool:
        """Whether a power limit that moves kept it just below its throttle point, as `efficient` does to a hot card."""
        near = self.trace["temperature_c"] >= self.throttling.throttle_c - NEAR_C
        held = near & (self.throttling.power_cap > 0.5) & (self._limit_w < np.nanmax(self._limit_w, initial=0))
        return self.share_of_work(held.astype(float)) >= 0.5

    @property
    def saving(self) -> Saving | None:
        """What `efficient` would be expected to do for this work, from the prior of its class."""
        power_w = _mean(self.trace["power_w"], self.trace.span_s * (self.busy & self._active))
        job_class, rated_w = self.verdict.job_class, self.profile and self.profile.power_limit_w
        if not (power_w and (full_w := self.power_limit_w or rated_w)) or job_class == "light":
            return None
        was_lowered = np.nanmin(self._limit_w, initial=full_w) < ALREADY_LOWERED * np.nanmax(
            self._limit_w, initial=rated_w or 0
        )
        is_capped = self.share_of_work(self.throttling.power_cap) >= 0.5
        if (was_lowered and is_capped) or (self.speed_lost or 0.0) >= STEEP_AFTER_LOSS or self.is_held_below_throttling:
            return None  # it is already on the steep part of its curve
        if self.busy.sum() < MIN_ROWS_TO_FORECAST:
            return None
        share = best_share(NO_CURVE, job_class, PowerRules().max_slowdown, LEAST_LIMIT_SHARE * full_w / power_w)
        slowdown = slowdown_at(NO_CURVE, job_class, share)
        return Saving(round(share * power_w), 1 - share * (1 + slowdown), slowdown) if share < 1 else None

    def _covers_the_log(self, column: str) -> bool:
        """Whether a column has values for enough of the time to give a total."""
        span_s = self.trace.span_s
        return bool(span_s[np.isnan(self.trace[column])].sum() <= MOST_TIME_UNMEASURED * span_s.sum())

    def _find_activity(self) -> Mask:
        trace = self.trace
        if "utilization_pct" in trace:
            return trace["utilization_pct"] >= IDLE_PCT
        if fields.DRAM in trace:
            busiest: Array = np.fmax.reduce([trace[name] for name in (*fields.PIPES, fields.DRAM)])
            return busiest >= IDLE_PCT / 100
        if "power_w" not in trace:
            return trace["sm_clock_mhz"] > IDLE_CLOCK_MHZ
        # Without a limit to compare with, a card that draws little throughout is taken to be idle.
        rated_w = self.profile.power_limit_w if self.profile else None
        full_w = self.power_limit_w or rated_w or max(SMALLEST_LIMIT_W, float(np.nanmax(trace["power_w"], initial=0)))
        return trace["power_w"] > BUSY_SHARE_OF_LIMIT * full_w

    def _find_idle_w(self) -> float | None:
        idle_w = self.trace["power_w"][~self._active & ~np.isnan(self.trace["power_w"])]
        if len(idle_w):
            return float(np.quantile(idle_w, 0.1))
        return self.trace.typical("idle_w") or (self.profile.idle_w if self.profile else None)

    def _busy_period_rows(self) -> list[slice]:
        trace = self.trace
        starts, ends = runs_of(self._active)
        if not len(starts):
            return []
        ends_s = trace.at_s[ends - 1] + trace.span_s[ends - 1]
        pauses = trace.at_s[starts[1:]] - ends_s[:-1] >= max(
            SHORTEST_PAUSE_S if self.recording.timed else 0.0, 1.5 * trace.interval_s
        )
        first, last = np.append(True, pauses), np.append(pauses, True)
        starts, ends = starts[first], ends[last]
        active_s = np.append(0, np.cumsum(trace.span_s * self._active))
        lasting = active_s[ends] - active_s[starts] >= min(SHORTEST_BUSY_S, trace.span_s.sum() / 2)
        return list(map(slice, starts[lasting].tolist(), ends[lasting].tolist()))

    def _busy_period(self, rows: slice) -> BusyPeriod:
        span_s = self.trace.span_s[rows]
        return BusyPeriod(
            rows,
            float(self.trace.at_s[rows.start]),
            float(span_s.sum()),
            self._verdict(rows),
            _mean(self.trace["power_w"][rows], span_s),
            self.seconds(self.throttling.heat, rows),
        )

    def unthrottled_w(self, rows: slice | Mask) -> float | None:
        """Estimate the mean power that these rows would have had without throttling."""
        restored_w = self.trace["power_w"][rows] / np.maximum(0.1, 1 - self._slowdown[rows]) ** 2
        capped_w = np.where(self._slowdown[rows] > 0, np.fmin(restored_w, self._max_w), restored_w)
        return _mean(capped_w, self.trace.span_s[rows] * self._active[rows])

    def _verdict(self, rows: slice | Mask) -> Verdict:
        if self.recording.unreliable_because:
            return Verdict(evidence="too much of the log cannot be read")
        trace, span_s = self.trace, self.trace.span_s[rows]
        utilization_pct = _mean(trace["utilization_pct"][rows], span_s)
        if "utilization_pct" not in trace:
            return self._verdict_by_counters(rows) or Verdict(evidence="utilization.gpu was not recorded")
        if utilization_pct is None:
            return Verdict(
                evidence="it was busy too briefly to judge" if self.was_briefly_busy else "it was never busy"
            )
        if utilization_pct >= classify.LIGHT_BELOW_PCT and (verdict := self._verdict_by_counters(rows)):
            return verdict
        lacking = {"power.draw": "power_w" not in trace, "utilization.memory": "memory_utilization_pct" not in trace}
        missing = [f"{name} was not recorded" for name, lacks in lacking.items() if lacks]
        if self.power_limit_w is None:
            return Verdict(evidence="; ".join([*missing, "the power limit is not known"]))
        power_w = self.unthrottled_w(rows)
        share = None if power_w is None else classify.power_share(power_w, self.power_limit_w, self.idle_w)
        memory_pct = _mean(trace["memory_utilization_pct"][rows], span_s * self._active[rows])
        working_pct = _mean(trace["utilization_pct"][rows], span_s * self._active[rows]) or utilization_pct
        is_light = utilization_pct < classify.LIGHT_BELOW_PCT
        verdict = classify.by_activity(
            utilization_pct if is_light else working_pct, share, memory_pct, float(span_s.sum())
        )
        return Verdict(evidence="; ".join(missing)) if verdict.job_class == "unknown" and missing else verdict

    def _verdict_by_counters(self, rows: slice | Mask) -> Verdict | None:
        if fields.DRAM not in self.trace:
            return None
        weights = self.trace.span_s[rows] * self._active[rows]
        means = {name: _mean(self.trace[name][rows], weights) for name in (*fields.PIPES, fields.DRAM)}
        dram, pipes = means.pop(fields.DRAM), [mean for mean in means.values() if mean is not None]
        if dram is None or not pipes:
            return None
        verdict = classify.by_counters(Counters(100 * max(pipes), 100 * dram), float(weights.sum()))
        lacking = [name for name in ("tensor_active", "fp32_active") if means[name] is None]
        if verdict.job_class == "compute" or not lacking:
            return verdict
        if max(pipes) < IDLE_PCT / 100:  # the work ran on a unit that was not recorded
            return None
        evidence = f"{verdict.evidence}; {' and '.join(lacking)} was not recorded"
        return replace(verdict, confidence=min(verdict.confidence, 0.6), evidence=evidence)


def analyse(recording: Recording, assumed: AnalysisOptions) -> list[CardAnalysis]:
    traces = [replace(trace, columns={}) if recording.unreliable_because else trace for trace in recording.traces]
    return [CardAnalysis(recording, trace, assumed) for trace in traces]


def _mean(values: Array, weights: Array | None) -> float | None:
    known = ~np.isnan(values)
    if not known.any() or (weights is not None and not weights[known].any()):
        return None
    return float(np.average(values[known], weights=None if weights is None else weights[known]))


def _median(values: Array) -> float | None:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else None
