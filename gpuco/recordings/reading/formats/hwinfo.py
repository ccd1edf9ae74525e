"""Reads HWiNFO's sensor log.

Only the graphics cards' columns are read, and an `iGPU` only if it is alone. When logging stops, HWiNFO adds a line
with each column's device. In a log without it, a card is a run of columns that starts with `GPU Temperature`. A sensor
that you renamed is not read.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuco.recordings.reading import delimited, hwinfo_sensors
from gpuco.recordings.reading.cells import tidy
from gpuco.recordings.reading.table_builder import TableBuilder, UnusableLogError

MOST_COLUMNS_OF_A_SCRIPT = 12
_DATE_NAMES = {"date", "datum", "fecha", "data", "日期"}
_TIME_NAMES = {"time", "zeit", "uhrzeit", "heure", "hora", "ora", "时间"}
_MINUTES_AND_SECONDS = re.compile(r"\d\d:\d\d[.,]\d+")  # all that a spreadsheet keeps of the time
_HELD_SEPARATOR = "\x1f"


class Header(NamedTuple):
    separator: str
    names: list[str]
    date_at: int
    time_at: int


def recognises(lines: Sequence[str]) -> bool:
    return any(map(_header, lines))


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    run = _Run(next(filter(None, map(_header, start))), builder)
    latest: Header | None = None  # a header that either closes this run or opens the next
    for number, line in enumerate(lines, 1):
        if header := _header(line, known=run.header):
            latest = header
            continue
        header = latest or run.header
        cells = delimited.split(line.rstrip("\n"), header.separator)
        date, time = (cells[at] if at < len(cells) else "" for at in (header.date_at, header.time_at))
        if re.match(r"\s*\d", date) and re.search(r"\d:\d", time):
            if header != run.header:
                run.finish()
                run = _Run(header, builder)
            latest = None
            # HWiNFO ends a row with a separator, so a last row that ends in a sensor of the card's may be cut.
            is_cut = line[-1] != "\n" and run.ends_in_a_sensor(cells)
            run.hold(
                time if _MINUTES_AND_SECONDS.fullmatch(time) else f"{date} {time}",
                cells[:-1] if is_cut else cells,
                number,
            )
        elif latest and "[#" in line:
            run.devices = _devices(cells, len(latest.names))
        elif len(cells) >= len(header.names) and re.search(r"\d", line) and not latest:
            builder.lose("whose timestamp cannot be read", number)
        else:
            builder.add_other_line(line, number)
    run.finish()


class _Run:
    """The rows under one header. Only the cells that could be a card's are held.

    They are held until the last line, which says which columns are which card's.
    """

    def __init__(self, header: Header, builder: TableBuilder) -> None:
        self.header, self.names, self._builder = header, header.names, builder
        self.devices: list[str] = []
        self._positions = [sensor.position for sensor in hwinfo_sensors.sensors_of(header.names)]
        self._rows: list[tuple[int, str]] = []

    def ends_in_a_sensor(self, cells: Sequence[str]) -> bool:
        return len(cells) - 1 in self._positions

    def hold(self, time: str, cells: list[str], line: int) -> None:
        width = len(self.names)
        extra = len(cells) - width if "".join(cells[width:]).strip() else 0
        if len(cells) < width:
            self._builder.lose("with missing data", line)
        # Sensors that appear later are added at the end. In the first row, more cells mean decimal commas.
        elif extra > (width // 2 if self._rows else 0):
            self._builder.lose("with too many fields", line)
        else:
            held = (cells[position].replace(_HELD_SEPARATOR, "") for position in self._positions)
            self._rows.append((line, _HELD_SEPARATOR.join([time.replace(_HELD_SEPARATOR, ""), *held])))

    def finish(self) -> None:
        is_rearranged = any(map(hwinfo_sensors.unit_of, self.names[: max(self.header.date_at, self.header.time_at)]))
        sensor_names = [self.names[position] for position in self._positions]
        if is_rearranged and not self.devices and len(set(sensor_names)) < len(sensor_names):
            raise UnusableLogError(
                "is HWiNFO's, but its columns were moved, so nothing shows which are which card's. Give the log as "
                "HWiNFO wrote it."
            )
        cards = hwinfo_sensors.find_cards(self.names, self.devices)
        if not cards:
            raise UnusableLogError(
                "is HWiNFO's, but has no graphics card's sensors that gpuco knows. Log them with their original "
                "English names, such as GPU Temperature and GPU Core Load."
            )
        builder = self._builder
        builder.set_fields(
            ["timestamp", "index", "name", *(self._with_unit(name, cards) for name in hwinfo_sensors.FIELDS)]
        )
        for index, card in enumerate(cards):
            used = ", ".join(f"{self.names[at]} (column {at + 1})" for at in sorted(card.positions.values()))
            builder.note(f"Read GPU {index} from {used}.")
        places = [[self._place(card, name) for name in hwinfo_sensors.FIELDS] for card in cards]
        flags = {at: self._flag_words(position) for at, position in enumerate(self._positions, 1)}
        flags = {at: words for at, words in flags.items() if words}
        for line, held in self._rows:
            cells = [*held.split(_HELD_SEPARATOR), ""]
            for at, words in flags.items():
                cells[at] = words.get(tidy(cells[at]).lower(), cells[at])
            for index, card in enumerate(cards):
                builder.add([cells[0], str(index), card.name, *(cells[at] for at in places[index])], line)

    def _place(self, card: hwinfo_sensors.Card, field: str) -> int:
        """Return where a held row has a card's field. One that the card lacks is the empty cell at the end."""
        return 1 + self._positions.index(card.positions[field]) if field in card.positions else -1

    def _with_unit(self, field: str, cards: Sequence[hwinfo_sensors.Card]) -> str:
        units = {
            hwinfo_sensors.unit_of(self.names[card.positions[field]]) or "" for card in cards if field in card.positions
        }
        return f"{field} [F]" if any(unit.upper().endswith("F") for unit in units) else field

    def _flag_words(self, position: int) -> dict[str, str]:
        """Return what a flag's words mean. Its unit has them in the log's language, as in [Ja/Nein]."""
        yes, is_flag, no = (hwinfo_sensors.unit_of(self.names[position]) or "").lower().partition("/")
        return {"yes": "true", "no": "false", yes: "true", no: "false"} if is_flag else {}


