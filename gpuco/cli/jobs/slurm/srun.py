"""Wait for cards, and run a command's tasks in this terminal. In an sbatch script's job, run them on its cards."""

from __future__ import annotations

import os

from gpuco.cli.jobs import run as run_command
from gpuco.cli.jobs import submit
from gpuco.cli.parser import Parser
from gpuco.client.submission import Submission, inherited_environment
from gpuco.integrations.slurm import srun as step
from gpuco.integrations.slurm.job import COMMANDS_FOLDER
from gpuco.integrations.slurm.options import SRUN
from gpuco.integrations.slurm.script import Script
from gpuco.integrations.slurm.translation import Translation

OPTIONS = SRUN
REFUSED = (*step.REFUSED, "jobid", "immediate", "hold")
OF_THE_STEP = ("output", "error", "input", "open-mode", "label", "kill-on-bad-exit")
WITHOUT_EFFECT = ("pty", "unbuffered", "quiet", "verbose", "preserve-env", "overlap", "exact", "whole")


def run(words: list[str]) -> int:
    """Start a job or a step.

    Outside a job it takes the options of a directive, and runs on one node: this one, or the one that `-w` names.
    """
    if "GPUCO_SLURM_FOLDER" in os.environ:
        return step.run(words)
    given, argv = SRUN.parse(words)
    if "jobid" in given:
        raise ValueError(
            "gpuco's srun cannot enter a running job, so it has no --jobid. The job runs as ordinary processes, "
            "so a shell on its node can look at it. `gpuco show ID` names its cards, and `gpuco logs -f ID` follows it"
        )
    for option in (option for option in given if option in REFUSED):
        raise ValueError(f"gpuco's srun has no --{option}. Remove it")
    if not argv:
        raise ValueError("there is no command. Put it after the options")
    script = Script(os.path.basename(argv[0]), "", has_file=False)
    script.override({option: given[option] for option in given if option not in OF_THE_STEP + WITHOUT_EFFECT}, "")
    slurm = Translation(script, argv, None)
    if slurm.nodes > 1:
        raise ValueError("outside a job, gpuco's srun runs on one node only. Put it in a script, and use sbatch")
    submit.configure(parser := Parser("gpuco submit", None, ""))
    options = parser.parse_args(["--nodes", "1", "--no-requeue"])
    options.node = slurm.only_node()
    slurm.apply(options, home := run_command.queue_for(options))
    fields = slurm.job_fields(options)
    fields["output"] = None  # it is this terminal
    for_step = [f"--{option}={given[option]}".rstrip("=") for option in given if option in OF_THE_STEP]
    if for_step or fields["variables"].setdefault("SLURM_NTASKS", "1") != "1":
        argv = [os.path.join(COMMANDS_FOLDER, "srun"), *for_step, "--", *argv]
    else:  # with nothing in between, a shell or a debugger has the terminal to itself
        fields["variables"] |= dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), "0") | {"SLURM_NPROCS": "1"}
    submission = Submission(slurm.environment(inherited_environment()), options.cwd, not home.is_cluster)
    submission.add(argv, options.name)
    return run_command.run_job(home, submission, options, {"slurm": fields}, slurm.explaining())
