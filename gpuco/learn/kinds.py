"""Estimates the next run of a kind of job from its past runs."""

from __future__ import annotations

import functools
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuco.common.units import counted
from gpuco.learn import clock_stop, past_memory
from gpuco.learn.arguments import (
    changed_arguments,
    counts_work,
    differ_in_size,
    is_limit,
    names_size,
    suggests_size,
    work_counts,
    work_ratio,
)
from gpuco.learn.duration import UNKNOWN_DURATION, Duration
from gpuco.learn.past_memory import SAME_PEAK, PastMemory
from gpuco.learn.slowdown import stretch
from gpuco.model.job import Framework, JobClass
from gpuco.model.profile import PowerCurve, Run, Verdict

RUNS_KEPT = 50  # of each kind
LOOKS_PREALLOCATED = 0.7  # of the card; JAX takes 75%, and the others more
# The uncertainty that a difference in the arguments adds to a run time
NEW_VALUE_SPREAD, NEW_ARGUMENT_SPREAD, NEW_COUNT_SPREAD = 0.4, 0.8, 1.5
SCALING_SPREAD = 0.1  # for each factor of e by which the work was scaled
Signature = frozenset[tuple[str, str | None]]
_EVIDENCE_STRENGTH = {"declared": 3, "counters": 2, "nvml": 1, "history": 0, "none": 0}


@dataclass(frozen=True)
class Estimate:
    verdict: Verdict = Verdict()
    power_w: float | None = None
    power_limit_w: float | None = None  # of the cards that `power_w` was measured on
    peak_w: float | None = None
    peak_share_of_limit: float | None = None  # for a card that can draw more
    peak_mib: int | None = None
    peak_share: float | None = None  # of its card, if it takes more of a larger one
    held_back_peak_mib: int | None = None  # when it declares its memory
    framework: Framework | None = None
    agreeing_runs: int = 0  # that peaked near `peak_mib`
    past_memory: PastMemory = PastMemory()
    surprise_mib: int = 0  # these two as in `past_memory`
    late_rise_mib: int = 0
    stops_by_clock: bool = False
    duration: Duration = UNKNOWN_DURATION
    setup_s: float | None = None
    utilization: float | None = None
    rough_utilization: float | None = None  # too rough to measure a slowdown against
    memory_utilization: float | None = None
    most_pressure: float | None = None
    cpus: float | None = None
    busy_cpus: float | None = None  # of a running job, so far
    ram_mib: int | None = None

    @property
    def run_s(self) -> float | None:
        return self.duration.seconds if self.duration.is_evidence else None


