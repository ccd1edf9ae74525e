"""Gives a command its kind and its default name, for a real submission and for a recorded run alike."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Sequence

from gpuco.common.limits import NAME_LENGTH
from gpuco.learn.arguments import subcommand_of
from gpuco.model.job import Kind


def kind_and_name(user: str, directory: str, program: str, script: str, arguments: Sequence[str]) -> tuple[Kind, str]:
    """Return the kind of a command, and the name of a job that was given none. `script` is "" if it runs none."""
    return _kind_and_name(user, directory, program, script, "" if script else subcommand_of(arguments))


@functools.lru_cache(maxsize=64)  # a sweep asks the same for each of its jobs
def _kind_and_name(user: str, directory: str, program: str, script: str, subcommand: str) -> tuple[Kind, str]:
    kind = Kind(user, directory, _tidy(program), _tidy(script) or subcommand)
    return kind, (f"{posixpath.basename(kind.program)} {subcommand}" if subcommand else kind.label)[:NAME_LENGTH]


def _tidy(path: str) -> str:
    return path and posixpath.normpath(path)
