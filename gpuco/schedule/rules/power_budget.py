"""Keeps a job off a card if the node's power budget could then no longer be held."""

from __future__ import annotations

import bisect

from gpuco.learn.kinds import Estimate
from gpuco.protocol.reasons import because
from gpuco.schedule import availability
from gpuco.schedule.power import floors
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import CardView, Snapshot, per_snapshot
from gpuco.schedule.state.needs import Candidate, JobEstimate


def within_budget(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    if not _is_tight(snapshot):
        return None
    node, card = snapshot.node, view.card
    budget_w, floors_w = node.config.power.budget_w or 0.0, _floors_w(snapshot).copy()
    # Or jobs on other cards would take the watts that a job needs for the cards reserved for it.
    for held in snapshot.reservations_against(candidate.job):
        for uuid in held.gpus if view.uuid not in held.gpus else ():
            estimate = snapshot.line.needs_of(held.job).estimate
            floors_w[uuid] = max(floors_w[uuid], floors.floor_w(node, snapshot.cards[uuid].card, [estimate]))
    left_w = budget_w - floors.total_w((snapshot.cards[uuid].card, watts) for uuid, watts in floors_w.items())

    def added_w(other: CardView, needs: JobEstimate) -> float:
        with_job_w = floors.floor_w(node, other.card, [*_estimates(snapshot, other), needs.estimate])
        board = other.card.info.mig_parent
        on_board = (each for each in snapshot.cards.values() if board and each.card.info.mig_parent == board)
        return max(0.0, with_job_w - max(floors_w[each.uuid] for each in (other, *on_board)))

    def need_w(needs: JobEstimate) -> float:
        """Count its other cards at the dearest up to this one, so that any cards that pass fit together."""
        own_w, request = added_w(view, needs), needs.request
        others_w = sorted(
            added_w(other, needs)
            for other in (snapshot.cards.values() if request.gpus > 1 else ())
            if other is not view
            and not (other.job_ids or other.unavailable or availability.wrong_card_reason(other.card, request))
        )
        last = max(request.gpus - 1, bisect.bisect_right(others_w, own_w))
        return own_w + sum(others_w[last - request.gpus + 1 : last])

    def exceeds(needs: JobEstimate) -> bool:
        return need_w(needs) > max(0.0, left_w)

    if not exceeds(candidate.needs):
        return None
    reason = because(
        "over_budget" if card.power.is_confirmed and not card.power.refusal else "over_budget_unlimited",
        need_w=need_w(candidate.needs),
        left_w=max(0.0, left_w),
        budget_w=budget_w,
    )
    return Objection(reason, to_needs=exceeds)


@per_snapshot
def _is_tight(snapshot: Snapshot) -> bool:
    return floors.is_tight(snapshot.node, (view.card for view in snapshot.cards.values()))


@per_snapshot
def _floors_w(snapshot: Snapshot) -> dict[str, float]:
    return {
        uuid: floors.floor_w(snapshot.node, view.card, _estimates(snapshot, view))
        for uuid, view in snapshot.cards.items()
    }


def _estimates(snapshot: Snapshot, view: CardView) -> list[Estimate]:
    return [tenant.needs.estimate for tenant in snapshot.tenants(view)]