def _header(line: str, known: Header | None = None) -> Header | None:
    """Return the header that a line is. `known` is an earlier one, which shows that the log is HWiNFO's."""
    if "[" not in line:
        return None
    separator, cells = delimited.split_header(line)
    names = [tidy(cell).replace("[\ufffd", "[°") for cell in cells]
    while names and not names[-1]:
        names.pop()
    date_at, time_at = (
        next((at for at, name in enumerate(names) if name.lower() in words), None)
        for words in (_DATE_NAMES, _TIME_NAMES)
    )
    units = [unit.lower() for unit in map(hwinfo_sensors.unit_of, names) if unit is not None]
    if date_at is None or time_at is None or len(units) < 0.75 * (len(names) - 2):
        return None
    # A script's own table may look the same, but for these.
    is_hwinfos = (
        known is not None
        or len(set(names)) < len(names)
        or "yes/no" in units
        or (']"' in line and line.rstrip().endswith(separator))
        or (len(units) > MOST_COLUMNS_OF_A_SCRIPT and bool(hwinfo_sensors.sensors_of(names)))
    )
    return Header(separator, names, date_at, time_at) if is_hwinfos else None


def _devices(cells: Sequence[str], width: int) -> list[str]:
    """Return each column's device, or nothing if they do not line up. HWiNFO does not quote a name with a comma."""
    devices: list[str] = []
    for cell in cells:
        if devices and cell.strip() and (cell[0] == " " or devices[-1].count("[") > devices[-1].count("]")):
            devices[-1] += f",{cell}"
        else:
            devices.append(cell)
    lines_up = len(devices) >= width and not "".join(devices[width:]).strip()
    return [tidy(device) for device in devices[:width]] if lines_up else []
