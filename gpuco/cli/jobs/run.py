"""Wait for a card, then run a command in this terminal, with its input, Ctrl-C and exit status as usual.

The card is released when the command ends or the terminal goes. It has the card to itself unless you give
--vram or a part of a GPU.
"""

from __future__ import annotations

import argparse

from gpuco.cli.jobs import job_options, submit
from gpuco.cli.jobs.foreground import run_in_foreground
from gpuco.cli.jobs.submit import directives
from gpuco.cli.jobs.submit.notices import print_notices
from gpuco.cli.parser import Parser, command_after_dashes
from gpuco.client import resource_request
from gpuco.client.queue_choice import await_lab_jobs
from gpuco.client.routing import note_submission
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot.capture import take_snapshot
from gpuco.client.submission import Submission, inherited_environment, shell_command
from gpuco.common.paths import Home
from gpuco.protocol import requests

EXAMPLES = """
gpuco run -- python -m pdb train.py
gpuco run --gpus 2 --time 2h -- bash
"""


def configure(parser: Parser) -> None:
    parser.usage = "gpuco run [OPTIONS] -- COMMAND..."
    job_options.add_options(parser, "run", no_directives="ignore the script's #gpuco lines")
    parser.add_command()


def run(options: argparse.Namespace) -> int:
    home, environment, argv = Home(), inherited_environment(), command_after_dashes(options.command, "run")
    argv = shell_command(" ".join(argv), environment) if options.shell else argv
    if not options.no_directives:
        submit.configure(parser := Parser("gpuco submit", None, ""))
        directives.apply(options, argv, parser, takes_sbatch=False)
    submission = Submission(environment, variables=job_options.variables(options))
    submission.add(argv, options.name)
    return run_in_foreground(home, queue(home, submission, options, {}))


def queue(home: Home, submission: Submission, options: argparse.Namespace, added: dict[str, object]) -> int:
    """Queue the job for this terminal, and return its id. `added` goes into the request's options."""
    await_lab_jobs(home, vars(options))
    request = submission.request() | resource_request.resources(vars(options))
    shares = not options.exclusive and (options.vram or isinstance(options.gpus, float))
    # Time at a prompt says nothing of the job as it usually runs.
    request["resources"] |= {"attached": True, "may_requeue": False, "purpose": "experiment", "exclusive": not shares}
    with take_snapshot(home, submission, vars(options) | {"attached": True}) as snapshot:
        request["options"] = resource_request.submit_options(vars(options)) | snapshot.options() | added
        reply = call_or_start(home, requests.SUBMIT, request)
    print_notices(reply)
    (job_id,) = reply["ids"]
    note_submission(home, to_cluster=False)
    return int(job_id)
