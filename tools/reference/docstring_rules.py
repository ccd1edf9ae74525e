"""Takes a rule for users from the docstring of the code that implements it.

A docstring's first paragraph is for those who read the code. The paragraphs after it are the rule.
"""

from __future__ import annotations

import inspect
import re

from tools.reference.meanings import IncompleteError


def summary_of(code: object) -> str:
    return " ".join(_docstring(code).partition("\n\n")[0].split())


def rule_of(*code: object) -> str:
    """Return the rules of modules, classes or functions. Those that are lists make one list."""
    return re.sub(r"(?m)^(- .*)\n\n(?=- )", r"\1\n", "\n\n".join(map(_rule, code)))


def _rule(code: object) -> str:
    if not (text := _docstring(code).partition("\n\n")[2]):
        raise IncompleteError(f"{code!r} states no rule. Add a second paragraph to its docstring.")
    unwrapped = re.sub(r"(?<!\n)\n(?!\n|- ) *", " ", text)
    return re.sub(r"`([A-Z][A-Z_]+)`", lambda match: _constant(code, match[1]), unwrapped)


def _docstring(code: object) -> str:
    if not code.__doc__:
        raise IncompleteError(f"{code!r} has no docstring.")
    return inspect.cleandoc(code.__doc__)


def _constant(code: object, name: str) -> str:
    """Return the value of a constant that a rule names. A number below 1 is a share."""
    match getattr(inspect.getmodule(code), name, None):
        case str(text):
            return f"`{text}`"
        case int(number) | float(number):
            return f"{100 * number:g}%" if 0 < number < 1 else f"{number:,g}"
    raise IncompleteError(f"The docstring of {code!r} names {name}, which is no constant of its module.")
