"""Finds the git commit of a job's directory."""

from __future__ import annotations

import os
import re
import select
import signal

from gpuco.client.submission import from_wire

GIT_TIMEOUT_S = 2.0
_COMMIT = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")


def git_commit(environment: dict[str, str]) -> str | None:
    """Return the HEAD commit of the repository that contains the working directory."""
    folder = os.getcwd()
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return _read_head(os.path.join(folder, ".git")) or _ask_git(environment)


def _read_head(git_folder: str) -> str | None:
    """Read HEAD without starting a process. Return None for work trees and packed references, which need git."""
    try:
        head = _first_line(os.path.join(git_folder, "HEAD"))
        if head.startswith(b"ref: refs/"):
            head = _first_line(os.path.join(git_folder, os.fsdecode(head[5:])))
    except (OSError, ValueError):
        return None
    return head.decode() if _COMMIT.fullmatch(head) else None


def _first_line(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, 300).strip()
    finally:
        os.close(descriptor)


def _ask_git(environment: dict[str, str]) -> str | None:
    answer_out, answer_in = os.pipe()
    try:
        pid = os.posix_spawnp(
            "git",
            ["git", "rev-parse", "--verify", "--quiet", "HEAD"],
            {"HOME": from_wire(environment.get("HOME", "/"))},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, answer_in, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ],
        )
    except OSError:
        pid = None
    os.close(answer_in)
    answer = os.read(answer_out, 100) if select.select([answer_out], [], [], GIT_TIMEOUT_S)[0] else b""
    os.close(answer_out)
    if pid:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return answer.decode(errors="replace").strip() or None
