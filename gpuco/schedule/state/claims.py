"""The memory that is set aside for a job on a shared card: the evidence for it, and the margin on that."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from gpuco.learn.kinds import LOOKS_PREALLOCATED, Estimate
from gpuco.model.config import SharingSettings
from gpuco.model.job import Request
from gpuco.protocol.reasons import Reason, because

KEEP_TO_DECLARED_MEMORY = ("jax", "tensorflow")  # since gpuco sets their variables
# Of 1,801 recorded runs, 3.2% later passed their peak at two minutes by 25% and 5% of the card, and 1.7% by 50% and 5%.
# At one minute, 11.7% and 5.0% did. Of 127 first runs of a script, 6% took over 80% of their card.
WIDE_MARGIN, WIDE_SHARE = 0.4, 0.05  # of a peak, and of the card
MOST_MARGIN = 0.15  # of the card
LATE_MARGIN = 1 / 3  # of a peak, at least, unless a whole run has shown what it takes late, as for validation
GROWING_FACTOR = 2.0
UNKNOWN_SHARE, MOST_OF_CARD = 0.8, 0.55
PROVEN_AFTER_S = 12 * 3600.0  # a longer job has too much to lose

Basis = Literal["declared", "equal_runs", "similar_runs", "own_peak", "growing", "outside_peak", "unknown_size"]


class Claim(NamedTuple):
    mib: float
    basis: Basis
    peak_mib: float = 0.0
    runs: int = 0
    has_surprised: bool = False  # its kind, by more than the usual margin

    def surely_holds(self, peak_mib: int) -> bool:
        """Whether it rests on the surest evidence, and the job's peak so far is within it."""
        return self.basis in ("declared", "equal_runs") and peak_mib <= self.mib

    @property
    def evidence(self) -> Reason:
        note = "widened, since its kind has surprised before" if self.has_surprised else None
        facts = {"peak_mib": self.peak_mib, "margin_mib": self.mib - self.peak_mib, "runs": self.runs, "note": note}
        return because(self.basis, **facts)


class OwnPeak(NamedTuple):
    """What a running job has shown."""

    mib: int = 0
    is_settled: bool = False
    to_come_mib: float = 0.0  # if it goes on growing as it has


def before_start(
    request: Request, estimate: Estimate, capacity_mib: int, margin: float, beside_idle: bool = False
) -> Claim:
    """Return the claim that rests on what the job declares, or on other runs. `margin` is for the surest evidence."""
    peak_mib, past = _equal_runs_mib(request, estimate, capacity_mib), estimate.past_memory
    if request.fraction and not request.vram_mib and peak_mib <= request.fraction * capacity_mib:
        mib: float = math.floor(request.fraction * capacity_mib)  # no margin, since four quarters must fit
        return Claim(mib, "declared", mib)
    if request.declares_memory and (request.vram_mib or 0) >= peak_mib:
        return Claim(math.floor((request.vram_mib or 0) * (1 + margin)), "declared", request.vram_mib or 0)
    if request.declares_memory or (estimate.peak_mib is not None and not estimate.surprise_mib):
        return Claim(math.floor(peak_mib * (1 + margin)), "equal_runs", peak_mib, estimate.agreeing_runs)
    # Beside idle notebooks, a job of unknown size has no work to harm, and might otherwise wait for ever.
    unknown = Claim(math.floor((MOST_OF_CARD if beside_idle else UNKNOWN_SHARE) * capacity_mib), "unknown_size")
    if past.peak_mib is None:
        return unknown
    peak_mib = max(peak_mib, past.peak_mib)
    mib = max(widened_mib(peak_mib, capacity_mib, past.has_whole_run), peak_mib * (1 + margin))
    if past.may_be_larger or past.were_brief:
        return unknown._replace(mib=max(mib, unknown.mib))
    return _after_surprises(Claim(mib, "similar_runs", peak_mib, past.runs), estimate.surprise_mib * (1 + margin))


def while_running(before: Claim, own: OwnPeak, estimate: Estimate, capacity_mib: int) -> Claim:
    """Return the claim of a running job. Its own settled peak replaces all but the surest evidence."""
    if before.surely_holds(own.mib) or not own.is_settled:
        return before
    mib = max(widened_mib(own.mib, capacity_mib), estimate.peak_mib or 0)
    if own.to_come_mib:
        return Claim(max(mib + own.to_come_mib, GROWING_FACTOR * own.mib), "growing", own.mib)
    return _after_surprises(Claim(mib, "own_peak", own.mib), own.mib + estimate.late_rise_mib)


def of_outside_process(peak_mib: int, capacity_mib: int) -> Claim:
    return Claim(widened_mib(peak_mib, capacity_mib), "outside_peak", peak_mib)


def widened_mib(peak_mib: float, capacity_mib: int, is_of_whole_run: bool = False) -> int:
    margin_mib = min(WIDE_MARGIN * peak_mib + WIDE_SHARE * capacity_mib, MOST_MARGIN * capacity_mib)
    return math.floor(peak_mib + max(margin_mib, 0.0 if is_of_whole_run else LATE_MARGIN * peak_mib))


def _after_surprises(claim: Claim, surprise_mib: float) -> Claim:
    return claim._replace(mib=surprise_mib, has_surprised=True) if surprise_mib > claim.mib else claim


def margin_for(settings: SharingSettings, run_s: float) -> float:
    return max(settings.long_margin, settings.margin) if run_s > settings.long_s else settings.margin


def _equal_runs_mib(request: Request, estimate: Estimate, capacity_mib: int) -> float:
    if request.declares_memory and estimate.framework in KEEP_TO_DECLARED_MEMORY:
        # A peak that is mostly preallocation says nothing of what it takes when it is held back.
        if estimate.held_back_peak_mib or (estimate.peak_share or 0) >= LOOKS_PREALLOCATED:
            return estimate.held_back_peak_mib or 0
        return estimate.peak_mib or 0
    return max(estimate.peak_mib or 0, (estimate.peak_share or 0) * capacity_mib)
