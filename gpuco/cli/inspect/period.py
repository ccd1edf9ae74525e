"""Reads the period that --since and --until give."""

from __future__ import annotations

import argparse
import datetime
import re
import time

from gpuco.client.parse_time import date_at
from gpuco.client.values import positive_duration_s
from gpuco.common.errors import InputError


def period_arguments(options: argparse.Namespace) -> dict[str, float]:
    period: dict[str, float] = {}
    takes_until = hasattr(options, "until")
    try:
        if options.since is not None:
            since_at = _last_time_it_was(options.since) or date_at(options.since)
            period = {"last_s": positive_duration_s(options.since)} if since_at is None else {"since_at": since_at}
        if takes_until and options.until is not None:
            if (until_at := date_at(options.until)) is None:
                raise argparse.ArgumentTypeError(f"{options.until!r} is not a date")
            period["until_at"] = until_at
    except argparse.ArgumentTypeError as error:
        example = f"--since 2031-03-01{' --until 2031-04-01' * takes_until}"
        raise InputError(f"{error}. Give a period as in `{example}`, or `--since 7d`.") from None
    if period.get("since_at", -1) >= period.get("until_at", float("inf")):
        raise InputError("--until must be later than --since. For one day, give the next day as --until.")
    return period


def _last_time_it_was(text: str) -> float | None:
    """Return the time that `22:00`, `today` or `yesterday` last meant. None for any other text."""
    now, day = datetime.datetime.fromtimestamp(time.time()), datetime.timedelta(days=1)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", text.strip()):
        at = midnight.replace(hour=int(clock[1]), minute=int(clock[2]))
        return (at if at <= now else at - day).timestamp()
    return {"today": midnight.timestamp(), "yesterday": (midnight - day).timestamp()}.get(text.strip().lower())
