"""Presumes where a job ends whose output does not say so: at a number from its settings, or with its only bar."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.supervisor.counters import Counter
    from gpuco.supervisor.hints import LikelyTotals
    from gpuco.supervisor.named_counts import NamedCounts

_ROUND_CAP = re.compile(r"10{6,}|9{5,}")  # such a total often stands for "until it is stopped"


def with_presumed_total(
    found: dict[str, Any] | None, only_bar: Counter | None, named: NamedCounts, hints: Callable[[], LikelyTotals]
) -> dict[str, Any] | None:
    """Return the progress that was found, or a better one. `only_bar` is in no epoch, and has not started again."""
    if found and found["total"] and found["scope"] == "job":
        return found | {"is_presumed": True} if _ROUND_CAP.fullmatch(f"{found['total']:.0f}") else found
    counts = named.counts()
    if not (found or counts):
        return None
    settings = _settings(named, hints())
    for unit, done in counts.items():
        if unit != "epochs" and (total := _only(settings.get(unit, []), at_least=done)):
            return _presumed(done, total)
    if not found:
        return None
    epochs = settings.get("epochs", [])
    if not found["total"]:
        total = _only(epochs, at_least=int(found["done"]))
        likely = sorted({*epochs, *hints().get("epochs", [])})
        return _presumed(min(found["done"], total), total) if total else found | {"likely_totals": likely}
    if only_bar and only_bar.total > 1 and not only_bar.is_validation:
        if any(only_bar.total in totals for totals in settings.values()):
            return _presumed(found["done"], found["total"])
        if only_bar.is_unnamed and _may_span(only_bar.total, epochs or hints().get("epochs", [])):
            return found | {"is_presumed": True}  # its scope stays a part, since it may yet start again
    return found


def _settings(named: NamedCounts, hints: LikelyTotals) -> dict[str, list[int]]:
    """Return the settings by their unit. The command's take the place of printed ones, which may be a library's."""
    given = {key.removeprefix("command "): totals for key, totals in hints.items() if key.startswith("command ")}
    return named.settings() | given


def _may_span(steps: float, epochs: list[int]) -> bool:
    """Whether a bar may cover all the epochs. Its steps are then a multiple of them; a multiple of 2 says little."""
    return all(number != 2 and steps % number == 0 for number in epochs if number)


def _only(totals: list[int], at_least: int) -> int | None:
    """Return the total that the count has not passed, unless there are several."""
    possible = {total for total in totals if total >= at_least}
    return possible.pop() if len(possible) == 1 else None


def _presumed(done: float, total: float) -> dict[str, Any]:
    return {"done": done, "total": total, "scope": "job", "is_presumed": True}
