"""The text of one cell as a number, in any locale."""

from __future__ import annotations

import math
import re
import unicodedata

from gpuco.recordings.reading import fields

MISSING = math.nan  # the card did not report it
UNREADABLE = math.inf
CACHE_SIZE = 200_000

_NUMBER = re.compile(r"([-+]?[\d.,' ]*\d\.?(?:e[-+]?\d+)?) ?(?:w|mhz|%|mib|mb|°? ?c)?")
_NOT_REPORTED = re.compile(
    r"|-+|\[(?!.*(lost|error|reset)).*\]?|#?n/?a|nan|none|null|not supported|insufficient permissions"
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FLAGS = {"active": 1.0, "true": 1.0, "not active": 0.0, "false": 0.0}


def tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().strip('"').strip()


def to_number(digits: str, lone_mark_groups: bool) -> float:
    """`lone_mark_groups` says whether 1,234 and 1.234 are thousands. Everything else tells by itself."""
    digits = digits.replace(" ", "").replace("'", "")
    marks = re.findall(r"[.,]", digits)
    grouped = (len(marks) > 1 and len(set(marks)) == 1) or (lone_mark_groups and _GROUPED.fullmatch(digits))
    decimal_mark = marks[-1] if marks and not grouped else None
    for mark in {".", ","} - {decimal_mark}:
        digits = digits.replace(mark, "")
    return float(digits.replace(",", "."))


class CellReader(dict[str, float]):
    """Looks up a cell's value. A log repeats few different cells, so each is parsed once."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._range: tuple[float, float] = fields.range_of(column) or (0, 2**63)
        self._whole = "_mib" in column or "_mhz" in column

    def __missing__(self, cell: str) -> float:
        if len(self) > CACHE_SIZE:
            self.clear()
        value = self[cell] = self._parse(tidy(cell).lower())
        return value

    def _parse(self, text: str) -> float:
        if _NOT_REPORTED.fullmatch(text):
            return MISSING
        if self._column == "clock_reasons" and re.fullmatch(r"0x[0-9a-f]{1,16}", text):
            return float(int(text, 16) & 0xFFFFFFFF)
        if self._column in fields.REASON_BITS and text in _FLAGS:
            return _FLAGS[text]
        match = _NUMBER.fullmatch(text) if len(text) < 40 else None
        for lone_mark_groups in (self._whole, False) if match else ():
            try:
                value = to_number(match[1] if match else "", lone_mark_groups)
            except ValueError:
                break
            if self._range[0] <= value <= self._range[1]:
                return value
        return UNREADABLE


class TextReader(dict[str, float]):
    """Numbers the different texts of a column, in order of appearance."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def __missing__(self, cell: str) -> float:
        text = tidy(cell)
        value = self[cell] = (
            MISSING if _NOT_REPORTED.fullmatch(text.lower()) else self.codes.setdefault(text, len(self.codes))
        )
        return value
