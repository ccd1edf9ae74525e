"""Marks that say of a reply's key who may see it and whether it is a time, and what follows from them."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Mark:
    is_private: bool = False
    is_time: bool = False


Public = Annotated[T, Mark()]
Private = Annotated[T, Mark(is_private=True)]  # for the job's owner and administrators
Time = Annotated[T, Mark(is_time=True)]  # public, and on the clock of the agent that sent it


@dataclass(frozen=True)
class Key:
    name: str
    mark: Mark | None
    is_list: bool
    is_table: bool  # a dict whose keys are data, such as the names of a job's metrics
    view: type | None  # the TypedDict that it holds, alone or in a list


@functools.cache
def keys_of(view: type) -> list[Key]:
    return [_key(name, hint) for name, hint in typing.get_type_hints(view, include_extras=True).items()]


def nested_keys(view: type) -> Iterator[Key]:
    """Yield the keys of a TypedDict, and those of all that it holds."""
    for key in keys_of(view):
        yield key
        yield from nested_keys(key.view) if key.view else ()


@functools.cache
def hider(view: type) -> Callable[[Any], None]:
    """Return a function that blanks the private keys of such a view, in place."""
    private = [key for key in keys_of(view) if key.mark and key.mark.is_private]
    inner = [(key, hider(key.view)) for key in keys_of(view) if key.view and key not in private]

    def hide(value: dict[str, Any]) -> None:
        for key in private:
            value[key.name] = [] if key.is_list else {} if key.is_table else None
        for key, hide_inner in inner:
            if held := value.get(key.name):
                for each in held if key.is_list else [held]:
                    hide_inner(each)

    return hide


def _key(name: str, hint: Any) -> Key:
    mark = None
    if typing.get_origin(hint) is Annotated:
        hint, *notes = typing.get_args(hint)
        mark = next((note for note in notes if isinstance(note, Mark)), None)
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    candidates = parts if origin in (list, typing.Union, types.UnionType) else (hint,)
    is_table = origin is dict or (origin is not list and any(typing.get_origin(each) is dict for each in candidates))
    return Key(name, mark, origin is list, is_table, next(filter(typing.is_typeddict, candidates), None))
