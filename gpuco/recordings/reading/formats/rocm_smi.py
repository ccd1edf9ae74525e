"""Reads `rocm-smi --csv`, once or in a loop. A script may have added a column of times.

An AMD card throttles by other rules, so throttling is unknown. Only the edge temperature is used.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gpuco.recordings.reading import delimited, fields, own_names
from gpuco.recordings.reading.cells import tidy
from gpuco.recordings.reading.table_builder import TableBuilder
from gpuco.recordings.reading.timestamps import DateLines

# `GPU memory use` is how full the memory is, and the junction is not the sensor that nvidia-smi reads. Neither is used.
_FIELDS_BY_NAME = {
    "temperature (sensor edge) (c)": "temperature.gpu",
    "average graphics package power (w)": "power.draw",
    "current socket graphics package power (w)": "power.draw.instant",
    "max graphics package power (w)": "enforced.power.limit",
    "gpu use (%)": "utilization.gpu",
    "sclk clock speed:": "clocks.sm",
    "fan speed (%)": "fan.speed",
    "vram total memory (b)": "memory.total [B]",
    "vram total used memory (b)": "memory.used [B]",
    "card series": "name",
}
FIELDS = ("timestamp", "index", "host", *_FIELDS_BY_NAME.values())
_CARD = re.compile(r"card(\d+)", re.IGNORECASE)
Round = dict[str, dict[str, str]]  # by card, and then by field


def recognises(lines: Sequence[str]) -> bool:
    return any(map(_header, lines))


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    separator, names = next(filter(None, map(_header, start)))
    # A script's name for its times may say what they count, as `time_ms` does.
    time_name = next((name for name in reversed(names) if _column_of(name) == fields.TIME), FIELDS[0])
    builder.set_fields([time_name, *FIELDS[1:]])
    date_lines = DateLines()
    # A script may run rocm-smi once for each reading, so a round lasts until a card's reading comes again.
    cards: Round = {}
    number = 0
    sensors: set[str] = set()  # the names of the temperatures that had a value
    for number, line in enumerate(lines, 1):
        cells = _cells(line, separator)
        while len(cells) > len(names) and not cells[-1]:
            cells.pop()
        if "device" in line.lower() and "device" in (found := [cell.lower() for cell in cells]):
            names = found
        elif not any(map(_CARD.fullmatch, cells)):
            if date_lines.accept(line):
                _add(cards, builder, number)
            builder.add_other_line(line, number)
        elif (row := _row(names, cells)) is None or (line[-1] != "\n" and _is_cut(cells, names, builder)):
            builder.lose("whose fields do not match the header", number)
        else:
            if (row.keys() - {"timestamp", "index", "host"}) & cards.get(row["index"], {}).keys():
                _add(cards, builder, number)
            cards.setdefault(row["index"], {}).update(row)
            sensors.update(
                name for name, cell in zip(names, cells, strict=True) if "(sensor " in name and cell[:1].isdigit()
            )
    _add(cards, builder, number)
    if sensors and sensors.isdisjoint(_FIELDS_BY_NAME):
        builder.note(
            "The log has no edge temperature. Its junction or memory temperature is not used: "
            "those sensors run hotter than the one that gpuco compares."
        )


def _header(line: str) -> tuple[str, list[str]] | None:
    if "device" not in line.lower():
        return None
    separator = delimited.split_header(line)[0]
    names = [cell.lower() for cell in _cells(line, separator)]
    is_rocms = (_FIELDS_BY_NAME.keys() - {"fan speed (%)"}).intersection(names) or "(sensor " in line.lower()
    return (separator, names) if "device" in names and is_rocms else None


def _cells(line: str, separator: str) -> list[str]:
    return [tidy(cell) for cell in delimited.split(line.rstrip("\n"), separator)]


def _row(names: Sequence[str], cells: Sequence[str]) -> dict[str, str] | None:
    """Return a card's cells by field, or None if they do not fit the header."""
    if len(cells) != len(names) or not (card := _CARD.fullmatch(cells[names.index("device")])):
        return None
    row = {"index": card[1]}
    for name, cell in zip(names, cells, strict=True):
        if name in _FIELDS_BY_NAME:
            row[_FIELDS_BY_NAME[name]] = "" if cell.startswith("N/A") else cell.strip("()")
        elif _column_of(name) == "host":
            row["host"] = cell
        elif _column_of(name) == fields.TIME or (name[:1].isdigit() and not _column_of(name)):
            row["timestamp"] = cell  # the name is a time itself where a script stamps every line
    return row


def _column_of(name: str) -> str | None:
    return field.column if (field := own_names.field_of(name)) else None


def _is_cut(cells: Sequence[str], names: Sequence[str], builder: TableBuilder) -> bool:
    field = _FIELDS_BY_NAME.get(names[-1])
    return field is not None and builder.ends_mid_value(cells[-1], FIELDS.index(field))


def _add(cards: Round, builder: TableBuilder, line: int) -> None:
    for row in cards.values():
        series = row.get("name", "")
        row["name"] = series if "AMD" in series else "AMD GPU" if series[:2] in ("", "0x") else f"AMD {series}"
        builder.add([row.get(name, "") for name in FIELDS], line)
    cards.clear()
