"""Reads the manual's table of differences."""

import fnmatch
import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/concepts/differences.md"


def entries():
    """Return what the first column names: each variable, or else the whole cell."""
    (table,) = re.findall(r"(?m)(?:^\|.*\n)+", PAGE.read_text())
    cells = [row.split("|")[1].strip() for row in table.splitlines()[2:]]
    return [entry for cell in cells for entry in re.findall("`(.*?)`", cell) or [cell]]


def entry_for(variable):
    return next(
        (entry for entry in entries() if fnmatch.fnmatchcase(variable, entry)), f"{variable}, which is unlisted"
    )
