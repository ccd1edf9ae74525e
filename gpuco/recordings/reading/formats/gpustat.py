"""Reads the text that gpustat prints, once or in a loop, with any of its options.

It must be from one host. It has no clock, and has power only with `-P`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuco.recordings.reading.table_builder import TableBuilder, UnusableLogError
from gpuco.recordings.reading.timestamps import parse_timestamp

FIELDS = (
    "timestamp",
    "index",
    "name",
    "temperature.gpu",
    "fan.speed",
    "utilization.gpu",
    "power.draw",
    "enforced.power.limit",
    "memory.used",
    "memory.total",
)
_VALUE = r"\s*(\d+|\?\??)\s*"
_CARD_START = re.compile(r"\[\d+\] .*\|")
_FAILED_CARD = re.compile(r"\[\d+\] \(\(")  # the driver's error stands for its name, as in ((GPU is lost))
_CARD = re.compile(
    rf"\[(\d+)\] (?:([^|]*)\|)?{_VALUE}[^\d\s,|]{{0,3}}C,(?:{_VALUE}%,)?{_VALUE}%\s*(?:\([^)]*\))?"
    rf"(?:,{_VALUE}(?:/{_VALUE})?W)?\s*\|{_VALUE}/{_VALUE}Mi?B"
)
# The host, the time as the locale writes it, and since version 0.5 the driver's version.
_HEADING = re.compile(r"(?P<host>\w[\w.-]*)\s\s+(?P<time>\S.*?)(?:\s\s+(?:[\d.]+|None|N/A))?")
_HOST_LABEL = re.compile(r"([\w.-]+): ")  # which pdsh and `srun --label` put before each line
_TIME_OF_DAY = re.compile(r"(\d\d?)[:时時시] ?(\d\d)[:分분] ?(\d\d)( [AP]M)?")
_PROCESS = re.compile(r"\S+ +\d+ \( *[\d-]+%, ")  # from --show-full-cmd


class _Heading(NamedTuple):
    host: str
    timestamp: str
    line: int


def recognises(lines: Sequence[str]) -> bool:
    return any(map(_CARD.search, lines))


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    builder.set_fields(FIELDS)
    timestamp, first_host = "", None
    heading: _Heading | None = None  # another program's line may look like one, so it counts only before a card
    for number, line in enumerate(lines, 1):
        label = _HOST_LABEL.match(text := line.strip())
        text = text[label.end() :].lstrip() if label else text
        if not text:
            continue
        card, before, heading = _CARD.search(text), heading, None
        if card or _FAILED_CARD.match(text) or _CARD_START.match(text):
            timestamp = before.timestamp if before else timestamp
            host = label[1] if label else before and before.host
            if host and host != (first_host := first_host or host):
                where = f"line {before.line if before else number}"
                raise UnusableLogError(
                    f"has the cards of both {first_host} and {host} ({where}). Give each host a file."
                )
        elif before:
            builder.skip("with no readings", before.line)
        if card:
            builder.add([timestamp or text[: card.start()].strip("[]: "), *card.groups("")], number)
        elif _FAILED_CARD.match(text):
            builder.skip("of a card that gave an error", number)
        elif _CARD_START.match(text):
            builder.lose("with missing data", number)
        elif (found := _HEADING.fullmatch(text)) and (heading_time := _timestamp(found["time"])):
            heading = _Heading(found["host"], heading_time, number)
        elif not _PROCESS.match(text):
            builder.add_other_line(line, number)


def _timestamp(text: str) -> str | None:
    """Return a heading's date and time, or only its time of day if the date is in another language."""
    if not (clock := _TIME_OF_DAY.search(text)):
        return None
    return "{}:{}:{}{}".format(*clock.groups("")) if math.isnan(parse_timestamp(text)[0]) else text
