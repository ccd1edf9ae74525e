"""Reads the options that stand before the command, and say where it runs."""

from __future__ import annotations

import os
from typing import NamedTuple

from gpuco.common.errors import InputError


class Target(NamedTuple):
    host: str
    folder: str | None  # of the project there, if this command line names it


def split_target(words: list[str]) -> tuple[Target | None, list[str]]:
    """Return the target, or None for this machine, and the words from the command on.

    - `GPUCO_HOST`: The default of `--host`. `--host ''` means this machine again.
    """
    values, words = {"--host": os.environ.get("GPUCO_HOST", "")}, list(words)
    while words and words[0].partition("=")[0] in ("--host", "--folder"):
        flag, equals, value = words.pop(0).partition("=")
        if not (equals or words):
            raise InputError(f"{flag} needs a value, as in `gpuco --host box --folder code/project status`.")
        values[flag] = value if equals else words.pop(0)
    host, folder = values["--host"], values.get("--folder")
    if folder is not None and not (host and folder):
        raise InputError("--folder takes the project's folder on another machine, and needs --host or GPUCO_HOST.")
    if host.startswith("-") or not host.isprintable() or " " in host:
        raise InputError(f"{host!r} cannot name a host. Give a name that ssh knows, and its options in ~/.ssh/config.")
    return Target(host, folder) if host else None, words
