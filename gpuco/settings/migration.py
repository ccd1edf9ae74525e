"""Brings the settings files that an earlier version wrote up to date as they are read. The files stay as they are."""

from __future__ import annotations

from typing import Any

# By the name of the class that a file is read into: the paths of the keys that mean nothing any more
RETIRED_KEYS: dict[str, list[tuple[str, ...]]] = {
    "Policy": [("order", "look_ahead_steps")],
    "Membership": [("is_encrypted",)],  # every cluster that gpuco starts now has TLS
}


def migrated(cls: type, table: Any) -> Any:
    for path in RETIRED_KEYS.get(cls.__name__, ()):
        table = _without(table, *path)
    return table


def _without(table: Any, key: str, *inner_path: str) -> Any:
    if not (isinstance(table, dict) and key in table):
        return table
    if inner_path:
        return table | {key: _without(table[key], *inner_path)}
    return {name: value for name, value in table.items() if name != key}
