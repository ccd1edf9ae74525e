"""A server that runs outside gpuco, and whose cards gpuco may borrow while it is idle."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from gpuco.model.plain import Between, Seconds

LoanPhase = Literal["freeing", "lent", "restoring", "returned"]
SHORTEST_PROCESS, LONGEST_TEXT = 3, 10_000


@dataclass(frozen=True)
class Server:
    process: str
    """Text in the command line of its processes, or of their ancestors."""
    free: str
    """The line of shell that makes it free its memory."""
    restore: str
    """The line of shell that brings it back."""
    idle_s: Seconds = 300.0
    """How long it must have been idle before jobs borrow its cards."""
    timeout_s: Annotated[float, Between(1, 86_400)] = 300.0
    """How long each of the two commands may take, in real time."""
    user: str | None = None
    """[Who runs the commands](variables.md#a-servers-commands). If not set, the owner of the config file."""
    process_user: str | None = None
    """Whose processes can be the server's. If not set, those of `user` and of root."""


def server_problems(servers: Mapping[str, Server]) -> Iterator[str]:
    """Yield what is wrong with the `[servers.NAME]` tables, each with its key and its remedy."""
    names: dict[tuple[str, str | None], str] = {}
    for name, server in servers.items():
        if not re.fullmatch(r"\w[\w.+-]{0,63}", name, re.ASCII):
            yield f"servers.{name[:80]!r} cannot name a server. Use up to 64 letters, digits, and . + - _"
        for key, text in vars(server).items():
            if isinstance(text, str) and (problem := _text_problem(key, text)):
                yield f"servers.{name}.{key} {problem}"
        if (first := names.setdefault((server.process, server.process_user or server.user), name)) != name:
            yield f"servers.{name}.process is that of servers.{first} too. Add what tells them apart, such as a port."


def _text_problem(key: str, text: str) -> str | None:
    if "\0" in text:
        return "has a NUL character. Remove it."
    if odd := re.search(r"[^\S \t\n]|[\u200b\ufeff]", text):  # as in a line that was copied from a web page
        return f"has U+{ord(odd[0]):04X}, which the shell does not take for a space. Type a plain one, or remove it."
    if len(text) > LONGEST_TEXT:
        return f"is over {LONGEST_TEXT:,} characters long. Shorten it, or put a long command in a script."
    if key == "process" and len(text.strip()) < SHORTEST_PROCESS:
        return 'is too short to tell the server from other processes. Give more of its command, as in "ollama serve".'
    if not text.strip():
        return 'is empty. Give a line of shell, or "true" for none.' if "user" not in key else "is empty. Name a user."
    return None
