"""Reads the text of `nvidia-smi -q`, once or in a loop, whole or with `-d`.

Calls for different readings make one sample.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gpuco.recordings.reading.fields import REASON_BITS
from gpuco.recordings.reading.table_builder import TableBuilder

_ANYWHERE = {"product name": "name", "gpu uuid": "uuid", "fan speed": "fan.speed"}
_POWER = {
    "power draw": "power.draw",
    "average power draw": "power.draw.average",
    "instantaneous power draw": "power.draw.instant",
    "current power limit": "enforced.power.limit",
    "enforced power limit": "enforced.power.limit",
    "power limit": "power.limit",
}
_REASONS = {flag.removeprefix("gpu_").replace("_", " "): f"clocks_event_reasons.{flag}" for flag in REASON_BITS}
# The same key has other meanings under other headings, such as the module's power or the memory's.
_BY_HEADING = {
    "temperature": {
        "gpu current temp": "temperature.gpu",
        "gpu": "temperature.gpu",
        "gpu t.limit temp": "temperature.gpu.tlimit",
        "gpu target temperature": "temperature.target",
        "gpu max operating temp": "temperature.max_operating",
    },
    "power readings": _POWER,
    "gpu power readings": _POWER,
    "clocks": {"sm": "clocks.sm", "graphics": "clocks.gr"},
    "max clocks": {"sm": "clocks.max.sm"},
    "utilization": {"gpu": "utilization.gpu", "memory": "utilization.memory"},
    "fb memory usage": {"used": "memory.used", "free": "memory.free", "total": "memory.total"},
    "clocks event reasons": _REASONS,
    "clocks throttle reasons": _REASONS,
}
FIELDS = tuple(
    dict.fromkeys(
        ["timestamp", "pci.bus_id", *(name for keys in (_ANYWHERE, *_BY_HEADING.values()) for name in keys.values())]
    )
)
_CARD = re.compile(r"GPU\s+([\dA-F]+:[\dA-F]+:[\dA-F]+\.\d)", re.IGNORECASE)
_ENTRY = re.compile(r"(?<=\s):(?:\s+|$)")
Round = dict[str, tuple[dict[str, str], int]]  # by bus id: a card's values by field, and its first line


def recognises(lines: Sequence[str]) -> bool:
    return any(_CARD.fullmatch(line.strip()) for line in lines) and any(map(_ENTRY.search, lines))


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    builder.set_fields(FIELDS)
    card: dict[str, str] = {}
    held: Round = {}
    timestamp, heading, card_line = "", "", 0
    for number, line in enumerate(lines, 1):
        name, *values = _ENTRY.split(line.strip(), maxsplit=1)
        key = " ".join(name.lower().split())
        if bus := _CARD.fullmatch(name):
            _hold(card, card_line, held, builder)
            card, heading, card_line = {"timestamp": timestamp, "pci.bus_id": bus[1]}, "", number
        elif not values:
            heading = key or heading
        elif key == "timestamp" and not line.startswith(" " * 8):
            timestamp = values[0]
        elif card and (field := _ANYWHERE.get(key) or _BY_HEADING.get(heading, {}).get(key)):
            is_cut = line[-1] != "\n" and not re.search(r" (C|W|MHz|%|MiB|Active)$|N/A$", values[0])
            # The last one counts, since the memory of MIG instances comes before the card's.
            card[field] = "" if is_cut or "deprecated" in values[0] else values[0]
    _hold(card, card_line, held, builder)
    _add(held, builder)


def _hold(card: dict[str, str], line: int, held: Round, builder: TableBuilder) -> None:
    """Put a card into the round. A script may call `-d` for each reading, so a round lasts until one comes again."""
    if readings := card.keys() - {"timestamp", "pci.bus_id"}:
        if (bus := card["pci.bus_id"]) in held and not readings.isdisjoint(held[bus][0]):
            _add(held, builder)
        earlier, line = held.get(bus, ({}, line))
        held[bus] = (card | earlier, line)
    elif card:
        builder.lose("with missing data", line)


def _add(held: Round, builder: TableBuilder) -> None:
    for card, line in held.values():
        builder.add([card.get(name, "") for name in FIELDS], line)
    held.clear()
