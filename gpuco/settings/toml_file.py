"""Reads TOML files. Errors name the file, the key and the allowed values."""

from __future__ import annotations

import contextlib
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any, TypeVar

import tomli

from gpuco.client.values import memory_mib, seconds
from gpuco.common.errors import InputError
from gpuco.model.plain import SchemaError, from_plain
from gpuco.settings.encoding import decode_unicode
from gpuco.settings.migration import migrated

T = TypeVar("T")
MAX_BYTES = 32 << 20


def read_table(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB. Is it the right file?")
        table = tomli.loads(text := decode_unicode(data))
        if "\ufffd" not in text or "\ufffd" not in repr(table):
            return table
        from gpuco.settings.windows_encoding import decode_as_saved  # it is large, and only a value is worth it

        return tomli.loads(decode_as_saved(data, str(path)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{path} is not valid TOML: {error}. Lines look like: key = "text", or key = 1.5') from None


def build(cls: type[T], table: dict[str, Any], path: Path) -> T:
    try:
        return from_plain(cls, migrated(cls, table))
    except SchemaError as error:
        raise InputError(f"{path}: {error}{_as_number(error)}") from None


def _as_number(error: SchemaError) -> str:
    """Say what to write in place of a duration or a size as the command line takes it."""
    name = error.key.rpartition(".")[2]
    for ending, parse, unit in (("_s", seconds, "seconds"), ("_mib", memory_mib, "MiB")):
        if name.endswith(ending) and isinstance(error.given, str):
            with contextlib.suppress(ArgumentTypeError):
                return f" It is in {unit}, so write: {name} = {parse(error.given):.15g}"
    return ""
