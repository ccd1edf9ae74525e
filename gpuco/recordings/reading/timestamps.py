"""Converts timestamps in any format to seconds. Only their differences and the time of day are used.

A date such as 05/07 is read in the order that makes the log continuous. UTC offsets are applied, and names of time
zones are ignored.
"""

from __future__ import annotations

import datetime
import functools
import math
import re
from collections.abc import Sequence

import dateutil.parser
import numpy as np

from gpuco.recordings.reading.cells import tidy
from gpuco.recordings.trace import Array

DAY_S = 86400
SPREADSHEET_DAYS = (20_000, 80_000)  # since 1900
RECENT_S = (1e9, 4e9)  # since 1970
_NUMBER = re.compile(r"\d{1,19}(\.\d+)?")
_UNKNOWN = (math.nan, math.nan)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_MINUTES_AND_SECONDS = re.compile(r"(\d\d):(\d\d\.\d+)")  # how Excel saves nvidia-smi's timestamps
_CLOCK = re.compile(r"(?<![\d:])(\d\d?):(\d\d|\d(?=:\d))(?::(\d\d?(?:\.\d+)?))?")  # HWiNFO writes 14:0:7.890
_CLOCK_SUFFIX = re.compile(r" ?([ap]m)?(?: ?(z|[-+]\d\d:?\d\d)\b)?")
# dateutil finds a date in almost any number, such as "3/10", so it is only given text that looks like one.
_NVIDIA_SMI_TIME = re.compile(r"\s*\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{1,6}\s*", re.ASCII)
_DATE_SHAPE = re.compile(r"\d[-/.]\d\d?[-/.]\d|\d{8}|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d")
_ZONE_NAME = re.compile(r"\b(utc|[a-z]{1,3}[sd]?t)\b(?<!oct)(?<!sept)")  # ignored: names such as CST are ambiguous


def parse_timestamps(cells: Sequence[str], unit_s: float | None = None) -> tuple[Array, Array]:
    """Return each timestamp read month first and day first, or NaN if it is unreadable."""
    month_first = _as_nvidia_smi_writes(cells)
    day_first = month_first.copy()
    for row in np.flatnonzero(np.isnan(month_first)).tolist():
        month_first[row], day_first[row] = parse_timestamp(cells[row], unit_s)
    return month_first, day_first


def _as_nvidia_smi_writes(cells: Sequence[str]) -> Array:
    """Read the usual format all at once. Any other cell is NaN."""
    texts = [cell.strip().replace("/", "-") if _NVIDIA_SMI_TIME.fullmatch(cell) else "NaT" for cell in cells]
    try:
        moments = np.array(texts, dtype="datetime64[us]")
    except ValueError:  # such as a 30th of February
        return np.full(len(cells), np.nan)
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64) / 1e6)


def choose_date_order(month_first: Array, day_first: Array) -> Array:
    """Return the reading with the smaller steps, since the wrong order jumps by a month at midnight."""
    return min(month_first, day_first, key=lambda seconds: np.nansum(np.abs(np.diff(seconds[~np.isnan(seconds)]))))


def is_bare_count(cell: str) -> bool:
    """Whether a timestamp is a number that shows no unit, being neither since 1970 nor a spreadsheet's date."""
    text = tidy(cell).replace(",", ".")
    return bool(_NUMBER.fullmatch(text)) and not (
        SPREADSHEET_DAYS[0] < float(text) < SPREADSHEET_DAYS[1] or _is_since_1970(float(text))
    )


def _is_since_1970(number: float) -> bool:
    return any(RECENT_S[0] < number / scale < RECENT_S[1] for scale in (1, 1e3, 1e6, 1e9))


def pass_midnights(seconds: Array) -> Array:
    """Count a day for each midnight, if these are times of day."""
    if np.nanmax(seconds, initial=0) >= DAY_S:
        return seconds
    return seconds + DAY_S * np.cumsum(np.diff(seconds, prepend=seconds[0]) < -DAY_S / 2)


def with_dates(times: list[str], dates: Sequence[str]) -> list[str]:
    """Put each row's date before its time, if the times have none and the result can be read."""
    is_time_of_day = parse_timestamp(times[0])[0] < DAY_S and times[0].count(":") == 2
    if not is_time_of_day or math.isnan(parse_timestamp(f"{tidy(dates[0])} {tidy(times[0])}")[0]):
        return times
    return [f"{tidy(date)} {tidy(time)}" for date, time in zip(dates, times, strict=True)]


def parse_timestamp(cell: str, unit_s: float | None = None) -> tuple[float, float]:
    text = tidy(cell).lower()
    dotted = text.replace(",", ".")
    if _NUMBER.fullmatch(dotted):
        number = float(dotted)
        if unit_s:
            return number * unit_s, number * unit_s
        is_days = SPREADSHEET_DAYS[0] < number < SPREADSHEET_DAYS[1]
        seconds = round(number * DAY_S, 3) if is_days else number
        while seconds > 1e11:  # since 1970, in milliseconds or a finer unit
            seconds /= 1000
        return seconds, seconds
    if match := _MINUTES_AND_SECONDS.fullmatch(dotted):
        seconds = 60 * int(match[1]) + float(match[2])
        return seconds, seconds
    clock = _CLOCK.search(dotted) if len(text) < 60 else None
    if not clock:
        return _UNKNOWN
    # dateutil is too slow for every row, so it parses the whole hour, which is cached. Hours past 12 are added
    # afterwards, because it rejects an elapsed time of 25:00, and 13:00 PM.
    hour = min(int(clock[1]), 12)
    seconds = 3600 * (int(clock[1]) - hour) + 60 * int(clock[2]) + float(clock[3] or 0)
    month_first, day_first = _parse_hour(text[: clock.start()], hour, text[clock.end() :])
    return month_first + seconds, day_first + seconds


class DateLines:
    """Tracks the `date` lines that scripts print between readings. The date and the time may be on two lines."""

    def __init__(self) -> None:
        self.current = ""
        self._date = ""

    def accept(self, line: str) -> bool:
        text = line.strip(' \t\n,;"#=-[]').lower()
        if len(text) > 50:
            return False
        has_date, has_time = bool(_DATE_SHAPE.search(text)), bool(_CLOCK.search(text))
        if has_date and not has_time and not math.isnan(_parse_date(text)[0]):
            self._date = text
            return True
        timestamp = text if has_date else f"{self._date} {text}"
        if has_time and not math.isnan(parse_timestamp(timestamp)[0]):
            self.current = timestamp
            return True
        return False


@functools.lru_cache(maxsize=4096)
def _parse_hour(before: str, hour: int, after: str) -> tuple[float, float]:
    # The date goes first, or dateutil would take the dash in "10:00 - 07.05.2026" for an offset.
    suffix = _CLOCK_SUFFIX.match(after)
    assert suffix is not None  # every part is optional
    date = f"{before} {after[suffix.end() :]}".strip(" ,")
    return _parse_date(date, f"{hour}:00 {' '.join(suffix.groups(''))}")


@functools.lru_cache(maxsize=4096)
def _parse_date(date: str, time: str = "") -> tuple[float, float]:
    if date and not _DATE_SHAPE.search(date):
        return _UNKNOWN
    date = _ZONE_NAME.sub("", date).strip()
    year_first = re.match(r"\d{4}", date)
    try:
        month_first, day_first = (
            dateutil.parser.parse(f"{date} {time}", default=_EPOCH, dayfirst=dayfirst).timestamp()
            for dayfirst in (False, not year_first)
        )
    except (ValueError, OverflowError):
        return _UNKNOWN
    return month_first, day_first
