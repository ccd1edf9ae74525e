"""Reads what a job states outright: the lines of `gpuco.report` and `gpuco.progress`, and those of a user's pattern.

- `gpuco.progress(done, total, loss)` prints a line such as `gpuco-progress 30/100 loss=0.5`. The loss is optional.
- `gpuco.report(val_acc=0.91)` prints `gpuco-metrics {"val_acc": 0.91}`.
- A program in any language can print those lines itself. Each one counts, and nothing else that the job prints replaces
  its value.
- The pattern of `--progress` has two groups, for done and total, or one for a percentage. Or name its groups `done`,
  `total` and `loss`.
"""

from __future__ import annotations

import json
import math
import re

from gpuco.common.limits import MAX_METRICS
from gpuco.supervisor.progress import parse_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MARKER = b"gpuco-"
MAX_STATED_BYTES = 64 << 10  # of one such line

_REPORT = "gpuco-metrics "
_NUMBER = r"\d+(?:\.\d*)?(?:e[-+]?\d+)?"
_PROGRESS = re.compile(
    rf"gpuco-progress (?P<done>{_NUMBER})(?:/(?P<total>{_NUMBER}))?(?: loss=(?P<loss>-?(?:{_NUMBER}|nan|inf)))?"
)
_DECODER = json.JSONDecoder()


def is_stated(piece: bytes) -> bool:
    return MARKER in piece and (b"gpuco-metrics " in piece or b"gpuco-progress " in piece)


def reported_in(line: str) -> list[tuple[str, float]]:
    """Return the metrics of each `gpuco.report` on the line. A bar or another rank may have printed around them."""
    found: list[tuple[str, float]] = []
    for text in line.split(_REPORT)[1:]:
        try:
            values = _DECODER.raw_decode(text)[0]
            found += [(name, float(value)) for name, value in values.items() if type(value) in (int, float)]
        except (ValueError, AttributeError, RecursionError, OverflowError):
            continue
    return found


def most_distinct(names: list[str]) -> list[str]:
    """Return as many as a job may have. Those go first that are many of one family, such as one for each class."""
    counts: dict[str, int] = {}
    ranks = {}
    for name in names:
        family = re.split(r"\d|[_/.][^_/.]*$", name)[0]
        ranks[name] = counts[family] = counts.get(family, 0) + 1
    kept = set(sorted(names, key=ranks.__getitem__)[:MAX_METRICS])
    return [name for name in names if name in kept]


def progress_in(line: str) -> tuple[dict[str, Any], float | None] | None:
    """Return the count of the last `gpuco.progress` on the line, and its loss."""
    match = _PROGRESS.match(line, max(0, line.rfind("gpuco-progress ")))
    if not match or (done := parse_number(match["done"])) is None:
        return None
    total = parse_number(match["total"]) or None
    loss = float(match["loss"]) if match["loss"] else None
    return {"done": min(done, total or done), "total": total}, loss  # a count of tokens may pass its total


def progress_by(match: re.Match[str]) -> tuple[dict[str, Any], float | None] | None:
    """Return the count that a user's pattern has found, and its loss.

    Done and total are named groups, or the first two groups, or a single group is a percentage.
    """
    has_names = "done" in match.re.groupindex
    groups = match.groupdict() if has_names else {"done": match[1], "total": match[2] if match.re.groups > 1 else "100"}
    found = {name: parse_number(text) for name, text in groups.items()}
    done, total = found.get("done"), found.get("total") or None
    return None if done is None or done > (total or math.inf) else ({"done": done, "total": total}, found.get("loss"))
