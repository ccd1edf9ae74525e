"""Quantities as people read them."""

from __future__ import annotations


def duration_text(seconds: float) -> str:
    seconds = max(0.0, seconds)
    if seconds < 9.95:
        return f"{round(seconds, 1):g} s"
    if seconds < 179.5:
        return f"{seconds:.0f} s"
    if seconds < 599.5:
        minutes, rest_s = divmod(round(seconds), 60)
        return f"{minutes} min {rest_s} s" if rest_s else f"{minutes} min"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours == 0:
        return f"{minutes} min"
    if hours < 48:
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    return f"{hours // 24} d {hours % 24} h"


def memory_text(mib: float) -> str:
    return f"{mib:.0f} MiB" if mib < 1024 else f"{round(mib / 1024, 1):g} GiB"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun.endswith('s') else 's'}"
