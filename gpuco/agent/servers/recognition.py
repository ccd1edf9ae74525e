"""Tells which of the config's servers a process belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuco.model.plain import Count
from gpuco.queue.ports import Processes


@dataclass(frozen=True)
class Pattern:
    name: str
    text: str
    uids: tuple[Count, ...]  # anyone can give a process any command line, so only these users' count


def server_of(processes: Processes, pid: int, patterns: Sequence[Pattern]) -> str | None:
    """Return the server whose text is in the command line of the process, or else of its nearest such ancestor.

    Only ancestors in its own session count: `tmux new "vllm serve"` is also the parent of every later window.
    """
    if not (patterns and (process := processes.look_up(pid))):
        return None
    session, uid = process.session, processes.uid_of(pid)
    possible = sorted((each for each in patterns if uid in each.uids), key=lambda each: -len(each.text))
    while possible and process and process.session == session:
        line, uid = " ".join(processes.arguments_of(process.pid)), processes.uid_of(process.pid)
        if found := next((each for each in possible if each.text in line and uid in each.uids), None):
            return found.name
        process = processes.look_up(process.parent)
    return None