class KindHistory:
    """The recent runs of one kind, oldest first."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = tuple(runs)[-RUNS_KEPT:]

    @functools.cached_property
    def harmless_arguments(self) -> frozenset[str]:
        """The arguments that were seen to leave the peak memory the same, and never to change it."""
        harmless: set[str] = set()
        harmful: set[str] = set()
        # Runs that differ in nothing but their seed need comparing only once.
        measured = list({(str(r.arguments), r.fingerprint, r.gpus): r for r in self.runs if r.peak_mib}.values())[-20:]
        for one, other in itertools.combinations(measured, 2):
            if (one.fingerprint, one.gpus) != (other.fingerprint, other.gpus):
                continue
            names = changed_arguments(one.arguments, other.arguments)
            low, high = sorted((one.peak_mib or 0, other.peak_mib or 0))
            if any(map(suggests_size, names)):
                continue
            if high <= low * (1 + SAME_PEAK):
                harmless |= names
            elif len(names) == 1:
                harmful |= names
        return frozenset(harmless - harmful)

    @functools.cached_property
    def values_seen(self) -> frozenset[tuple[str, str]]:
        return frozenset(item for run in self.runs for item in run.arguments.items())

    def signature(self, arguments: Mapping[str, str]) -> Signature:
        """Return a key that is equal for arguments that `estimate` treats alike.

        All unseen values count as one, except those of a size: a running job may have the same.
        """
        harmless, seen = self.harmless_arguments, self.values_seen
        return frozenset(
            (name, value if counts_work(name) or names_size(name) or (name, value) in seen else None)
            for name, value in arguments.items()
            if name not in harmless or counts_work(name)
        )

    def estimate(
        self,
        arguments: dict[str, str],
        fingerprint: str,
        gpus: int,
        contention: float = 0.0,
        card_speeds: Mapping[str, float] | None = None,
    ) -> Estimate:
        """Estimate an undisturbed run. `peak_mib` comes only from equal runs, and the rest from the most similar."""
        differences = [changed_arguments(each, arguments) - self.harmless_arguments for each in self._argument_sets]
        changes = [(len(differences[position]), run) for position, run in self._by_argument_set]
        tiers = [[run for count, run in changes if count == each] for each in sorted({count for count, _ in changes})]

        def nearest(known: Callable[[Run], bool]) -> list[Run]:
            for tier in tiers:
                if runs := list(filter(known, tier)):
                    return runs
            return []

        powered = nearest(lambda run: run.power_w is not None)
        powered = [run for run in powered if run.power_limit_w == powered[-1].power_limit_w]
        active = nearest(lambda run: run.utilization is not None)
        equal = [run for count, run in changes if not count and (run.fingerprint, run.gpus) == (fingerprint, gpus)]
        since_failure = list(itertools.takewhile(lambda run: not run.out_of_memory, reversed(equal)))
        measured = [run for run in since_failure if run.peak_mib is not None and not run.was_held_back]
        if peak_share := _preallocated_share(measured):  # so the smallest card that it has run on shows what it needs
            smallest_mib = min(run.capacity_mib or math.inf for run in measured)
            measured = [run for run in measured if run.capacity_mib == smallest_mib]
        peaks_mib = [run.peak_mib or 0 for run in measured]
        similar = nearest(lambda run: run.gpus == gpus and past_memory.shows_memory(run) and not run.is_brief)
        return Estimate(
            verdict=vote(nearest(lambda run: run.job_class != "unknown")),
            power_w=median(run.power_w for run in powered),
            power_limit_w=powered[-1].power_limit_w if powered else None,
            peak_w=max((run.peak_w for run in equal if run.peak_w), default=None),
            peak_share_of_limit=max(
                ((r.peak_w or 0) / r.power_limit_w for r in equal if r.power_limit_w), default=None
            ),
            peak_mib=max(peaks_mib, default=None),
            peak_share=peak_share,
            held_back_peak_mib=max((run.peak_mib or 0 for run in since_failure if run.was_held_back), default=None),
            framework=next((run.framework for run in reversed(self.runs) if run.framework), None),
            agreeing_runs=sum(peak_mib * (1 + SAME_PEAK) >= max(peaks_mib) for peak_mib in peaks_mib),
            past_memory=self._past_memory(similar, arguments, gpus),
            surprise_mib=self._surprise_mib,
            late_rise_mib=past_memory.late_rise_mib(self.runs),
            stops_by_clock=self._stops_by_clock,
            duration=self._duration(arguments, differences, contention, card_speeds or {}),
            setup_s=median(
                run.setup_s / stretch(contention, run.pressure) for run in active if run.setup_s is not None
            ),
            utilization=median(min(1.0, (run.utilization or 0) * stretch(contention, run.pressure)) for run in active),
            rough_utilization=median(
                run.rough_utilization for run in nearest(lambda r: r.rough_utilization is not None)
            ),
            memory_utilization=median(run.memory_utilization for run in active),
            most_pressure=median(run.most_pressure for run in nearest(lambda run: run.most_pressure is not None)),
            cpus=median(run.cpus for run in nearest(lambda run: run.cpus is not None)),
            ram_mib=max((run.ram_mib or 0 for run in nearest(lambda run: run.ram_mib is not None)), default=None),
        )

    def power_curve(self, arguments: dict[str, str], gpu_name: str) -> PowerCurve | None:
        """Return the curve of the latest of the most similar runs on this model of card."""
        runs = [run for run in reversed(self.runs) if run.power_curve and run.gpu_name == gpu_name]
        nearest = min(runs, key=lambda run: len(changed_arguments(run.arguments, arguments)), default=None)
        return nearest.power_curve if nearest else None

    def _past_memory(self, similar: Sequence[Run], arguments: dict[str, str], gpus: int) -> PastMemory:
        """Go by those of these runs that had its size. Brief runs since then can only show that it takes more."""
        shown = [run for run in self.runs if run.gpus == gpus and past_memory.shows_memory(run)]
        same_size = [run for run in similar or shown if not differ_in_size(run.arguments, arguments)]
        past = past_memory.recall(same_size or similar or shown, has_new_size=not same_size)
        since = itertools.takewhile(lambda run: run.is_brief, reversed(shown if similar else ()))
        seen_mib = [past_memory.seen_mib(run) for run in since if not differ_in_size(run.arguments, arguments)]
        return past._replace(peak_mib=max(past.peak_mib or 0, *seen_mib)) if seen_mib else past

    @functools.cached_property
    def _surprise_mib(self) -> int:
        return past_memory.surprise_mib(self.runs)

    @functools.cached_property
    def _stops_by_clock(self) -> bool:
        return clock_stop.stops_by_clock(self.runs)

    @functools.cached_property
    def _argument_sets(self) -> list[dict[str, str]]:
        """The distinct sets of arguments. Most runs repeat a set, so each is compared with a job only once."""
        return [dict(items) for items in dict.fromkeys(tuple(run.arguments.items()) for run in self.runs)]

    @functools.cached_property
    def _by_argument_set(self) -> list[tuple[int, Run]]:
        positions = {tuple(each.items()): position for position, each in enumerate(self._argument_sets)}
        return [(positions[tuple(run.arguments.items())], run) for run in self.runs]

    @functools.cached_property
    def _work_counts(self) -> list[dict[str, float]]:
        return [work_counts(each) for each in self._argument_sets]

    def _duration(
        self,
        arguments: dict[str, str],
        differences: Sequence[frozenset[str]],
        contention: float,
        card_speeds: Mapping[str, float],
    ) -> Duration:
        """Estimate the run time from the most similar runs with the nearest work count, scaled to this job's count."""
        timed = [(position, run) for position, run in self._by_argument_set if run.run_s is not None]
        if not timed:
            return UNKNOWN_DURATION
        counts = work_counts(arguments)

        def distance(differing_names: frozenset[str], run_counts: dict[str, float]) -> tuple[int, int, float]:
            changed = differing_names - counts.keys() - run_counts.keys()
            return len(counts.keys() ^ run_counts.keys()), len(changed), abs(math.log(work_ratio(counts, run_counts)))

        distances = list(map(distance, differences, self._work_counts))
        unmatched_counts, changed, scaling = least = min(distances[position] for position, _ in timed)
        nearest = [(run, self._work_counts[position]) for position, run in timed if distances[position] == least]
        if all(any(map(is_limit, run_counts.keys() - counts.keys())) for _, run_counts in nearest):
            return UNKNOWN_DURATION  # a run that a limit cut short says nothing about a run without that limit
        times_s = [
            _scaled_s(run, work_ratio(counts, run_counts))
            * card_speeds.get(run.gpu_name, 1)
            / stretch(contention, run.pressure)
            for run, run_counts in nearest
        ]
        has_new_argument = (arguments.keys() ^ nearest[-1][0].arguments.keys()) - self.harmless_arguments
        spreads = (
            NEW_COUNT_SPREAD if unmatched_counts else 0.0,
            NEW_ARGUMENT_SPREAD if has_new_argument else 0.0,
            NEW_VALUE_SPREAD if changed else 0.0,
            SCALING_SPREAD * scaling,
        )
        return Duration.of_runs(times_s, max(spreads))


