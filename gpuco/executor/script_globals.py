"""Finds the globals of the main script that its functions and classes use."""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

from gpuco.client.main_script import MAIN_NAMES

CACHED = functools._lru_cache_wrapper


@functools.lru_cache(maxsize=1024)
def _named_in(code: CodeType) -> frozenset[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}
    return frozenset(own.union(*(_named_in(each) for each in code.co_consts if isinstance(each, CodeType))))


def used_by(function: FunctionType) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in _named_in(function.__code__) if name in function.__globals__}


def reached_from(values: Iterable[object]) -> dict[str, Any]:
    """Return the globals that these use, themselves or through other functions and classes of the script."""
    namespace = vars(sys.modules["__main__"])
    reached: dict[str, Any] = {}
    waiting, seen = list(values), {}
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, FunctionType) and value.__globals__ is namespace:
            reached |= (used := used_by(value))
            waiting += used.values()
        waiting += _parts(value)
    return reached


def _parts(value: object) -> list[object]:
    """Return what may hold more of the script's code."""
    if isinstance(value, FunctionType):
        parts = [getattr(value, "__wrapped__", None)]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                parts.append(cell.cell_contents)
        return parts
    if isinstance(value, type):
        return [*value.__bases__, *vars(value).values()] if value.__module__ in MAIN_NAMES else []
    if isinstance(value, (CACHED, classmethod, staticmethod)):
        return [value.__wrapped__]
    if isinstance(value, (functools.partial, functools.cached_property)):
        return [value.func]
    return [value.fget, value.fset] if isinstance(value, property) else [type(value)]
