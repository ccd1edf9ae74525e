"""Finds the placeholder that was meant for a parameter which a command does not use."""

from __future__ import annotations

import re

from gpuco.common.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

# A name in braces, perhaps with a format of Python's, as in {seed:03d}
IN_BRACES = r"(?<![$%@\\])\{(\s*[^\W\d][\w .-]{0,60}?\s*)(![rs]|:[<>^]?(?:0\d+|[\d.,]*[defgsx]))?\}"
AWK_STATEMENTS = ("print", "next", "exit", "getline")


def refuse_near_misses(text: str, unused: Collection[str], names: Collection[str]) -> None:
    """Refuse a placeholder that differs from an unused parameter's by case, spaces, dashes, a format or a typo."""
    for found in re.finditer(IN_BRACES, text):
        typed = found[1].strip()
        if found[0][1:-1] in names or typed in AWK_STATEMENTS or _is_a_variable_of_code(typed, text):
            continue
        for name in (name for name in unused if not re.search(rf"GPUCO_PARAM_{name}\b", text)):
            if _is_near(_folded(typed), _folded(name)):
                raise InputError(
                    f"{found[0]} would stay as it is, since the parameter is named {name}. Write {{{name}}}. "
                    "If the braces mean something else, rename the parameter."
                )


def _is_a_variable_of_code(name: str, text: str) -> bool:
    """Whether the braces are those of an f-string, whose program gives the name a value."""
    name = re.escape(name)
    is_bound = re.search(rf"(?<![\w.-]){name}\s*=(?!\{{)|\b(?:for|as|import|lambda)\s[\w, ]*\b{name}\b", text)
    return bool(is_bound and re.search(r"""\bf\\?["']|\.format\(""", text))


def _folded(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).casefold()


def _is_near(typed: str, name: str) -> bool:
    """Short names are alike by chance, so the longer they are, the more slips count."""
    if max(len(typed), len(name)) < 4:
        return sorted(typed) == sorted(name) or (len(name) > 1 and f"{name}s" == typed) or f"{typed}s" == name
    return _slips(typed, name) <= (2 if min(len(typed), len(name)) >= 8 else 1)


def _slips(one: str, other: str) -> int:
    """Count the letters that are added, dropped, changed or swapped with the next."""
    rows = [list(range(len(other) + 1))]
    for i, letter in enumerate(one, 1):
        row = [i]
        for j, its_letter in enumerate(other, 1):
            row.append(min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != its_letter)))
            if i > 1 and j > 1 and (letter, its_letter) == (other[j - 2], one[i - 2]):
                row[-1] = min(row[-1], rows[-2][j - 2] + 1)
        rows.append(row)
    return rows[-1][-1]
