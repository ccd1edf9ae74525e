"""Reads the rules that a docstring states for users. Its first paragraph is for those who read the code."""

from __future__ import annotations

import importlib
import inspect
import operator
import re
from collections.abc import Iterable
from typing import Any

from tools.reference.meanings import IncompleteError


def look_up(place: str) -> Any:
    """Return what a place such as `queue.notices` or `common.paths:Home` names in gpuco."""
    module_name, _, name = place.partition(":")
    module = importlib.import_module(f"gpuco.{module_name}")
    return operator.attrgetter(name)(module) if name else module


def rules_at(*places: str) -> str:
    """Return all but the first paragraph of each docstring, without its wrapping. Lists that meet become one."""
    text = "\n\n".join(map(_rules_at, places))
    return re.sub(r"(?m)(^- .*)\n\n(?=- )", "\\1\n", text)


def quoted(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _rules_at(place: str) -> str:
    if not (rules := (inspect.getdoc(look_up(place)) or "").partition("\n\n")[2]):
        raise IncompleteError(f"gpuco.{place} states no rule. Add it to the docstring, after the first paragraph.")
    return re.sub(r"(?<=[^\n])\n(?![\n|]|- ) *", " ", rules)
