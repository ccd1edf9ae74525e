"""Converts dataclasses to and from the dicts and lists of TOML and JSON. The annotations are the schema."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import sys
import types
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeVar

T = TypeVar("T")
_Reader = Callable[[Any, str], Any]


class SchemaError(ValueError):
    def __init__(self, key: str, problem: str, given: object = None) -> None:
        super().__init__(f"{key}: {problem}" if key else problem)
        self.key, self.given = key, given


@dataclasses.dataclass(frozen=True)
class Between:
    """The allowed range of a number, ends included."""

    low: float
    high: float = math.inf


Seconds = Annotated[float, Between(0)]
Percent = Annotated[float, Between(0, 100)]
Share = Annotated[float, Between(0, 1)]
Watts = Annotated[float, Between(0, 10_000)]
Celsius = Annotated[float, Between(-50, 150)]
Count = Annotated[int, Between(0, 2**31)]
LARGEST = 1e19  # of a number whose type has no upper bound, so that no sum of them overflows
Metric = Annotated[float, Between(-sys.float_info.max, sys.float_info.max)]  # a loss that diverges can be any size


def to_plain(value: Any) -> Any:
    """Convert a value to dicts and lists. Fields that are None are left out, since TOML cannot hold them."""
    if isinstance(value, (str, int, float)) or value is None:
        return value
    if isinstance(value, (tuple, list)):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    return {key: to_plain(item) for key, item in vars(value).items() if item is not None}


def from_plain(cls: type[T], data: object, key: str = "") -> T:
    """Build `cls` from `data`, or raise a SchemaError that names the key and what it allows."""
    return typing.cast(T, _reader(typing.cast(Any, cls))(data, key))


def keyword_arguments(function: Callable[..., object], data: object) -> dict[str, Any]:
    """Validate `data` as the keyword arguments of `function` after its first parameter, and return them."""
    return typing.cast(dict[str, Any], _keywords_reader(function, 1)(data, ""))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a hint for an error about `word`: the closest choice, and all the allowed ones."""
    names = sorted(choices)
    import difflib  # only errors need it, and an idle agent's memory counts

    nearest = difflib.get_close_matches(word, names, n=1, cutoff=0.5)
    allowed = f"Allowed: {', '.join(names)}."
    return f"Did you mean {nearest[0]!r}? {allowed}" if nearest else allowed


@functools.cache
def _reader(hint: Any) -> _Reader:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _scalar_reader(parts[0], parts[1])
    if origin is Literal:
        return functools.partial(_read_choice, parts)
    if origin in (typing.Union, types.UnionType):
        (present,) = (_reader(part) for part in parts if part is not type(None))
        return lambda data, key: None if data is None else present(data, key)
    if origin is tuple:
        return functools.partial(_read_list, _reader(parts[0]))
    if origin is dict:
        return functools.partial(_read_table, _reader(parts[1]))
    if dataclasses.is_dataclass(hint):
        build: Any = hint
        read_fields = _keywords_reader(build, 0)
        return lambda data, key: build(**read_fields(data, key))
    return _scalar_reader(hint, Between(-math.inf))


def _scalar_reader(kind: type, bounds: Between) -> _Reader:
    wanted = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}[kind]
    if bounds.high < 2**31:
        wanted += f" from {bounds.low:.10g} to {bounds.high:.10g}"
    elif bounds.low > -math.inf:
        wanted += f", {bounds.low:g} or more"
    accepted = (int, float) if kind is float else (kind,)
    numeric, largest = kind in (int, float), LARGEST if bounds.high == math.inf else math.inf

    def read(data: Any, key: str) -> Any:
        if type(data) in accepted and (not numeric or (bounds.low <= data <= bounds.high and abs(data) < largest)):
            return kind(data)
        raise SchemaError(key, f"must be {wanted}, not {_short_repr(data)}.", data)

    return read


def _read_choice(choices: tuple[str, ...], data: Any, key: str) -> Any:
    if data not in choices:
        raise SchemaError(key, f"cannot be {_short_repr(data)}. {suggest(str(data), choices)}")
    return data


def _read_list(read_item: _Reader, data: Any, key: str) -> tuple[Any, ...]:
    if not isinstance(data, list):
        raise SchemaError(key, f"must be a list in [brackets], not {_short_repr(data)}.")
    return tuple(read_item(item, f"{key}[{position}]") for position, item in enumerate(data))


def _read_table(read_item: _Reader, data: Any, key: str) -> dict[str, Any]:
    return {name: read_item(item, _child_key(key, name)) for name, item in _table(data, key).items()}


@functools.cache
def _keywords_reader(function: Any, skipped: int) -> _Reader:
    hints = typing.get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    readers = {parameter.name: _reader(hints[parameter.name]) for parameter in parameters}
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]

    def read(data: Any, key: str) -> Any:
        values = {}
        for name, item in _table(data, key).items():
            if name not in readers:
                advice = _misplaced_key_hint(name, hints) or suggest(name, readers)
                raise SchemaError(_child_key(key, name), f"unknown key. {advice}")
            values[name] = readers[name](item, _child_key(key, name))
        for name in required:
            if name not in values:
                raise SchemaError(_child_key(key, name), f"is missing. Required: {', '.join(required)}.")
        return values

    return read


def _misplaced_key_hint(name: str, hints: dict[str, Any]) -> str | None:
    for table, hint in hints.items():
        if dataclasses.is_dataclass(hint) and name in {field.name for field in dataclasses.fields(hint)}:
            return f"It belongs under [{table}]."
    return None


def _table(data: Any, key: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise SchemaError(key, f"must be a table of keys, not {_short_repr(data)}.")
    return data


def _child_key(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _short_repr(data: object) -> str:
    text = str(data).lower() if isinstance(data, bool) else repr(data)
    return text if len(text) <= 60 else text[:57] + "..."
