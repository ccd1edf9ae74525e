"""Reads the period that --since and --until give."""

from __future__ import annotations

import argparse

from gpuco.client.parse_time import date_at
from gpuco.client.values import positive_duration_s
from gpuco.common.errors import InputError


def period_arguments(options: argparse.Namespace) -> dict[str, float]:
    period: dict[str, float] = {}
    takes_until = hasattr(options, "until")
    try:
        if options.since is not None:
            since_at = date_at(options.since)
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
