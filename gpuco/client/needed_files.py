"""What a node must have, by path alone, to run a cluster's job: its directory, its program and its script."""

from __future__ import annotations

import os

from gpuco.client.command import SCRIPT_ENDINGS
from gpuco.client.submission import from_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container

    IsKept = Callable[[str, tuple[str, ...], str, str], bool]  # by store, packs, directory and name

DEFAULT_SEARCH_PATH = "/bin:/usr/bin"


def program_and_script(
    program: str, script: str, files: Container[str], is_kept: Callable[[str], bool]
) -> tuple[str, str]:
    """Return the two, each empty if a node need not have it, as when the job's snapshot does."""
    is_needed = script in files and script.endswith(SCRIPT_ENDINGS) and not is_kept(script)
    program = "" if "/" in program and program.endswith(SCRIPT_ENDINGS) and is_kept(program) else program
    return program, script if is_needed else ""


def lack_by_path(directory: str, program: str, search_path: str, script: str) -> str | None:
    """Say which is missing on this machine. The program and the script may be empty."""
    if not (os.path.isdir(folder := local_path(directory)) and os.access(folder, os.X_OK)):
        return f"no directory {directory}"
    if program and not find_program(folder, local_path(program), local_path(search_path)):
        return f"no program {masked(program)}"
    return f"no file {script}" if script and not os.path.exists(os.path.join(folder, local_path(script))) else None


def find_program(directory: str, program: str, search_path: str) -> str | None:
    folders = [""] if "/" in program else search_path.split(":")
    paths = (os.path.join(directory, folder, program) for folder in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def local_path(text: str) -> str:
    return text if text.isascii() else os.fsdecode(from_wire(text))


def masked(word: str) -> str:
    from gpuco.common.masking import Secrets

    return Secrets().mask_words([word])[0]
