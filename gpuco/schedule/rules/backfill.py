"""Keeps jobs off what is reserved for another, unless they should end before that one can start."""

from __future__ import annotations

import operator

from gpuco.model.reason import because
from gpuco.model.units import memory_text
from gpuco.schedule.rules import sharing
from gpuco.schedule.rules.filters import CPU_SLACK, CPUS, RAM_MIB
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, Reservation, Snapshot
from gpuco.schedule.state.needs import Candidate, Needs
from gpuco.schedule.state.needs_index import Above, Figure

MEAN_RUN_S, LONGEST_RUN_S = map(operator.attrgetter, ("mean_run_s", "longest_run_s"))


def card_reserved(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    for held in snapshot.reservations_against(candidate.job) if snapshot.reservations else ():
        if view.uuid in held.gpus and (objection := _delays_on_card(snapshot, candidate.needs, view, held)):
            return objection
    return None


def host_reserved(snapshot: Snapshot, candidate: Candidate) -> Objection | None:
    for held in snapshot.reservations_against(candidate.job) if snapshot.reservations else ():
        if objection := _delays_on_host(snapshot, candidate.needs, held):
            return objection
    return None


def _delays_on_card(snapshot: Snapshot, needs: Needs, view: CardView, held: Reservation) -> Objection | None:
    reason = because("reserved", job=held.job.id, gpus=held.job.request.gpus)
    window_s = (held.ready_at - snapshot.now) * snapshot.node.speed_of(view.card)
    # A job that shares a card also delays the end of those that are on it.
    if window_s <= 0 or (view.job_ids and held.needs_sure_end):
        return Objection(reason, to_all=True)
    if _run_s(held)(needs) <= window_s * sharing.offer(snapshot, needs, view).speed:
        return None
    return Objection(reason, to_needs=Above({_run_s(held): window_s}))


def _delays_on_host(snapshot: Snapshot, needs: Needs, held: Reservation) -> Objection | None:
    is_short_of_ram = needs.ram_mib > held.spare_ram_mib
    figure, spare = (RAM_MIB, held.spare_ram_mib) if is_short_of_ram else (CPUS, held.spare_cpus + CPU_SLACK)
    delays = Above({figure: spare, _run_s(held): held.ready_at - snapshot.now})
    if not delays(needs):
        return None
    its = snapshot.line.needs_of(held.job)
    need = f"{memory_text(its.ram_mib)} of RAM" if is_short_of_ram else f"{its.cpus:.3g} CPUs"
    return Objection(because("host_reserved", job=held.job.id, need=need), to_needs=delays)


def _run_s(held: Reservation) -> Figure:
    return LONGEST_RUN_S if held.needs_sure_end else MEAN_RUN_S
