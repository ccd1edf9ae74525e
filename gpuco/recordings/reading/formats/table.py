"""Reads the table that plain `nvidia-smi` prints, once or in a loop.

It has no clock, so throttling can be ruled out but not confirmed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gpuco.recordings.reading.table_builder import TableBuilder

FIELDS = (
    "index",
    "name",
    "fan.speed",
    "temperature.gpu",
    "power.draw",
    "power.limit",
    "memory.used",
    "memory.total",
    "utilization.gpu",
)
_CARD = re.compile(r"\|\s*(\d+)\s+(.*?)\s+(?:On|Off|TCC|WDDM|MCDM|N/A)\s*\|\s*[\dA-F]+:[\dA-F]{2}:", re.IGNORECASE)
_READINGS = re.compile(
    r"\|\s*(\S+)\s+(\S+)\s+\S+\s+(N/A|[^\s/]+)\s*/\s*(\S+)\s*\|\s*(?:(\S+)\s+/\s+(\S+)|[^|]*?)\s*\|\s*(\S+)\s[^|]*\|"
)


def recognises(lines: Sequence[str]) -> bool:
    return any(_CARD.match(line.strip()) for line in lines)


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    builder.set_fields(FIELDS)
    card, card_line = None, 0
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if not text:
            continue
        readings = _READINGS.match(text) if card else None
        if card and readings:
            builder.add([*card.groups(), *readings.groups("")], number)
        elif card:
            builder.lose("with missing data", card_line)
        card, card_line = _CARD.match(text), number
        if text[0] not in "|+":
            builder.add_other_line(line, number)
    if card:
        builder.lose("with missing data", card_line)
