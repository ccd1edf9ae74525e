"""The order of a graph's steps."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuco.model.plain import SchemaError, suggest

LONGEST_HINT = 300


@dataclass(frozen=True)
class Task:
    """A step, as far as planning cares."""

    needs: tuple[str, ...]
    work_s: float
    transfer_s: float = 0.0  # to read its output from another node
    pressure: float = 0.0


Graph = Mapping[str, Task]


def in_order(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Each after all that it needs, and otherwise as they were given."""
    for name, needed in ((name, needed) for name, its in needs.items() for needed in its if needed not in needs):
        hint = suggest(needed, needs)
        raise SchemaError("", f"The step {name} needs {needed!r}, and there is no such step. {hint[:LONGEST_HINT]}")
    try:
        depths: dict[str, int] = {}
        for name in graphlib.TopologicalSorter(needs).static_order():
            depths[name] = 1 + max((depths[needed] for needed in needs[name]), default=0)
    except graphlib.CycleError as error:
        cycle = " needs ".join(reversed(error.args[1]))
        raise SchemaError("", f"The steps form a cycle: {cycle}. Drop one of these needs.") from None
    return sorted(needs, key=depths.__getitem__)


def paths_ahead_s(graph: Graph) -> dict[str, float]:
    """From each step's start to the end of the graph, by the longest way. The critical path comes first."""
    ahead_s, after_s = {}, dict.fromkeys(graph, 0.0)
    for name in reversed(order := in_order({name: task.needs for name, task in graph.items()})):
        ahead_s[name] = graph[name].work_s + after_s[name]
        for needed in graph[name].needs:
            after_s[needed] = max(after_s[needed], ahead_s[name])
    return {name: ahead_s[name] for name in sorted(order, key=lambda name: -ahead_s[name])}
