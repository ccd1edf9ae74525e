"""Draws a graph as rows of text, as `git log --graph` draws one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

MAX_LANES = 16


def draw(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a row for each step. Steps must come after those that they need. A very wide graph gets only dots."""
    awaited = Counter(needed for its in needs.values() for needed in its)
    lanes: list[str | None] = []
    rows = []
    for name, its in needs.items():
        awaited.subtract(its)
        sources = [lanes.index(needed) for needed in its]
        ending = [at for at in sources if not awaited[lanes[at] or ""]]
        own = min(ending) if ending else lanes.index(None) if None in lanes else len(lanes)
        lanes += [None] * (own == len(lanes))
        if len(lanes) > MAX_LANES:
            return ["●"] * len(needs)
        left, right = min([own, *sources]), max([own, *sources])
        cells = (
            "●" if at == own else _crossing(at, lane, at in sources, at in ending, left, right)
            for at, lane in enumerate(lanes)
        )
        rows.append("".join(cell + ("─" if left <= at < right else " ") for at, cell in enumerate(cells)).rstrip())
        lanes = [None if at in ending else lane for at, lane in enumerate(lanes)]
        lanes[own] = name if awaited[name] else None
    return rows


def _crossing(at: int, lane: str | None, is_source: bool, ends: bool, left: int, right: int) -> str:
    if is_source:
        return ("└┴┘" if ends else "├┼┤")[(at > left) + (at == right)]
    return "│" if lane else "─" if left < at < right else " "
