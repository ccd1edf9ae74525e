"""Parses times: those ahead, as for --at, and the edges of past periods."""

from __future__ import annotations

import datetime
import re
import time
from argparse import ArgumentTypeError

from gpuco.client.values import is_bare_number, seconds

PAST_TOLERANCE_S = 60.0  # a time this recent was probably in the future when the user chose it
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
DAY = f"today|tomorrow|(?:{'|'.join(WEEKDAYS)})[a-z]*"
CLOCK = r"(\d\d?)(?::(\d\d)(?::(\d\d))?|(?= *[ap]m)) *([ap]m)?"
MAX_AHEAD_S = 3653 * 86_400.0


def seconds_until(text: str, now: float | None = None) -> float:
    """Return the seconds until `22:30`, `tomorrow 7am`, `fri 18:00`, `2031-03-01 14:00`, `+2h`, or epoch seconds."""
    words, now = text.strip().lower(), time.time() if now is None else now
    words = "tomorrow 0:00" if words == "tomorrow" else words  # its start, as for a date
    if re.fullmatch(DAY, words) and (words in WEEKDAYS or words.endswith("day")):
        raise ArgumentTypeError(f"{text!r} needs a time of day. Write one after the day, as in '{words} 18:00'")
    is_epoch, delay = re.fullmatch(r"\d{10}(\.\d*)?", words), re.sub(r"^(now)? *(\+|in )?", "", words)
    if is_bare_number(delay) and not is_epoch:
        _refuse_bare_number(text, delay, may_be_time_of_day=delay == words)
    try:
        if is_epoch:
            at = float(words)
        elif dated := re.fullmatch(rf"(?:({'|'.join(WEEKDAYS)})[a-z]* +)?(\d{{4}}-\d\d-\d\d.*)", words):
            at = (date := _dated(dated[2])).timestamp()
            if dated[1] not in (None, WEEKDAYS[date.weekday()]):
                raise ValueError(text)
        elif clock := re.fullmatch(rf"({DAY})? *{CLOCK}", words):
            at = _next_at(now, *clock.groups())
        else:
            at = now + seconds(delay or "0")
    except (ValueError, OverflowError, ArgumentTypeError):
        examples = "22:30, 'tomorrow 9:00', 2031-03-01T14:00 or +2h"
        raise ArgumentTypeError(f"{text!r} is not a time such as {examples}") from None
    if at < now - PAST_TOLERANCE_S:
        raise ArgumentTypeError(f"{text!r} is in the past. Give a future time, or `now`")
    if at > now + MAX_AHEAD_S:
        raise ArgumentTypeError(f"{text!r} is more than ten years ahead. Check it")
    return max(0.0, at - now)


def _refuse_bare_number(text: str, number: str, may_be_time_of_day: bool) -> None:
    """Let only +0 pass."""
    clock = re.fullmatch(r"([01]?\d|2[0-3])(?:\.?([0-5]\d))?", number) if may_be_time_of_day else None
    if clock or float(number):
        time_of_day = f"{clock[1]}:{clock[2] or '00'} for a time of day, or " if clock else ""
        delays = f"+{number}s, +{number}m, +{number}h or +{number}d"
        raise ArgumentTypeError(f"{text!r} is ambiguous. Write {time_of_day}{delays} from now")


def date_at(text: str) -> float | None:
    """Return the start of `2031-03` or `2031-03-01`, or the time `2031-03-01 14:00`. None if it is no date."""
    if not re.fullmatch(r"\d{4}-\d\d?(?:-\d\d?(?:[T ].+)?)?", words := text.strip()):
        return None
    words = re.sub(r"^(\d{4})-(\d+)(?:-(\d+))?", lambda d: f"{d[1]}-{int(d[2]):02}-{int(d[3] or 1):02}", words)
    try:
        return max(0.0, _dated(words.lower()).timestamp())
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"{text!r} is not a date such as 2031-03, 2031-03-01 or 2031-03-01T14:00") from None


def _dated(words: str) -> datetime.datetime:
    """Parse a date in lower case, with any time of day that may follow `tomorrow`, or in ISO form."""
    if clock := re.fullmatch(rf"(?:t| +){CLOCK}", words[10:]):
        return _on_day(datetime.datetime.fromisoformat(words[:10]), *clock.groups())
    return datetime.datetime.fromisoformat(words.upper().replace("Z", "+00:00"))


def _on_day(
    day: datetime.datetime, hour: str, minute: str | None, second: str | None, am_pm: str | None
) -> datetime.datetime:
    if am_pm and not 1 <= int(hour) <= 12:
        raise ValueError(hour)
    hours = int(hour) % 12 + (12 if am_pm == "pm" else 0) if am_pm else int(hour)
    return day.replace(hour=hours, minute=int(minute or 0), second=int(second or 0), microsecond=0)


def _next_at(now: float, day: str | None, *clock: str) -> float:
    at = _on_day(datetime.datetime.fromtimestamp(now), *clock)
    if day and day[:3] in WEEKDAYS:
        at += datetime.timedelta(days=(WEEKDAYS.index(day[:3]) - at.weekday()) % 7)
        return (at + datetime.timedelta(days=7 if at.timestamp() < now - PAST_TOLERANCE_S else 0)).timestamp()
    is_tomorrow = day == "tomorrow" or (day is None and at.timestamp() < now - PAST_TOLERANCE_S)
    return (at + datetime.timedelta(days=1 if is_tomorrow else 0)).timestamp()
