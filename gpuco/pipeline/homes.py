"""Gives each step a home node, so that steps which pass much data stay together, where a rehearsal says it helps."""

from __future__ import annotations

from collections.abc import Mapping

from gpuco.pipeline.graph import Graph
from gpuco.pipeline.rehearsal import Rehearsal, Tie

FAMILY_SHARES = (0.1, 0.35, 1.0, 2.0)  # the most work in one family, as a share of a mean node's
FIRMNESSES = (4.0, 0.5, 32.0)  # the cost of leaving home, as a multiple of the transfers that it could cause
LEAST_GAIN = 0.01

Links = dict[str, list[tuple[str, float]]]  # each step's neighbours either way, with the time to pass the data


def best_ties(graph: Graph, cards: Mapping[str, int]) -> dict[str, Tie]:
    """The size of the families is chosen first, and then how firmly steps are held."""
    if len(cards) < 2 or not any(task.transfer_s for task in graph.values()):
        return {}
    rehearsal, links = Rehearsal(graph, cards), _links(graph)

    def rehearse(homes: dict[str, str], firmness: float) -> tuple[float, dict[str, Tie], dict[str, str]]:
        ties = {
            name: Tie(home, firmness * sum(transfer_s for other, transfer_s in links[name] if homes[other] == home))
            for name, home in homes.items()
        }
        return rehearsal.makespan_s(ties), ties, homes

    plans = (_spread(collapse(graph, share / len(cards)), graph, links, cards) for share in FAMILY_SHARES)
    best = min((rehearse(homes, FIRMNESSES[0]) for homes in plans), key=lambda trial: trial[0])
    best_s, ties, _ = min([best, *(rehearse(best[2], each) for each in FIRMNESSES[1:])], key=lambda trial: trial[0])
    return ties if best_s < rehearsal.makespan_s() * (1 - LEAST_GAIN) else {}


def collapse(graph: Graph, most_share_of_work: float) -> list[list[str]]:
    """Joins steps into families, along the heaviest edges first."""
    most_s = most_share_of_work * sum(task.work_s for task in graph.values())
    family_of = {name: [name] for name in graph}
    work_s = {name: task.work_s for name, task in graph.items()}  # of each family, by its first member
    edges = [(needed, name) for name, task in graph.items() for needed in task.needs if graph[needed].transfer_s]
    for needed, name in sorted(edges, key=lambda edge: -graph[edge[0]].transfer_s):
        small, large = sorted((family_of[needed], family_of[name]), key=len)
        if small is not large and work_s[small[0]] + work_s[large[0]] <= most_s:
            work_s[large[0]] += work_s[small[0]]
            large += small
            family_of |= dict.fromkeys(small, large)
    return [family for name, family in family_of.items() if family[0] == name]


def _spread(families: list[list[str]], graph: Graph, links: Links, cards: Mapping[str, int]) -> dict[str, str]:
    """Largest first, each where it would be done soonest, counting what it would exchange with other nodes."""
    loads_s, homes = dict.fromkeys(cards, 0.0), dict[str, str]()
    for work_s, family in sorted(((sum(graph[name].work_s for name in f), f) for f in families), reverse=True):
        placed = [(homes[other], s) for name in family for other, s in links[name] if other in homes]
        after_s = {node: loads_s[node] + work_s + sum(s for home, s in placed if home != node) for node in cards}
        home = min(cards, key=lambda node: after_s[node] / cards[node])
        loads_s[home] = after_s[home]
        homes |= dict.fromkeys(family, home)
    return homes


def _links(graph: Graph) -> Links:
    links: Links = {name: [] for name in graph}
    for name, needed in ((name, needed) for name, task in graph.items() for needed in task.needs):
        links[name].append((needed, graph[needed].transfer_s))
        links[needed].append((name, graph[needed].transfer_s))
    return links
