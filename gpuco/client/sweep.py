"""Turns a command with {names} in it, and values for those names, into many commands."""

from __future__ import annotations

import itertools
import math
import re

from gpuco.client.shell_quoting import CannotQuoteError, Places
from gpuco.client.shell_syntax import MARKS
from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_SWEEP_JOBS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    Axis = Sequence[Mapping[str, str]]  # each job of a sweep takes one row of every axis

ARRAY_NAME = "i"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_INTEGER = r"-?[0-9]{1,18}"


def check_name(name: str, where: str) -> str:
    if not re.fullmatch(NAME, name):
        raise InputError(
            f"{where}: {name!r} is not a valid parameter name. Use letters, digits and _, as in batch_size."
        )
    return name


def check_size(count: int) -> None:
    if count > MAX_SWEEP_JOBS:
        raise InputError(
            f"That would be {count:,} jobs, and a sweep can have at most {MAX_SWEEP_JOBS:,}. "
            "Narrow the ranges, or submit it in parts."
        )


class Values:
    """A parameter's values. Ranges are counted before they are expanded."""

    def __init__(self, name: str, parts: list[str | tuple[range, int]]) -> None:
        self.name, self._parts = name, parts  # a range comes with its width in digits
        self.count = sum(1 if isinstance(part, str) else len(part[0]) for part in parts)

    def axis(self) -> Axis:
        expanded = ([part] if isinstance(part, str) else (f"{n:0{part[1]}}" for n in part[0]) for part in self._parts)
        return [{self.name: value} for values in expanded for value in values]


def parse_param(text: str) -> Values:
    r"""Parse `lr=0.1,0.01`, `seed=1..10` or `size=32..256..32`. `\,` is a comma within a value."""
    name, equals, listing = text.partition("=")
    if not (equals and listing):
        raise InputError(f"--param {text}: give a name and its values, as in lr=0.1,0.01 or seed=1..10.")
    parts: list[str | tuple[range, int]] = []
    for word in split_values(listing):
        if span := re.fullmatch(rf"({_INTEGER})\.\.({_INTEGER})(?:\.\.({_INTEGER}))?", word.strip()):
            parts.append(_span(f"--param {text}", *span.groups()))
        elif re.fullmatch(r"-?[\d.e-]*\d\.\.-?\d[\d.e-]*", word):
            raise InputError(
                f"--param {text}: a range takes integers of up to 18 digits. List other values one by one."
            )
        else:
            parts.append(word.replace("\\,", ","))
    return Values(check_name(name, "--param"), parts)


def split_values(listing: str) -> list[str]:
    """Split at commas, but not at escaped ones, or within brackets that are closed again, as in [64,64]."""
    commas: list[int] = []
    opened: list[int] = []  # for each open bracket, the number of commas before it
    for mark in re.finditer(r"(?<!\\),|[][(){}]", listing):
        if mark[0] == ",":
            commas.append(mark.start())
        elif mark[0] in "[({":
            opened.append(len(commas))
        elif opened:
            del commas[opened.pop() :]
    return [listing[start + 1 : end] for start, end in itertools.pairwise([-1, *commas, len(listing)])]


def parse_array(text: str) -> tuple[Values, int | None]:
    """Parse a Slurm array: `1-100`, `0-30:5` or `1,3,5-7`. `%4` at the end limits how many jobs run at once."""
    listing, _, limit = text.partition("%")
    spans = [
        re.fullmatch(r"(\d{1,18})(?:(?:-|\.\.)(\d{1,18})(?::(\d{1,18}))?)?", w.strip()) for w in listing.split(",")
    ]
    if not all(spans) or not re.fullmatch(r"([1-9]\d{0,5})?", limit):
        raise InputError(f"--array {text}: write it as 1-100, 0-30:5 or 1,3,5-7.")
    parts: list[str | tuple[range, int]] = []
    for first, last, step in (span.groups() for span in spans if span):
        if int(last or first) < int(first):
            raise InputError(f"--array {text}: a range must go up, as in {last}-{first}.")
        parts.append(_span(f"--array {text}", first, last or first, step))
    return Values(ARRAY_NAME, parts), int(limit) if limit else None


def combine(axes: Sequence[Axis]) -> list[dict[str, str]]:
    """Return every combination of the axes' rows. The last axis changes fastest.

    Several of these options give a job for every combination, up to MAX_SWEEP_JOBS jobs. Either all are queued, or
    none.
    """
    check_size(math.prod(map(len, axes)))
    names = [name for axis in axes for name in next(iter(axis), ())]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"The parameter {repeated[0]} is given twice. Put all its values in one place.")
    return [{name: value for row in rows for name, value in row.items()} for rows in itertools.product(*axes)]


class Template:
    """Fills in {name} placeholders, for the given names only.

    Each `{name}` of a parameter is filled in, in the command and in `--name`. Any other `{x}` stays as you typed it,
    and so does `${name}`. A value that looks like `{name}` is not filled in again. If the command does not use a
    parameter but has a near miss, such as `{name}` for `Name`, the sweep is refused.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._placeholder = re.compile(r"(?<!\$)\{(" + ("|".join(map(re.escape, names)) or "(?!)") + r")\}")

    def names_in(self, words: Iterable[str]) -> set[str]:
        return {name for word in words for name in self._placeholder.findall(word)}

    def fill(self, word: str, values: Mapping[str, str]) -> str:
        return self._placeholder.sub(lambda match: values[match[1]], word) if "{" in word else word

    def split(self, word: str) -> list[str]:
        """Return the word's text and its placeholders' names, by turns."""
        return self._placeholder.split(word)


class CommandTemplate:
    """Fills in one command. Where a shell reads a value, it is quoted for that place.

    A value stays one word of text wherever a shell reads it: also in `$(...)`, a here-document, `eval` or
    `ssh host ...`. If no quoting can do that, the sweep is refused. Then use a variable such as `"$GPUCO_PARAM_lr"`,
    which each job gets for each parameter. A value is not quoted for another language, as in `python -c`.
    """

    def __init__(self, template: Template, argv: list[str]) -> None:
        self._names: dict[str, str] = {}  # by the mark that holds its place
        self._words = [template.split(word) for word in argv]
        free_marks = (mark for mark in map(chr, MARKS) if not any(mark in word for word in argv))
        for pieces in self._words:
            for at in range(1, len(pieces), 2):
                mark = next(free_marks)
                self._names[mark], pieces[at] = pieces[at], mark
        self._places = Places(list(map("".join, self._words)) if self._names else [])

    def fill(self, row: Mapping[str, str]) -> list[str]:
        values = {mark: row[name] for mark, name in self._names.items()}
        return [self._filled(pieces, values) if len(pieces) > 1 else pieces[0] for pieces in self._words]

    def _filled(self, pieces: list[str], values: Mapping[str, str]) -> str:
        filled = pieces.copy()
        for at in range(1, len(pieces), 2):
            try:
                filled[at] = self._places.quoted(pieces[at], values)
            except CannotQuoteError as error:
                name = self._names[pieces[at]]
                raise InputError(
                    f"{{{name}}} cannot be {values[pieces[at]]!r:.80}: it {error}. "
                    f'Change the value, or use it through "$GPUCO_PARAM_{name}".'
                ) from None
        return "".join(filled)


def _span(where: str, first: str, last: str, step: str | None) -> tuple[range, int]:
    if step is not None and int(step) == 0:
        raise InputError(f"{where}: the step cannot be 0.")
    direction = 1 if int(last) >= int(first) else -1
    width = len(first) if len(first) > 1 and first.startswith("0") else 0
    return range(int(first), int(last) + direction, direction * abs(int(step or 1))), width
