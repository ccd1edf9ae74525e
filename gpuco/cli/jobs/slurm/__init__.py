"""Print a folder with sbatch, squeue, scancel, sacct, sinfo, srun and scontrol, to put on the PATH.

Scripts and tools that were written for Slurm then use gpuco. Nothing changes until you put it there.
"""

from __future__ import annotations

import argparse
import os

from gpuco.cli.jobs.slurm import folder, main
from gpuco.cli.parser import Parser
from gpuco.client.command import HOST_CALL
from gpuco.client.submission import SLURM_COMMAND_NAMES
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.integrations.slurm.translation import real_sbatch

EXAMPLES = """
export PATH="$(gpuco slurm):$PATH"
gpuco slurm squeue --me
"""
INSTEAD = {
    "salloc": "`gpuco run`, which waits for cards and opens a shell with them",
    "sattach": "`gpuco logs -f ID`, which follows a job's output",
    "seff": "`gpuco report ID`, which tells how well a job used its cards",
    "sprio": "`gpuco queue` for the order, and `gpuco why ID` for a job's place in it",
    "sreport": "`gpuco stats`, which sums up the use of the cards",
    "sstat": "`gpuco show ID` or `gpuco top`, which tell what a running job uses",
}


def configure(parser: Parser) -> None:
    parser.usage = "gpuco slurm [COMMAND [ARGUMENTS...]]"
    parser.add_command()


def run(options: argparse.Namespace) -> int:
    """Print the folder, or run one of its commands.

    With these on the `PATH`, submitit, hydra-submitit-launcher and snakemake-executor-plugin-slurm run unchanged.
    Their jobs get one GPU if they name none. For none, give submitit and Hydra `gpus_per_node=0`, and a Snakemake rule
    `gres="gpu:0"`.

    With `--slurm-array-jobs`, also give Snakemake `--slurm-status-command squeue`. Through `sacct` it would take the
    state of an array's first job for that of all.
    """
    if not options.command:
        print(folder.write(Home()))
        if real := real_sbatch(os.environ.get("PATH", "")):
            print_notice(f"this machine has Slurm's own {real}. This folder hides it, if it comes first on the PATH.")
        return 0
    name, *words = options.command
    if name in INSTEAD:
        raise InputError(f"gpuco has no {name}. Use {INSTEAD[name]}.")
    if name not in SLURM_COMMAND_NAMES:
        raise InputError(f"There is no Slurm command {name!r}. See `gpuco slurm --help`.")
    if HOST_CALL in os.environ and name in ("sbatch", "srun"):
        raise InputError(f"With --host, {name} would not get your code. Use `gpuco --host HOST submit SCRIPT`.")
    return main.run(name, words)
