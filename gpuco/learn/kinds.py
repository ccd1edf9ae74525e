"""What past runs say about the next run of the same kind."""

from __future__ import annotations

import functools
import itertools
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuco.learn.arguments import differing, suggests_size
from gpuco.model.job import JobClass, Kind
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
    run_s: float | None = None


class KindHistory:
    """The recent runs of one kind, oldest first."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = tuple(runs)[-RUNS_KEPT:]

    @functools.cached_property
    def harmless_arguments(self) -> frozenset[str]:
        """Those that were seen to leave the peak memory as it is, and never to change it."""
        harmless: set[str] = set()
        harmful: set[str] = set()
        measured = [run for run in self.runs if run.peak_mib]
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

    def estimate(self, arguments: dict[str, str], fingerprint: str, gpus: int) -> Estimate:
        """Class, watts and run time come from the most similar runs; memory only from equal ones."""
        changes = [(len(differing(run.arguments, arguments) - self.harmless_arguments), run) for run in self.runs]

        def nearest(candidates: Sequence[tuple[int, Run]]) -> list[Run]:
            least = min((count for count, _ in candidates), default=0)
            return [run for count, run in candidates if count == least]

        powered = nearest([(count, run) for count, run in changes if run.power_w is not None])
        powered = [run for run in powered if run.power_limit_w == powered[-1].power_limit_w]
        timed = nearest([(count, run) for count, run in changes if run.run_s is not None])
        equal = [run for count, run in changes if not count and (run.fingerprint, run.gpus) == (fingerprint, gpus)]
        return Estimate(
            verdict=vote(nearest([(count, run) for count, run in changes if run.job_class != "unknown"])),
            power_w=median(run.power_w for run in powered),
            power_limit_w=powered[-1].power_limit_w if powered else None,
            peak_mib=max((run.peak_mib for run in equal if run.peak_mib is not None), default=None),
            run_s=median(run.run_s for run in timed),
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


class Knowledge:
    """Every kind's history."""

    def __init__(self, runs: Mapping[Kind, Iterable[Run]] | None = None) -> None:
        self.histories = {kind: KindHistory(its_runs) for kind, its_runs in (runs or {}).items()}
        self._estimates: dict[Kind, dict[object, Estimate]] = {}

    def record(self, kind: Kind, run: Run) -> None:
        self.replace(kind, (*self.runs_of(kind), run))

    def replace(self, kind: Kind, runs: Sequence[Run]) -> None:
        self._estimates.pop(kind, None)
        if runs:
            self.histories[kind] = KindHistory(runs)
        else:
            self.histories.pop(kind, None)

    def runs_of(self, kind: Kind) -> tuple[Run, ...]:
        return self.histories[kind].runs if kind in self.histories else ()

    def estimate(self, kind: Kind, arguments: dict[str, str], fingerprint: str, gpus: int) -> Estimate:
        history = self.histories.get(kind)
        if history is None:
            return Estimate()
        key = (
            frozenset(item for item in arguments.items() if item[0] not in history.harmless_arguments),
            fingerprint,
            gpus,
        )
        known = self._estimates.setdefault(kind, {})
        if key not in known:
            known[key] = history.estimate(arguments, fingerprint, gpus)
        return known[key]
