"""Follows chains of --after: to the held sweep at their start, or round a circle."""

from __future__ import annotations

from collections import defaultdict

from gpuco.queue.store import Store


def blocked_by_held_sweeps(store: Store) -> dict[int, int]:
    """Map each batch that waits, directly or not, for a sweep that was held for failing, to one of the held jobs."""
    if not store.jobs.any_where("mark = 'tripped'"):
        return {}
    dependants, blocked = _graph(store)
    unvisited = list(blocked)
    while unvisited:
        batch_id = unvisited.pop()
        for dependant in dependants[batch_id] - blocked.keys():
            blocked[dependant] = blocked[batch_id]
            unvisited.append(dependant)
    return blocked


def waits_for_itself(store: Store, batch_id: int) -> bool:
    dependants, _ = _graph(store)
    reached, unvisited = set[int](), [batch_id]
    while unvisited:
        new = dependants[unvisited.pop()] - reached
        reached |= new
        unvisited += new
    return batch_id in reached


def _graph(store: Store) -> tuple[defaultdict[int, set[int]], dict[int, int]]:
    """Return the batches that wait for each batch, and a held job for each that waits directly for a held sweep."""
    dependants, blocked = defaultdict[int, set[int]](set), {}
    for dependency in store.dependencies.unmet():
        for batch_id, held_id in store.dependencies.waiting_batches(dependency):
            dependants[batch_id].add(dependency.batch_id)
            if held_id:
                blocked[dependency.batch_id] = held_id
    return dependants, blocked
