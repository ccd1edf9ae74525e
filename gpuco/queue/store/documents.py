"""Dataclasses and users' text are stored as JSON, which can hold bytes that are not UTF-8."""

from __future__ import annotations

import dataclasses
import json
import sqlite3
from _blake2 import blake2b  # hashlib would load OpenSSL
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from gpuco.model.plain import from_plain

T = TypeVar("T")
LISTED = "(SELECT value FROM json_each(?))"  # any number of values, as one parameter
DAMAGED = (ValueError, TypeError, KeyError, AttributeError)  # a migration leaves such a row to `salvage`
PAGE_ROWS = 1000


def _fields(value: object) -> dict[str, Any]:
    return {key: item for key, item in vars(value).items() if item is not None}


dump = json.JSONEncoder(separators=(",", ":"), default=_fields, check_circular=False).encode


def dumper(first: object) -> Callable[[object], str]:
    """`dump` for many objects that share most of their fields with the first, which are then encoded once."""
    model = _fields(first)
    shared: dict[tuple[str, ...], str] = {}

    def dump_alike(value: object) -> str:
        own = {key: item for key, item in vars(value).items() if item is not model.get(key)}
        if (keys := tuple(own)) not in shared:
            shared[keys] = dump({key: item for key, item in model.items() if key not in own})
        return f"{shared[keys][:-1]},{dump(own)[1:]}" if own and len(shared[keys]) > 2 else dump(value)

    return dump_alike


def load(cls: type[T], text: str) -> T:
    return from_plain(cls, json.loads(text))


def listed(values: Iterable[object]) -> str:
    return dump(list(values))


def _chosen_fields(value: Any) -> dict[str, Any]:
    defaults = {each.name: each.default for each in dataclasses.fields(value)}
    return {key: item for key, item in sorted(vars(value).items()) if item != defaults.get(key)}


_dump_chosen = json.JSONEncoder(separators=(",", ":"), default=_chosen_fields, check_circular=False).encode


def digest(value: object) -> int:
    """Return a key to store. It leaves out defaults, so that a field that a later version adds does not change it."""
    return int.from_bytes(blake2b(_dump_chosen(value).encode(), digest_size=8).digest(), "big", signed=True)


def in_pages(database: sqlite3.Connection, query: str) -> Iterator[tuple[Any, ...]]:
    """Yield rows that the caller may change meanwhile. The query takes a rowid, and gives the later rows in order."""
    last = 0
    while rows := database.execute(f"{query} LIMIT {PAGE_ROWS}", (last,)).fetchall():
        yield from rows
        last = rows[-1][0]


class Table:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._sql, self._sql_many = database.execute, database.executemany

    def _column(self, query: str, *values: object) -> list[Any]:
        return [row[0] for row in self._sql(query, values)]

    def _value(self, query: str, *values: object) -> Any:
        row = self._sql(query, values).fetchone()
        return row and row[0]
