"""Puts type annotations and units into words."""

from __future__ import annotations

import dataclasses
import functools
import json
import operator
import re
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal

from gpuco.model.plain import Between
from tools.reference.markdown import either

SCALARS = {str: "text", int: "whole number", float: "number", bool: "true or false", Any: "any value"}
NO_UPPER_BOUND = 2**31  # what `Count` has in place of none
# By the end of a key's name. The first that fits counts.
UNITS = {
    "_gbit_s": "Gbit/s",
    "_mib_s": "MiB/s",
    "_c_per_w": "°C per W",
    "_c_per_w_of": "°C per W",
    "_s": "seconds",
    "_seconds": "seconds",
    "_ms": "milliseconds",
    "_days": "days",
    "_gpu_hours": "GPU hours",
    "_mib": "MiB",
    "_c": "°C",
    "_w": "W",
    "_wh": "Wh",
    "_mhz": "MHz",
    "_pct": "%",
}


def unit_of(key: str) -> str:
    return next((unit for ending, unit in UNITS.items() if f"_{key}".endswith(ending)), "")


def is_record(hint: Any) -> bool:
    return typing.is_typeddict(hint) or (isinstance(hint, type) and dataclasses.is_dataclass(hint))


def records_in(hint: Any) -> Iterator[type]:
    """Yield the dataclasses and TypedDicts that an annotation names."""
    if is_record(hint):
        yield hint
    for part in typing.get_args(hint):
        yield from records_in(part)


@dataclasses.dataclass(frozen=True)
class Format:
    """The words of TOML or of JSON for types."""

    mapping: str
    null: str | None
    record: Callable[[type], str]

    def describe(self, hint: Any) -> str:
        # Sorted, since `typing` caches equal unions, and so their order depends on what was imported first.
        words = sorted(set(self._alternatives(hint)))
        present = either([word for word in words if word != self.null])
        return f"{present}; or {self.null}" if self.null in words else present

    def _alternatives(self, hint: Any) -> list[str]:
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if origin is Annotated:
            bounds = "".join(_range(note) for note in parts[1:] if isinstance(note, Between))
            return [word + bounds for word in self._alternatives(parts[0])]
        if origin in (typing.Union, types.UnionType):
            return [word for part in parts for word in self._alternatives(part)]
        if origin is Literal:
            return [f"`{json.dumps(part)}`" for part in parts]
        if origin in (list, tuple, Sequence):
            item = functools.reduce(operator.or_, (part for part in parts if part is not ...))
            return [f"list of {self._item(item)}"]
        if origin is dict:
            return [f"{self.mapping} of {self._item(parts[1])}"]
        if hint is type(None):
            return [self.null] if self.null else []
        return [self.record(hint) if is_record(hint) else SCALARS[hint]]

    def _item(self, hint: Any) -> str:
        words = self.describe(hint)
        return (
            f"({words})"
            if self._alternatives(hint)[1:]
            else re.sub(r"^(whole number|number|list|object)", r"\1s", words)
        )


def _range(bounds: Between) -> str:
    low, high = (f"{end:f}".rstrip("0").rstrip(".") for end in (bounds.low, bounds.high))
    return f", {low} or more" if bounds.high >= NO_UPPER_BOUND else f" from {low} to {high}"
