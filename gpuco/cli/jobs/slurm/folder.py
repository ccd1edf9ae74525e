"""Writes the folder of commands for the PATH. Those in the package rely on variables that only a job has."""

from __future__ import annotations

import os
import shlex
import sys
import zlib

from gpuco.client.submission import SLURM_COMMAND_NAMES
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.integrations.slurm.job import COMMANDS_FOLDER


def write(home: Home) -> str:
    """Return the folder, which is this installation's own, so that two environments do not change each other's."""
    start = shlex.join([sys.executable, "-I", os.path.join(COMMANDS_FOLDER, "slurm_command.py")])
    is_shared = home.is_system and home.chosen  # the system agent's folder, where users cannot write
    parent = os.path.expanduser("~/.local/state/gpuco") if is_shared else home.own_dir
    folder = os.path.join(parent, f"slurm-{zlib.crc32(os.fsencode(start)):08x}")
    if ":" in folder:
        raise GpucoError(f"{folder} has a colon, so it cannot be on the PATH. Set GPUCO_HOME to a folder without one.")
    try:
        os.makedirs(parent, 0o700, exist_ok=True)
        os.makedirs(folder, 0o755, exist_ok=True)
        for name in SLURM_COMMAND_NAMES:
            # These two pass the environment on, and dash would drop exported functions, such as `module`.
            # With -p, bash does not run $BASH_ENV, whose output would mix with theirs.
            shell = "/bin/bash -p" if name in ("sbatch", "srun") else "/bin/sh"
            _write_command(os.path.join(folder, name), os.fsencode(f'#!{shell}\nexec {start} {name} "$@"\n'))
    except OSError as error:
        raise GpucoError(f"Cannot write {folder}: {error.strerror}. Make room there, or fix its permissions.") from None
    return folder


def _write_command(path: str, text: bytes) -> None:
    """Replace it whole, since another shell may be running it."""
    if os.access(path, os.X_OK):
        with open(path, "rb") as file:
            if file.read() == text:
                return
    with open(draft := f"{path}.{os.getpid()}", "wb") as file:
        file.write(text)
    os.chmod(draft, 0o755)
    os.replace(draft, path)
