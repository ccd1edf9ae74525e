"""The distances between cards, and how neighbouring cards heat each other."""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.model import gpu
from gpuco.schedule.snapshot import CardView, Snapshot, per_snapshot
from gpuco.schedule.state.gpu import Card

HOT_NEIGHBOUR_C = 5.0  # the headroom that a hot card in the next slot is taken to cost
EQUAL_WITHIN_C = 3.0


def distance(one: Card, other: Card) -> int:
    if one.info.mig_parent and one.info.mig_parent == other.info.mig_parent:
        return gpu.SAME_BOARD
    if other.info.uuid in one.info.distances:
        return one.info.distances[other.info.uuid]
    same_node = one.info.numa_node is not None and one.info.numa_node == other.info.numa_node
    return gpu.NUMA_NODE if same_node else gpu.WHOLE_SYSTEM


def groups(snapshot: Snapshot, usable: Sequence[CardView], count: int) -> list[tuple[CardView, ...]]:
    """Return the sets of cards to choose among: each card with its nearest others, the cooler first on a tie."""
    rules = snapshot.node.policy.place
    if count == 1:
        return [(view,) for view in usable]
    if count in (0, len(usable)) or not (rules.by_topology or rules.by_heat):
        return [tuple(usable[:count])]
    coolness = {view.uuid: headroom_c(snapshot, view.card) // EQUAL_WITHIN_C for view in usable}
    found = []
    for seed in usable:
        others = [view for view in usable if view is not seed]
        others.sort(key=lambda view: (distance(seed.card, view.card), -coolness[view.uuid]))
        found.append((seed, *others[: count - 1]))
    return found


def headroom_c(snapshot: Snapshot, card: Card, forecast_c: float | None = None) -> float:
    """Return the card's headroom, or a forecast of it, minus a penalty for hot neighbours."""
    own_c = (card.headroom_c or 0.0) if forecast_c is None else forecast_c
    return own_c - HOT_NEIGHBOUR_C * hot_neighbours(snapshot, card)


def hot_neighbours(snapshot: Snapshot, card: Card) -> int:
    return len(_hot_indices(snapshot) & {card.info.index - 1, card.info.index + 1})


@per_snapshot
def _hot_indices(snapshot: Snapshot) -> frozenset[int]:
    """Return the indices of hot cards. An unmeasured job counts as hot, since avoiding it costs nothing."""
    return frozenset(
        view.card.info.index
        for view in snapshot.cards.values()
        if (view.has_current_heat and view.card.heat.throttled)
        or any(view.card.is_heated_by(tenant.needs.estimate) is not False for tenant in snapshot.tenants(view))
    )