def _preallocated_share(runs: Sequence[Run]) -> float | None:
    """Return the share of its card that the job takes, unless its peak is known not to grow with the card."""
    sized = sorted((run.capacity_mib, run.peak_mib) for run in runs if run.capacity_mib and run.peak_mib)
    if not sized:
        return None
    (small_mib, on_small_mib), (large_mib, on_large_mib) = sized[0], sized[-1]
    share = max(peak_mib / capacity_mib for capacity_mib, peak_mib in sized)
    if large_mib > small_mib * (1 + 4 * SAME_PEAK):
        return share if on_large_mib / on_small_mib > math.sqrt(large_mib / small_mib) else None
    return share if share >= LOOKS_PREALLOCATED or any(run.framework for run in runs) else None


def _scaled_s(run: Run, ratio: float) -> float:
    """Return the run's time for `ratio` times the work. The set-up is not scaled, since it happens once."""
    run_s = run.run_s or 0.0
    setup_s = min(run.setup_s or 0.0, run_s)
    return run_s if ratio == 1 else setup_s + (run_s - setup_s) * ratio


def vote(runs: Sequence[Run]) -> Verdict:
    """Choose a class by a vote of the latest runs. Only those with the strongest type of evidence vote."""
    classed = [run for run in runs if run.job_class != "unknown"][-9:]
    if not classed:
        return Verdict()
    strongest = max(_EVIDENCE_STRENGTH[run.source] for run in classed)
    voters = [run for run in classed if _EVIDENCE_STRENGTH[run.source] == strongest]
    weights: dict[JobClass, float] = {}
    for run in reversed(voters):  # so that a tie goes to the latest
        weights[run.job_class] = weights.get(run.job_class, 0.0) + run.confidence
    winner = max(weights, key=weights.__getitem__)
    agreeing = Counter(run.job_class for run in voters)[winner]
    evidence = counted(len(voters), "earlier run")
    if agreeing < len(voters):
        evidence = f"{agreeing} of {evidence}"
    return Verdict(winner, round(weights[winner] / len(voters), 2), "history", evidence)


def median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
