"""Recognises a command that only opens a shell."""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.client.command import SHELLS
from gpuco.client.programs.containers import ContainerRun
from gpuco.client.programs.wrappers import Unwrapped, name_of


def is_bare_shell(argv: Sequence[str]) -> bool:
    """Whether it starts a shell that is given nothing to run, as in `bash -l` or `env A=1 zsh`."""
    if container := ContainerRun.parse(argv, ("run", "exec")):
        argv = container.rest[1:]
    words = [word for word in argv[Unwrapped(argv).position :] if not word.startswith("-")]
    return len(words) == 1 and name_of(words[0]) in SHELLS
