"""Timestamps in any spelling, as seconds. Only their differences and the time of day are ever used."""

from __future__ import annotations

import datetime
import functools
import math
import re
from collections.abc import Sequence

import dateutil.parser
import numpy as np
import pandas as pd

from gpuco.recordings.reading.cells import tidy
from gpuco.recordings.trace import Array

NATIVE = "%Y/%m/%d %H:%M:%S.%f"
DAY_S = 86400
SPREADSHEET_DAYS = (20_000, 80_000)  # since 1900
_UNKNOWN = (math.nan, math.nan)
_TIME = re.compile(r"(?<![\d:])(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?(?: ?(?:z\b|([-+])(\d\d):?(\d\d)\b))?")
_MINUTES_AND_SECONDS = re.compile(r"(\d\d):(\d\d[.,]\d+)")  # what Excel makes of nvidia-smi's timestamps
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{8}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d")
_ZONE = re.compile(r"\b(utc|gmt|[a-z]{1,3}[sd]?t)\b(?<!oct)(?<!sept)|(?<=\d)t\b")


def read_stamps(cells: Sequence[str]) -> tuple[Array, Array]:
    """Each stamp read month first and day first; NaN where it is none."""
    parsed = pd.to_datetime([cell.strip() for cell in cells], format=NATIVE, errors="coerce")
    microseconds = parsed.as_unit("us").to_numpy().astype(np.int64)
    month_first = np.where(parsed.isna(), np.nan, microseconds / 1e6)
    day_first = month_first.copy()
    for row in np.flatnonzero(parsed.isna()).tolist():
        month_first[row], day_first[row] = read_stamp(cells[row])
    return month_first, day_first


def settle_order(month_first: Array, day_first: Array) -> Array:
    """Within one day 05/07 and 07/05 give the same durations. Over several, the wrong order leaps by months."""
    return min(month_first, day_first, key=lambda seconds: np.nansum(np.abs(np.diff(seconds[~np.isnan(seconds)]))))


def read_stamp(cell: str) -> tuple[float, float]:
    text = tidy(cell).lower()
    if re.fullmatch(r"\d{1,13}([.,]\d+)?", text):
        number = float(text.replace(",", "."))
        is_days = SPREADSHEET_DAYS[0] < number < SPREADSHEET_DAYS[1]
        seconds = round(number * DAY_S, 3) if is_days else number / 1000 if number > 1e11 else number
        return seconds, seconds
    if match := _MINUTES_AND_SECONDS.fullmatch(text):
        seconds = 60 * int(match[1]) + float(match[2].replace(",", "."))
        return seconds, seconds
    match = _TIME.search(text) if len(text) < 60 else None
    if not match:
        return _UNKNOWN
    hours = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
    seconds = 3600 * hours + 60 * int(match[2]) + float((match[3] or "0").replace(",", "."))
    if match[5]:
        seconds -= int(f"{match[5]}1") * (3600 * int(match[6]) + 60 * int(match[7]))
    month_first, day_first = _read_date(f"{text[: match.start()]} {text[match.end() :]}".strip(" ,"))
    return month_first + seconds, day_first + seconds


class LooseStamps:
    """Follows the `date` lines that scripts print between readings, also when date and time are on two lines."""

    def __init__(self) -> None:
        self.current = ""
        self._date = ""

    def take(self, line: str) -> bool:
        text = line.strip(' \t\n,;"#=-[]').lower()
        if len(text) > 50:
            return False
        has_date, has_time = bool(_DATE.search(text)), bool(_TIME.search(text))
        if has_date and not has_time and not math.isnan(_read_date(text)[0]):
            self._date = text
            return True
        stamp = text if has_date else f"{self._date} {text}"
        if has_time and not math.isnan(read_stamp(stamp)[0]):
            self.current = stamp
            return True
        return False


@functools.lru_cache(maxsize=4096)
def _read_date(text: str) -> tuple[float, float]:
    if not text:
        return 0.0, 0.0
    if not _DATE.search(text):
        return _UNKNOWN
    text = _ZONE.sub("", text)
    year_first = bool(re.match(r"\d{4}", text))
    epoch = datetime.datetime(1970, 1, 1)
    try:
        dates = [
            dateutil.parser.parse(text, default=epoch, ignoretz=True, dayfirst=first and not year_first)
            for first in (False, True)
        ]
    except (ValueError, OverflowError):
        return _UNKNOWN
    return (dates[0] - epoch).total_seconds(), (dates[1] - epoch).total_seconds()
