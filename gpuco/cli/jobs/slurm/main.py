"""Runs one of Slurm's commands, and reports its errors as Slurm does."""

from __future__ import annotations

import importlib
import os
import sys

import gpuco
from gpuco.common.errors import GpucoError
from gpuco.common.text import printable
from gpuco.integrations.slurm.options import BadOptionError

SLURM_VERSION = "22.05.8"  # whose formats these follow; tools choose their options by it


def run(name: str, words: list[str]) -> int:
    """Run the command, and return its exit status.

    The commands follow the options and formats of Slurm SLURM_VERSION. An option or field that they lack is refused by
    name. Errors exit with 1, or with 255 if `sbatch` or `srun` cannot read or obey an option.

    `sbatch`, `srun` and `sinfo` start an agent if none runs. The others fail while the agent is stopped or restarts. So
    the loop `while squeue -h -j $id | grep -q .` ends then too. Use `sbatch --wait` or `gpuco wait $id`, which wait
    through a restart.
    """
    command = importlib.import_module(f"gpuco.cli.jobs.slurm.{name}")
    if words[:1] in (["--version"], ["-V"]):
        print(f"slurm {SLURM_VERSION}")
        print(f"{name}: this is gpuco {gpuco.__version__}, in Slurm's place.", file=sys.stderr)
        return 0
    if words[:1] in (["--help"], ["--usage"]):
        print(f"{command.__doc__}\n\nThis is gpuco's {name}. It knows these options:\n{command.OPTIONS.listing()}")
        return 0
    try:
        return int(command.run(words))
    except BrokenPipeError:  # as in `squeue | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (GpucoError, ValueError, OSError) as error:
        print_error(name, str(error))
        if isinstance(error, BadOptionError) and name in ("sbatch", "srun"):
            return error.SLURM_STATUS
    return 1


def print_error(name: str, text: str) -> None:
    print(f"{name}: error: {printable(text.rstrip('.'))}{'' if text.endswith('?') else '.'}", file=sys.stderr)
