"""Stands before DeepSpeed's launcher, which takes a port only as an option, and card 0 first if it has --num_gpus.

DeepSpeed gets the job's port as `--master_port`. Its `--num_gpus N` means the first N of the job's cards. gpuco cannot
reach one that a script calls by its path, one behind `uv run`, `sudo` or Apptainer, or one that Python or make starts.
Give that `--master_port $GPUCO_PORT`, and no `--num_gpus`.
"""

from __future__ import annotations

import os
import signal
import sys

from gpuco.client.programs.files import Files
from gpuco.client.programs.launchers import Launcher
from gpuco.client.programs.variables import VISIBLE
from gpuco.client.submission import inherited_environment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

COMMANDS_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin")


def adjusted(words: list[str], environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return the command to run, and the variables to change. It raises ValueError if the job has too few cards."""
    launcher = Launcher.parse(words)
    if not launcher or launcher.spans_nodes(os.curdir):
        return words, {}
    dropped, changed = set[int](), {}
    if cards := list(filter(None, environment.get(VISIBLE, "").split(","))):
        typed = launcher.value_of("num_gpus") or ""
        if (count := int(typed) if typed.isdecimal() else 0) > len(cards):
            raise ValueError(f"it has --num_gpus {count}, and the job has {len(cards)}. Submit it with --gpus {count}")
        # DeepSpeed refuses --num_nodes beside the variable.
        dropped, changed = launcher.places_of("num_gpus", "num_nodes"), {VISIBLE: ",".join(cards[: count or None])}
    port = environment.get("GPUCO_PORT") if launcher.value_of("master_port") is None else None
    at, kept = launcher.options_at, [word for place, word in enumerate(words) if place not in dropped]
    return [*kept[:at], *(["--master_port", port] if port else []), *kept[at:]], changed


def run(words: list[str]) -> int:
    """Become the launcher. Return an exit status only if that fails."""
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in inherited_environment().items()}
    try:
        words, changed = adjusted(words, environment)
    except ValueError as error:
        print(f"gpuco: cannot start DeepSpeed: {error}.", file=sys.stderr)
        return 2
    folders = (each for each in environment.get("PATH", os.defpath).split(":") if each != COMMANDS_FOLDER)
    path = words[0] if "/" in words[0] else Files.find(words[0], {"PATH": ":".join(folders)})
    if environment.get("_") in (sys.executable, os.path.join(COMMANDS_FOLDER, words[0])):  # what bash has started
        changed["_"] = path
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(path, words, environment | changed)
    except OSError as error:
        print(f"{words[0]}: {error.strerror if path else 'command not found'}", file=sys.stderr)
        return 127
