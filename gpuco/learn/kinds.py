"""What past runs say about the next run of the same kind."""

from __future__ import annotations

import functools
import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuco.learn.arguments import differing, suggests_size
from gpuco.learn.duration import UNKNOWN_DURATION, Duration
from gpuco.learn.slowdown import stretch
from gpuco.model.job import JobClass
from gpuco.model.profile import Run, Verdict
from gpuco.model.units import counted

RUNS_KEPT = 50  # of each kind
SAME_PEAK = 0.05
_STRENGTH = {"declared": 3, "counters": 2, "nvml": 1, "history": 0, "none": 0}


@dataclass(frozen=True)
class Estimate:
    verdict: Verdict = Verdict()
    power_w: float | None = None
    power_limit_w: float | None = None  # of the cards that `power_w` was measured on
    peak_mib: int | None = None
    agreeing_runs: int = 0  # that peaked near `peak_mib`
    duration: Duration = UNKNOWN_DURATION
    setup_s: float | None = None
    utilization: float | None = None
    memory_utilization: float | None = None
    most_pressure: float | None = None
    cpus: float | None = None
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
        """Those that were seen to leave the peak memory as it is, and never to change it."""
        harmless: set[str] = set()
        harmful: set[str] = set()
        # Runs that differ in nothing but their seed need comparing only once.
        measured = list({(str(r.arguments), r.fingerprint, r.gpus): r for r in self.runs if r.peak_mib}.values())[-20:]
        for one, other in itertools.combinations(measured, 2):
            if (one.fingerprint, one.gpus) != (other.fingerprint, other.gpus):
                continue
            names = differing(one.arguments, other.arguments)
            low, high = sorted((one.peak_mib or 0, other.peak_mib or 0))
            if any(map(suggests_size, names)):
                continue
            if high <= low * (1 + SAME_PEAK):
                harmless |= names
            elif len(names) == 1:
                harmful |= names
        return frozenset(harmless - harmful)

    def estimate(
        self,
        arguments: dict[str, str],
        fingerprint: str,
        gpus: int,
        contention: float = 0.0,
        card_speeds: Mapping[str, float] | None = None,
    ) -> Estimate:
        """Memory comes only from equal runs, and all else from the most similar. Times are for an undisturbed run."""
        changes = [(len(differing(run.arguments, arguments) - self.harmless_arguments), run) for run in self.runs]
        tiers = [[run for count, run in changes if count == each] for each in sorted({count for count, _ in changes})]

        def nearest(known: Callable[[Run], bool]) -> list[Run]:
            for tier in tiers:
                if runs := list(filter(known, tier)):
                    return runs
            return []

        powered = nearest(lambda run: run.power_w is not None)
        powered = [run for run in powered if run.power_limit_w == powered[-1].power_limit_w]
        timed, active = nearest(lambda run: run.run_s is not None), nearest(lambda run: run.utilization is not None)
        equal = [run for count, run in changes if not count and (run.fingerprint, run.gpus) == (fingerprint, gpus)]
        since_failure = list(itertools.takewhile(lambda run: not run.out_of_memory, reversed(equal)))
        peaks_mib = [run.peak_mib for run in since_failure if run.peak_mib is not None]
        times_s = [
            (r.run_s or 0) * (card_speeds or {}).get(r.gpu_name, 1) / stretch(contention, r.pressure) for r in timed
        ]
        return Estimate(
            verdict=vote(nearest(lambda run: run.job_class != "unknown")),
            power_w=median(run.power_w for run in powered),
            power_limit_w=powered[-1].power_limit_w if powered else None,
            peak_mib=max(peaks_mib, default=None),
            agreeing_runs=sum(peak_mib * (1 + SAME_PEAK) >= max(peaks_mib) for peak_mib in peaks_mib),
            duration=Duration.of_runs(times_s, same_arguments=any(not count and run.run_s for count, run in changes)),
            setup_s=median(
                run.setup_s / stretch(contention, run.pressure) for run in active if run.setup_s is not None
            ),
            utilization=median(min(1.0, (run.utilization or 0) * stretch(contention, run.pressure)) for run in active),
            memory_utilization=median(run.memory_utilization for run in active),
            most_pressure=median(run.most_pressure for run in nearest(lambda run: run.most_pressure is not None)),
            cpus=median(run.cpus for run in nearest(lambda run: run.cpus is not None)),
            ram_mib=max((run.ram_mib or 0 for run in nearest(lambda run: run.ram_mib is not None)), default=None),
        )


def vote(runs: Sequence[Run]) -> Verdict:
    """Among the latest runs, those with the strongest sort of evidence decide."""
    classed = [run for run in runs if run.job_class != "unknown"][-9:]
    if not classed:
        return Verdict()
    strongest = max(_STRENGTH[run.source] for run in classed)
    voters = [run for run in classed if _STRENGTH[run.source] == strongest]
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
