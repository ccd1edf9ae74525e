"""Expands `submit`'s options into the jobs of a sweep, and prints a summary of them."""

from __future__ import annotations

import argparse
import gc
import math
import shlex
from typing import Any

from gpuco.cli import output
from gpuco.client import sweep
from gpuco.client.expansion import add_sweep
from gpuco.client.script_head import warn_of_sbatch_lines
from gpuco.client.submission import Submission
from gpuco.common.errors import InputError
from gpuco.common.text import print_notice, printable
from gpuco.common.units import counted, tally_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.cli.jobs.submit.submit_json import DryRun, DryRunJob
    from gpuco.model.job import JobState
    from gpuco.protocol.replies.jobs import Submitted


def expand(submission: Submission, argv: list[str], options: argparse.Namespace, is_verbatim: bool) -> dict[str, Any]:
    """Add the sweep's jobs to `submission`. Return the request's options that mark it as a sweep."""
    if is_verbatim:
        for row in (rows := parameter_rows(options)):
            submission.add(argv, options.name, row)
        return {"is_sweep": True, "unused_parameters": list(rows[0])}
    commands: list[Any] = [" ".join(argv) if options.shell else argv]
    if options.commands and argv:
        raise InputError("--commands takes the commands from its file. Remove the command after `--`.")
    if options.commands:  # here, before any input is read, a light client passes the command on
        from gpuco.cli.jobs.submit.sweep_files import read_commands

        commands = read_commands(options.commands)
    unused = add_sweep(submission, commands, parameter_rows(options, len(commands)), options.name)
    if options.commands and not options.no_directives:
        warn_of_sbatch_lines((job["argv"] for job in submission.jobs), submission.directory)
    print_unused(unused, options)
    return {"is_sweep": True, "unused_parameters": unused}


def parameter_rows(options: argparse.Namespace, command_count: int = 1) -> list[dict[str, str]]:
    """Return each combination of the values of --csv, --param and --array."""
    gc.disable()  # this process is short-lived, and makes no cycles
    ranges = [sweep.parse_param(text) for text in options.param or ()]
    if options.array:
        numbers, max_running = sweep.parse_array(options.array)
        ranges, options.max_running = [*ranges, numbers], options.max_running or max_running
    if options.csv:
        from gpuco.cli.jobs.submit.sweep_files import read_parameters
    table = read_parameters(options.csv) if options.csv else [{}]
    sweep.check_size(command_count * len(table) * math.prod(values.count for values in ranges))
    return sweep.combine([table, *(values.axis() for values in ranges)])


def print_unused(names: list[str], options: argparse.Namespace) -> None:
    for name in (name for name in names if not (options.array and name == sweep.ARRAY_NAME)):
        print_notice(f"the command has no {{{name}}}, so the jobs get it only as $GPUCO_PARAM_{name}.")


def print_dry_run(jobs: list[dict[str, Any]], skipped: dict[JobState, int], as_json: bool) -> None:
    if as_json:
        planned: list[DryRunJob] = [
            {"command": job["argv"], "name": job["name"], "parameters": job["parameters"]} for job in jobs
        ]
        dry_run: DryRun = {"ids": [], "jobs": planned, "skipped": skipped}
        output.print_json(dry_run)
        return
    for job in jobs:
        print(printable(shlex.join(job["argv"])))
    print_notice(f"that would be {counted(len(jobs), 'job')}{_skipped_text(skipped)}. Nothing was submitted.")


def print_summary(reply: Submitted) -> None:
    group = f" in group {reply['group']}" if reply["group"] else ""
    print_notice(f"queued {counted(len(reply['ids']), 'job')}{group}{_skipped_text(reply['skipped'])}.")


def _skipped_text(skipped: dict[JobState, int]) -> str:
    return f"; skipped: {tally_text(skipped)}" if skipped else ""
