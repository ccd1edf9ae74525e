"""The warnings that gpuco gave, against the runs' labels, which a model made. Runs that are `unclear` do not count."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from benchmarks.experiments.played import Played
from benchmarks.harness import Result


def _label(each: Played, name: str) -> dict[str, Any] | None:
    return next((label for label in each.run["labels"] if label["label"] == name), None)


def _times_s(each: Played, code: str) -> list[float]:
    return [warning["t_s"] for warning in each.story["warnings"] if warning["code"] == code]


def _delay_s(each: Played, hang: dict[str, Any]) -> float | None:
    during = (t_s for t_s in _times_s(each, "stalled") if hang["from_s"] <= t_s <= hang["to_s"])
    return next((t_s - hang["from_s"] for t_s in during), None)


def results(played: list[Played]) -> Iterator[Result]:
    clear = [each for each in played if not _label(each, "unclear")]
    yield from _stalls(clear)
    yield from _bad_losses(clear)
    starved = [each for each in clear if _label(each, "starved")]
    others = [
        each for each in clear if not (_label(each, "starved") or _label(each, "hung")) and each.run["run_s"] > 300
    ]
    found, also = (sum(bool(_times_s(each, "starved")) for each in runs) for runs in (starved, others))
    print(
        f"starved: {found} of {len(starved)} so labelled, and at some time {also} of {len(others)} others of over 5 min"
    )


def _stalls(played: list[Played]) -> Iterator[Result]:
    hangs = [(each, hang) for each in played if (hang := _label(each, "hung"))]
    delays_s = sorted(delay_s for each, hang in hangs if (delay_s := _delay_s(each, hang)) is not None)
    detail = f"of {len(hangs)}; the median after {delays_s[len(delays_s) // 2] / 60:.1f} min" if delays_s else "none"
    yield Result("hung runs found", len(delays_s), 10, detail, is_floor=True)
    spinning_s = [_delay_s(each, hang) or float("inf") for each, hang in hangs if hang["kind"] == "spinning"]
    yield Result(
        "minutes to find a spinning hang", max(spinning_s, default=0) / 60, 10, f"the slowest of {len(spinning_s)}"
    )
    healthy = [each for each in played if not _label(each, "hung")]
    false = [each.run["id"] for each in healthy if _times_s(each, "stalled")]
    yield Result("runs wrongly called stalled", len(false), 10, f"of {len(healthy):,}: {', '.join(false) or 'none'}")


def _bad_losses(played: list[Played]) -> Iterator[Result]:
    printed = [each for each in played if (label := _label(each, "nan")) and label["printed"]]
    missed = [each.run["id"] for each in printed if not _times_s(each, "not_finite")]
    yield Result("printed NaN losses missed", len(missed), 0, f"of {len(printed)}: {', '.join(missed) or 'none'}")
    healthy = [each for each in played if not _label(each, "nan")]
    false = [each.run["id"] for each in healthy if _times_s(each, "not_finite")]
    yield Result("runs wrongly called not finite", len(false), 0, f"of {len(healthy):,}: {', '.join(false) or 'none'}")
