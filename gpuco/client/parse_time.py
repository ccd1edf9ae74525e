"""Parses the times that --at takes."""

from __future__ import annotations

import datetime
import re
import time
from argparse import ArgumentTypeError

from gpuco.client.values import seconds

PAST_TOLERANCE_S = 60.0  # a time this recent was probably in the future when the user chose it
MAX_AHEAD_S = 3653 * 86_400.0


def seconds_until(text: str, now: float | None = None) -> float:
    """Return the seconds until `22:30`, `7am`, `tomorrow 9:00`, `2031-03-01 14:00`, `+2h`, or epoch seconds."""
    words, now = text.strip().lower(), time.time() if now is None else now
    try:
        if re.fullmatch(r"\d{10}(\.\d*)?", words):
            at = float(words)
        elif re.match(r"\d{4}-\d\d-\d\d", words):
            at = datetime.datetime.fromisoformat(words.upper().replace("Z", "+00:00")).timestamp()
        elif clock := re.fullmatch(r"(today|tomorrow)? *(\d\d?)(?::(\d\d)(?::(\d\d))?|(?= *[ap]m)) *([ap]m)?", words):
            at = _next_at(now, *clock.groups())
        else:
            at = now + seconds(re.sub(r"^(now)? *(\+|in )?", "", words) or "0")
    except (ValueError, OverflowError, ArgumentTypeError):
        examples = "22:30, 'tomorrow 9:00', 2031-03-01T14:00 or +2h"
        raise ArgumentTypeError(f"{text!r} is not a time such as {examples}") from None
    if at < now - PAST_TOLERANCE_S:
        raise ArgumentTypeError(f"{text!r} is in the past. Give a future time, or `now`")
    if at > now + MAX_AHEAD_S:
        raise ArgumentTypeError(f"{text!r} is more than ten years ahead. Check it")
    return max(0.0, at - now)


def _next_at(
    now: float, day: str | None, hour: str, minute: str | None, second: str | None, am_pm: str | None
) -> float:
    if am_pm and not 1 <= int(hour) <= 12:
        raise ValueError(hour)
    hours = int(hour) % 12 + (12 if am_pm == "pm" else 0) if am_pm else int(hour)
    at = datetime.datetime.fromtimestamp(now).replace(
        hour=hours, minute=int(minute or 0), second=int(second or 0), microsecond=0
    )
    is_tomorrow = day == "tomorrow" or (day is None and at.timestamp() < now - PAST_TOLERANCE_S)
    return (at + datetime.timedelta(days=1 if is_tomorrow else 0)).timestamp()
