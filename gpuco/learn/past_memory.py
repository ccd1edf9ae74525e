"""What a kind's earlier runs say about the memory of its next, when none of them was quite the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from gpuco.model.profile import Run

RUNS_CONSULTED = 3
SURPRISES_WITHIN = 10  # runs; one from before them is forgiven
NOTICEABLE_SHARE = 0.02  # of the card


class PastMemory(NamedTuple):
    peak_mib: int | None = None  # None: no run says anything
    runs: int = 0
    has_new_size: bool = False  # an argument that may set its size has a value that none of those runs had
    ran_out: bool = False  # the latest of them


def recall(similar: Sequence[Run], has_new_size: bool = False) -> PastMemory:
    """Sum up the most similar runs, which are oldest first."""
    latest = similar[-RUNS_CONSULTED:]
    if not latest:
        return PastMemory()
    return PastMemory(max(map(seen_mib, latest)), len(latest), has_new_size, latest[-1].out_of_memory)


def shows_memory(run: Run) -> bool:
    return (run.seen_mib is not None or run.peak_mib is not None or run.out_of_memory) and not run.was_held_back


def seen_mib(run: Run) -> int:
    return run.seen_mib or run.peak_mib or 0


def rise_between_runs(runs: Sequence[Run]) -> float:
    """Return the largest factor by which a recent run took more than the last one with the same arguments."""
    by_arguments: dict[str, list[Run]] = {}
    recent = set(map(id, runs[-SURPRISES_WITHIN:]))
    for run in filter(shows_memory, runs):
        by_arguments.setdefault(str((run.arguments, run.gpus, run.capacity_mib)), []).append(run)
    pairs = (pair for alike in by_arguments.values() for pair in itertools.pairwise(alike))
    return max((_rise(seen_mib(before), run) for before, run in pairs if id(run) in recent), default=1.0)


def rise_within_runs(runs: Sequence[Run]) -> float:
    """Return the largest factor by which a recent run grew after its peak had seemed settled."""
    rises = (_rise(run.settled_mib, run) for run in runs[-SURPRISES_WITHIN:] if run.settled_mib is not None)
    return max(rises, default=1.0)


def _rise(from_mib: int, run: Run) -> float:
    """A job that takes next to nothing may double that, and surprise nobody."""
    return max(1.0, seen_mib(run) / max(1.0, from_mib + NOTICEABLE_SHARE * (run.capacity_mib or 0)))
