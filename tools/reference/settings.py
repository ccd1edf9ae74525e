"""The pages of the keys of the config, of policies and of GPU profiles."""

from __future__ import annotations

import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Iterator
from typing import Any

from gpuco.agent.settings import FIXED_AT_START
from gpuco.model.config import Config
from gpuco.model.lab import with_lab_keys
from gpuco.model.policy import Policy
from gpuco.model.profile import GpuProfile
from tools.reference.hints import Format, records_in, unit_of
from tools.reference.markdown import blocks, table
from tools.reference.meanings import meaning_of

KeyPath = tuple[str, ...]
TOML = Format(mapping="table", null=None, record=lambda _: "table")
HEADERS = ("Key", "Type", "Unit", "Default", "Meaning", "Notes")

CONFIG = """
# Config

These are the keys of `config.toml`. All are optional, unless a table says that one is required.
[Configuration](../how-to/install.md#configure) says where the file is, and how to apply a change.

| Note | Meaning |
|---|---|
| lab | In [a lab](../how-to/lab.md), the head's file sets this key for every node. Each node sets the others. |
| restart | The agent must be [restarted](../how-to/install.md#upgrade). Other keys need only `gpuco agent --reload`. |
"""
POLICY = """
# Policy

These are the keys of [a policy's file](../how-to/install.md#configure).
In a lab, the head's policy holds on every node.

One more key, `extends`, names another policy. The keys that you leave out then have their values from that one.
Without it they have the defaults below, which are those of `balanced`.
"""
GPU_PROFILES = """
# GPU profiles

These are the keys of [a GPU profile](../how-to/install.md#configure). A value that the card reports always wins.
"""


def config_page() -> str:
    return blocks(CONFIG, *_Tables(_config_notes).of(Config))


def policy_page() -> str:
    return blocks(POLICY, *_Tables().of(Policy))


def gpu_profile_page() -> str:
    return blocks(GPU_PROFILES, *_Tables().of(GpuProfile))


class _Tables:
    """Describes a dataclass as TOML tables. One that is used in two places is listed only in the first."""

    def __init__(self, notes_of: Callable[[KeyPath], str] = lambda _: "") -> None:
        self._notes_of = notes_of
        self._headings: dict[type, str] = {}

    def of(self, cls: type, path: KeyPath = ()) -> Iterator[str]:
        hints = typing.get_type_hints(cls, include_extras=True)
        inner = {name: record for name, hint in hints.items() for record in records_in(hint)}
        plain = [field for field in dataclasses.fields(cls) if field.name not in inner]
        yield "" if path else "## At the top of the file"
        yield table(HEADERS, (self._row(cls, field, hints[field.name], path) for field in plain))
        for name, record in inner.items():
            origin = typing.get_origin(hints[name])
            its_path = (*path, name, "NAME") if origin is dict else (*path, name)
            heading = f"`[[{'.'.join(its_path)}]]`" if origin is tuple else f"`[{'.'.join(its_path)}]`"
            yield from (f"## {heading}", meaning_of(cls, name))
            if (first := self._headings.setdefault(record, heading)) == heading:
                yield from self.of(record, its_path)
            else:
                yield f"It has the same keys as {first}."

    def _row(self, cls: type, field: dataclasses.Field[Any], hint: Any, path: KeyPath) -> tuple[str, ...]:
        name, notes = field.name, self._notes_of((*path, field.name))
        return f"`{name}`", TOML.describe(hint), unit_of(name), _default(field), meaning_of(cls, name), notes


def _default(field: dataclasses.Field[Any]) -> str:
    value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if value is dataclasses.MISSING:
        return "required"
    if value is None:
        return "not set"
    return f"`{value:.10g}`" if isinstance(value, float) else f"`{json.dumps(value)}`"


def _config_notes(path: KeyPath) -> str:
    notes = {"lab": _is_set_by_head(path), "restart": path[0] in FIXED_AT_START or path == ("gpus", "profiles")}
    return ", ".join(note for note, applies in notes.items() if applies)


def _is_set_by_head(path: KeyPath) -> bool:
    """Change the key in a head's config, and see whether the change reaches a node."""
    changed: Any = object()
    outer = getattr(Config(), path[0])
    names = path[:1] if isinstance(outer, dict) else path[:2]
    value: Any = dataclasses.replace(outer, **{names[1]: changed}) if names[1:] else changed
    on_node = with_lab_keys(Config(), dataclasses.replace(Config(), **{names[0]: value}))
    return bool(functools.reduce(getattr, names, on_node) is changed)
