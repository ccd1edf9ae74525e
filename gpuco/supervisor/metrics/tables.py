"""Reads tables whose header names the metrics, as YOLO's does, or whose first column does, as Lightning's does."""

from __future__ import annotations

import re

from gpuco.supervisor.metrics.labels import split_of
from gpuco.supervisor.metrics.pairs import Line, Pair, is_value, pair_of_key
from gpuco.supervisor.metrics.vocabulary import COUNTER, RESULT, UNKNOWN, kind_of, words

MAX_CELLS = 30
MAX_GAP = 20  # other lines, after which a header no longer holds

_BORDERS = re.compile(r"\s*[|│┃,\t]\s*|\s{2,}")
_NAME = re.compile(r"[^\W\d][\w/@.:%() -]{0,30}")
_OF_METRICS = re.compile(r"(?i)(?:(\w+) )?metrics?")
_FIRST_VALUES = re.compile(r"(?i)dataloader 0|values?|scores?|results?")
_ROW_NAME = re.compile(r"[^\W\d][\w/@.:%() +-]*(?<!:)")
_SUMMARIES = words("all overall total mean avg average")


class TableReader:
    def __init__(self) -> None:
        self._names: dict[int, list[str]] = {}  # by their number, since a header's names may have spaces or not
        self._gap = 0
        self._columns: list[tuple[str | None, str]] = []  # if each row is a metric: the split and the name's ending

    def read_header(self, text: str) -> None:
        """Take a line that has no named number."""
        if not re.search(r"\S(?:  | ?[|│┃\t]|,\S)", text) or re.search(r"=|: ", text):
            return
        first, *others = _cells(text) or [""]
        if (of_metrics := _OF_METRICS.fullmatch(first)) and others and all(map(_NAME.fullmatch, others)):
            split = "val" if of_metrics[1] == "Validate" else split_of(first)
            self._names, self._columns = {}, [_column_of(cell, split) for cell in others[:MAX_CELLS]]
            return
        ways = [cells for cells in (_cells(text), _words(text)) if 1 < len(cells) <= MAX_CELLS]
        ways = [cells for cells in ways if all(map(_NAME.fullmatch, cells))]
        if any(kind_of(cell) == RESULT for cells in ways for cell in cells):
            self._names, self._gap = {len(cells): _names_of(cells) for cells in ways}, 0

    def read_row(self, text: str) -> Line | None:
        """Return the line's pairs if it is a row of the latest table. The row of one class has none."""
        if self._columns:
            return self._read_metric(text)
        if not self._names:
            return None
        cells = _words(text)
        if cells[1:2] == ["avg"] and (names := self._names.get(len(cells) - 2)):  # scikit-learn's "macro avg"
            return _line_of([f"{cells[0]}_{name}" for name in names], cells[2:])
        names = self._names.get(len(cells), [])
        if not names or any(cell[0].isalpha() and not is_value(cell) for cell in cells[1:]) or ":" in cells[0]:
            self._gap += 1
            if self._gap > MAX_GAP:
                self._names = {}
            return None
        self._gap = 0
        counts, split = kind_of(names[0]) == COUNTER, split_of(cells[0])
        is_of_all = kind_of(names[0]) == RESULT and is_value(cells[0])
        if not (counts or split or is_of_all or cells[0].lower() in _SUMMARIES):
            return Line([])
        return _line_of(names, cells, counts, split)

    def _read_metric(self, text: str) -> Line | None:
        """Return the pairs of a row that is one metric. Any other line but a rule ends the table."""
        if not re.search(r"\w", text):
            return None
        name, *cells = (cell.rstrip("%") for cell in _all_cells(text))
        if not (_ROW_NAME.fullmatch(name) and any(map(is_value, cells))):
            self._columns = []
            return None
        if len(cells) != len(self._columns):
            return Line([])
        name = _names_of([name])[0]
        named = zip(self._columns, cells, strict=True)
        return Line([_result(name + ending, cell, split) for (split, ending), cell in named if is_value(cell)])


def _column_of(header: str, split: str | None) -> tuple[str | None, str]:
    if own_split := split_of(header):
        return own_split, ""
    return split, "" if _FIRST_VALUES.fullmatch(header) else "_" + header.lower().replace(" ", "_")


def _result(name: str, text: str, split: str | None) -> Pair:
    pair = pair_of_key(name, text, split)
    if pair.kind == UNKNOWN and not pair.is_whole:  # the header calls it a metric
        pair.kind = RESULT
    return pair


def _line_of(names: list[str], cells: list[str], counts: bool = False, split: str | None = None) -> Line:
    named = zip(names, (cell.rstrip("%") for cell in cells), strict=True)
    return Line([pair_of_key(name, cell, split) for name, cell in named if is_value(cell)], counts, split)


def _cells(text: str) -> list[str]:
    return [cell for cell in _BORDERS.split(text.strip()) if cell]


def _all_cells(text: str) -> list[str]:
    """Return the empty ones too, which show only between borders."""
    if border := re.search("[|│┃]", text):
        return [cell.strip() for cell in text.strip().strip(border[0]).split(border[0])]
    return _cells(text)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s|│┃,]+", text)


def _names_of(cells: list[str]) -> list[str]:
    """Return a name for each cell. YOLO groups them, as in `Box(P R mAP50) Mask(P R mAP50)`."""
    names: list[str] = []
    group = ""
    for cell in cells:
        name = cell
        if "(" in cell and ")" not in cell:
            group, _, name = cell.partition("(")
        name = name if "(" in name else name.rstrip(")")
        name = "_".join(re.findall(r"[^\s()%]+", name.lower())) if " " in name else name
        names.append(f"{group.lower()}_{name}" if name in names else name)
    return names
