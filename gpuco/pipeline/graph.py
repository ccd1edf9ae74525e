"""Sorts a pipeline's steps by their dependencies."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuco.model.plain import SchemaError, suggest

MAX_HINT_LENGTH = 300


@dataclass(frozen=True)
class Task:
    """The facts about a step that planning needs."""

    needs: tuple[str, ...]
    work_s: float
    transfer_s: float = 0.0  # to read its output from another node
    pressure: float = 0.0


Graph = Mapping[str, Task]


def topological_order(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Sort the steps topologically. Steps at the same depth keep the order in which they were given."""
    for name, dependencies in needs.items():
        if unknown := [needed for needed in dependencies if needed not in needs]:
            hint = suggest(unknown[0], needs)[:MAX_HINT_LENGTH]
            raise SchemaError("", f"The step {name} needs {unknown[0]!r}, and there is no such step. {hint}")
    try:
        depths: dict[str, int] = {}
        for name in graphlib.TopologicalSorter(needs).static_order():
            depths[name] = 1 + max((depths[needed] for needed in needs[name]), default=0)
    except graphlib.CycleError as error:
        cycle = " needs ".join(reversed(error.args[1]))
        raise SchemaError("", f"The steps form a cycle: {cycle}. Remove one of these dependencies.") from None
    return sorted(needs, key=depths.__getitem__)


def critical_path_s(graph: Graph) -> dict[str, float]:
    """Return the longest path from each step's start to the end of the graph. The critical path comes first."""
    ahead_s, after_s = {}, dict.fromkeys(graph, 0.0)
    for name in reversed(order := topological_order({name: task.needs for name, task in graph.items()})):
        ahead_s[name] = graph[name].work_s + after_s[name]
        for needed in graph[name].needs:
            after_s[needed] = max(after_s[needed], ahead_s[name])
    return {name: ahead_s[name] for name in sorted(order, key=lambda name: -ahead_s[name])}
