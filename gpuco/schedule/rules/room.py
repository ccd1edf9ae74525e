"""Decides whether a job's memory fits on a card beside that of other jobs, and of its user's idle outside processes."""

from __future__ import annotations

import functools

from gpuco.learn.footprint import STEADY_S
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, RunningJob, Snapshot, per_snapshot
from gpuco.schedule.state import claims
from gpuco.schedule.state.needs import Candidate
from gpuco.schedule.state.needs_index import Above, Figure


def fits_beside(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    room_mib = _room_mib(snapshot, view.uuid)
    if isinstance(room_mib, Reason):
        return Objection(room_mib, to_all=True)
    return _too_large(candidate, view, room_mib, _all_rest(snapshot, view))


def fits_beside_paused(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Check that both jobs' peaks fit, since a paused job keeps its memory and resumes if the agent dies."""
    info, paused = view.card.info, snapshot.tenants(view)[0]
    held_mib = likely_peak_mib(snapshot, paused, view)
    if view.busy or info.exclusive_process or not held_mib or paused.job.request.exclusive:
        return Objection(view.busy or because("card_full"), to_all=True)
    return _too_large(candidate, view, (info.capacity_mib or 0) - view.foreign_mib - held_mib)


def likely_peak_mib(snapshot: Snapshot, running: RunningJob, view: CardView) -> float:
    """Return the memory of a job that stands still: what is known for sure, or else its peak so far with a margin.

    That is 0 if none was seen.
    """
    claim = running.needs.claim(view.card.info.capacity_mib or 0)
    if claim.surely_holds(running.peak_mib):
        return claim.mib
    return running.peak_mib * (1 + snapshot.node.config.sharing.long_margin)


def why_not_joined(running: RunningJob, capacity_mib: int) -> str | None:
    """Return the reason code if nothing can be said to fit beside this job."""
    if code := running.needs.why_alone:
        return code
    claim = running.needs.claim(capacity_mib)
    if claim.basis == "unknown_size":
        return "memory_unknown"
    return "outgrown" if running.peak_mib > claim.mib else None


def why_it_fits(snapshot: Snapshot, candidate: Candidate, view: CardView) -> list[Reason]:
    """Give the evidence and the margin of everything on the card."""
    capacity_mib = view.card.info.capacity_mib or 0
    own = candidate.needs.claim(capacity_mib, _all_rest(snapshot, view))
    return [_allotted("this job", own, capacity_mib), *set_aside(snapshot, view)]


def set_aside(snapshot: Snapshot, view: CardView) -> list[Reason]:
    """Give the claim of each job and idle outside process on the card, with its evidence."""
    capacity_mib = view.card.info.capacity_mib or 0
    claimed = {f"job {each.job.known_as}": each.needs.claim(capacity_mib) for each in snapshot.tenants(view)}
    claimed |= {f"pid {each.pid}": claims.of_outside_process(each.peak_mib, capacity_mib) for each in view.outsiders}
    return [_allotted(who, claim, capacity_mib) for who, claim in claimed.items()]


def _allotted(who: str, claim: claims.Claim, capacity_mib: int) -> Reason:
    """Describe a claim. The part of its margin that is beyond the card has no effect, and is left out."""
    if claim.mib > capacity_mib:
        return because("allotted_all", who=who, why=claim._replace(mib=max(capacity_mib, claim.peak_mib)).evidence)
    return because("allotted", who=who, mib=claim.mib, why=claim.evidence)


@per_snapshot
def _room_mib(snapshot: Snapshot, uuid: str) -> float | Reason:
    """Return the memory that nothing on the card claims, or why the card takes no more."""
    view = snapshot.cards[uuid]
    info = view.card.info
    if view.busy:
        return view.busy
    if (info.exclusive_process and not view.card.has_mps_server) or info.capacity_mib is None:
        return because("card_full")
    if not view.is_traced:
        return because("untraced")
    free_mib = float(info.capacity_mib - view.foreign_mib)
    for outsider in view.outsiders:
        if outsider.idle_s < STEADY_S:
            return because("outside_lately", pid=outsider.pid)
        free_mib -= claims.of_outside_process(outsider.peak_mib, info.capacity_mib).mib - outsider.used_mib
    for tenant in snapshot.tenants(view):
        if tenant.state.paused_for is not None or tenant.state.is_ending or not tenant.state.is_launched:
            return because("making_way", job=tenant.job.id)
        if code := why_not_joined(tenant, info.capacity_mib):
            return because(code, job=tenant.job.id)
        free_mib -= tenant.needs.claim(info.capacity_mib).mib
    return free_mib


def _all_rest(snapshot: Snapshot, view: CardView) -> bool:
    return all(each.rests for each in snapshot.tenants(view))


def _too_large(candidate: Candidate, view: CardView, room_mib: float, is_idle: bool = False) -> Objection | None:
    (job, needs), capacity_mib = candidate, view.card.info.capacity_mib or 0
    if (claim_mib := _claim_on(capacity_mib, is_idle))(needs) <= room_mib:
        return None
    if needs.why_alone:
        reason = because(needs.why_alone, job=job.id)
    else:
        claim = needs.claim(capacity_mib, is_idle)
        facts = {"need_mib": claim.mib, "why": claim.evidence, "free_mib": max(0, room_mib)}
        reason = because("no_room_beside", others=view.others, **facts)
    return Objection(reason, to_all=room_mib < 0, to_needs=Above({claim_mib: room_mib}))


@functools.cache
def _claim_on(capacity_mib: int, is_idle: bool) -> Figure:
    return lambda needs: needs.claim_mib(capacity_mib, is_idle)
