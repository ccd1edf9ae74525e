"""Collapses a graph's heavy edges into families of steps that stay on one node, where a rehearsal says it helps."""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.pipeline.graph import Graph
from gpuco.pipeline.rehearsal import Rehearsal, Tie

# An edge is heavy from this share of a mean step's time; a family has at most this share of one node's work.
TRIALS = ((1.0, 0.25), (0.25, 0.25), (1.0, 1.0), (0.25, 1.0))
LEAST_GAIN = 0.01


def best_ties(graph: Graph, cards: Sequence[int]) -> dict[str, Tie]:
    if len(cards) < 2 or not any(task.transfer_s for task in graph.values()):
        return {}
    rehearsal, best = Rehearsal(graph, cards), dict[str, Tie]()
    best_s, tried = rehearsal.makespan_s(), [best]
    for heavy_share, family_share in TRIALS:
        if (ties := collapse(graph, heavy_share, family_share / len(cards))) not in tried:
            tried.append(ties)
            if (makespan_s := rehearsal.makespan_s(ties)) < best_s * (1 - LEAST_GAIN):
                best, best_s = ties, makespan_s
    return best


def collapse(graph: Graph, heavy_share: float, most_share_of_work: float) -> dict[str, Tie]:
    """Heaviest first. A step is pulled by what its dependants in the family would have to fetch."""
    total_s = sum(task.work_s for task in graph.values())
    family_of = {name: [name] for name in graph}
    work_s = {name: task.work_s for name, task in graph.items()}  # of each family, by its first member
    edges = [(needed, name) for name, task in graph.items() for needed in task.needs]
    edges = [edge for edge in edges if graph[edge[0]].transfer_s >= heavy_share * total_s / len(graph)]
    for needed, name in sorted(edges, key=lambda edge: -graph[edge[0]].transfer_s):
        small, large = sorted((family_of[needed], family_of[name]), key=len)
        if small is not large and work_s[small[0]] + work_s[large[0]] <= most_share_of_work * total_s:
            work_s[large[0]] += work_s[small[0]]
            large += small
            family_of |= dict.fromkeys(small, large)
    numbers = {name: number for number, name in enumerate(graph)}
    pulls_s = {name: 0.0 for name in graph if len(family_of[name]) > 1}
    for needed, name in edges:
        if family_of[needed] is family_of[name]:
            pulls_s[needed] += graph[needed].transfer_s
    return {name: Tie(numbers[family_of[name][0]], pull_s) for name, pull_s in pulls_s.items()}
