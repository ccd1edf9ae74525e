"""A command line as named values, so that two runs can be compared."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence

_SEED = re.compile(r"(^|[-_.+])(seeds?|random[-_]state)$", re.IGNORECASE)
_SIZE = re.compile(
    r"batch|model|len|size|arch|dim|width|depth|hidden|layer|head|resolution|token|seq|context|precision|dtype"
    r"|(^|[-_.])(bs|b|n)$",
    re.IGNORECASE,
)
_SIZE_VARIABLE = re.compile(r"(?!.*(KEY|TOKEN|SECRET|PASS))\w*(BATCH|MODEL|SEQ_?LEN|MAX_LEN)\w*")
_OPTION = re.compile(r"--?[^\W\d]")  # "-1" is a value
_ASSIGNMENT = re.compile(r"([-+]{0,2}[^\W\d][-\w./]*)=(.*)", re.DOTALL)


def name_arguments(words: Sequence[str]) -> dict[str, str]:
    """`--lr 0.1`, `--lr=0.1` and `lr=0.1` go by name, anything else by position. Seeds are dropped."""
    pairs: list[tuple[str, str]] = []
    awaits_value, position = False, 0
    for word in words:
        assignment = _ASSIGNMENT.fullmatch(word)
        if assignment:
            pairs.append((assignment[1], assignment[2]))
        elif _OPTION.match(word):
            pairs.append((word, ""))
        elif awaits_value:
            pairs[-1] = (pairs[-1][0], word)
        else:
            position += 1
            pairs.append((f"#{position}", word))
        awaits_value = not assignment and bool(_OPTION.match(word))
    named: dict[str, str] = {}
    for name, value in pairs:
        if not _SEED.search(name):
            named[name] = f"{named[name]} {value}" if name in named else value
    return named


def subcommand_of(words: Sequence[str]) -> str:
    """What stands in for the script of a command such as `make train`."""
    return " ".join(itertools.takewhile(re.compile(r"[A-Za-z][\w-]{0,19}").fullmatch, words[:2]))


def size_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """`BATCH_SIZE=64 python train.py` is an argument in all but name."""
    return {f"${name}": value for name, value in environment.items() if _SIZE_VARIABLE.fullmatch(name)}


def name_parameters(parameters: Mapping[str, str]) -> dict[str, str]:
    """So is a sweep's parameter that the job reads from its environment."""
    return {f"${name}": value for name, value in parameters.items() if not _SEED.search(name)}


def differing(one: dict[str, str], other: dict[str, str]) -> frozenset[str]:
    return frozenset(name for name, _ in one.items() ^ other.items())


def suggests_size(name: str) -> bool:
    """A positional argument has no name to go by, so it may be a size too."""
    return name.startswith("#") or bool(_SIZE.search(name))
