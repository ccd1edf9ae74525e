"""Reads the rules that a docstring states for users. Its first paragraph is for those who read the code."""

from __future__ import annotations

import ast
import importlib
import inspect
import operator
import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from tools.reference.markdown import either
from tools.reference.meanings import IncompleteError

ROOT = Path(__file__).parents[2]


def look_up(place: str) -> Any:
    """Return what a place such as `queue.notices` or `common.paths:Home` names in gpuco."""
    module_name, _, name = place.partition(":")
    module = importlib.import_module(f"gpuco.{module_name}")
    return operator.attrgetter(name)(module) if name else module


def place_of(module: ModuleType) -> str:
    return module.__name__.removeprefix("gpuco.")


def summary_of(code: object) -> str:
    """Return the first paragraph of a docstring, without its wrapping."""
    if not (docstring := inspect.getdoc(code)):
        raise IncompleteError(f"{code!r} has no docstring.")
    return " ".join(docstring.partition("\n\n")[0].split())


def rules_at(*places: str) -> str:
    """Return all but the first paragraph of each docstring, without its wrapping. Lists that meet become one."""
    text = "\n\n".join(map(_rules_at, places))
    return re.sub(r"(?m)(^- .*)\n\n(?=- )", "\\1\n", text)


def rules_in_file(path: str, class_name: str | None = None) -> str:
    """Do the same for a file that cannot be imported here, as one that needs Hydra, or for a class in it."""
    tree = ast.parse((ROOT / path).read_text())
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
    return _rules_of(ast.get_docstring(classes[class_name] if class_name else tree), path)


def quoted(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _rules_at(place: str) -> str:
    rules = _rules_of(inspect.getdoc(look_up(place)), f"gpuco.{place}")
    return _with_values(rules, look_up(place.partition(":")[0]))


def _rules_of(docstring: str | None, where: str) -> str:
    if not (rules := (docstring or "").partition("\n\n")[2]):
        raise IncompleteError(f"{where} states no rule. Add it to the docstring, after the first paragraph.")
    return re.sub(r"(?<=[^\n])\n(?![\n|]|- ) *", " ", rules)


def _with_values(rules: str, module: ModuleType) -> str:
    """Replace the names of the module's constants, so that a figure is written only once.

    A number between 0 and 1 is a share. What is in backticks stays, unless it is just the name of a text.
    """

    def value_of(word: re.Match[str]) -> str:
        if word[0][0] == "`":
            text = vars(module).get(word["name"])
            return f"`{text}`" if isinstance(text, str) else word[0]
        match vars(module).get(word[0]):
            case int() | float() as number:
                return f"{100 * number:g}%" if 0 < number < 1 else f"{number:,.10g}"
            case tuple() as names:
                return either([f"`{name}`" for name in names])
            case str() as text:
                return text
        if "_" in word[0]:
            raise IncompleteError(f"{module.__name__} has no constant {word[0]}. If it is none, put it in backticks.")
        return word[0]

    return re.sub(r"`(?P<name>[A-Z][A-Z_]+)`|`[^`]*`|\b[A-Z][A-Z_]+\b", value_of, rules)
