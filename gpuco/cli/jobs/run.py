"""Wait for a card, then run a command in this terminal, with its input, Ctrl-C and exit status as usual.

The card is released when the command ends or the terminal goes. It has the card to itself unless you give
--vram or a part of a GPU. With --node it runs on that node of your cluster, and the command is by default your shell.
"""

from __future__ import annotations

import argparse
import contextlib
import os

from gpuco.cli.jobs import job_options, submit
from gpuco.cli.jobs.foreground import run_in_foreground
from gpuco.cli.jobs.submit import directives
from gpuco.cli.jobs.submit.notices import print_notices
from gpuco.cli.parser import Parser, command_after_dashes
from gpuco.client import resource_request
from gpuco.client.queue_choice import await_lab_jobs, choose_queue
from gpuco.client.routing import note_submission
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot.capture import take_snapshot
from gpuco.client.submission import Submission, inherited_environment, shell_command
from gpuco.common.paths import Home, host_name
from gpuco.protocol import requests

EXAMPLES = """
gpuco run -- python -m pdb train.py
gpuco run --gpus 2 --time 2h -- bash
gpuco run --node ws2
"""


def configure(parser: Parser) -> None:
    parser.usage = "gpuco run [OPTIONS] -- COMMAND...\n       gpuco run --node NAME [OPTIONS] [-- COMMAND...]"
    own_help = {"no_directives": "ignore the script's #gpuco lines", "node": "on this node of your cluster"}
    job_options.add_options(parser, "run", **own_help)
    parser.add_command()


def run(options: argparse.Namespace) -> int:
    environment = inherited_environment()
    if options.node and options.command in ([], ["--"]):
        options.command, options.shell = [os.environ.get("SHELL") or "/bin/sh"], False
    argv = command_after_dashes(options.command, "run")
    argv = shell_command(" ".join(argv), environment) if options.shell else argv
    if not options.no_directives:
        submit.configure(parser := Parser("gpuco submit", None, ""))
        directives.apply(options, argv, parser, takes_sbatch=False)
    home = queue_for(options)
    submission = Submission(environment, checks_programs=not home.is_cluster, variables=job_options.variables(options))
    submission.add(argv, options.name)
    return run_job(home, submission, options, {}, contextlib.nullcontext())


def queue_for(options: argparse.Namespace) -> Home:
    """Return the cluster's queue if --node names another node. Otherwise drop that option, and return this node's."""
    home = Home()
    if options.node is not None and options.node != _name_in_cluster(home):
        return choose_queue(home, vars(options))
    options.node = None
    return home


def _name_in_cluster(home: Home) -> str:
    from gpuco.client.lab_nodes import node_name
    from gpuco.cluster.membership import Membership

    if home.is_in_lab():
        return node_name(home)
    return membership.name if (membership := Membership.load(home)) else host_name()


def run_job(
    home: Home,
    submission: Submission,
    options: argparse.Namespace,
    added: dict[str, object],
    explaining: contextlib.AbstractContextManager[None],
) -> int:
    """Queue the job for this terminal, and end as it does. `added` goes into the request's options."""
    if not home.is_cluster:
        with explaining:
            job_id = _queue(home, submission, options, added)
        return run_in_foreground(home, int(job_id))
    from gpuco.client.extras import require_extra

    require_extra("cluster", ("cryptography",))
    from gpuco.cli.jobs.remote_foreground import RemoteForeground

    foreground = RemoteForeground(home, submission, options.node)
    with explaining:
        job_id = _queue(home, submission, options, added)
    return foreground.run(job_id)


def _queue(home: Home, submission: Submission, options: argparse.Namespace, added: dict[str, object]) -> str:
    if not home.is_cluster:
        await_lab_jobs(home, vars(options))
    request = submission.request() | resource_request.resources(vars(options))
    shares = not options.exclusive and (options.vram or isinstance(options.gpus, float))
    # Time at a prompt says nothing of the job as it usually runs.
    request["resources"] |= {"may_requeue": False, "purpose": "experiment", "exclusive": not shares}
    request["resources"]["attached_remotely" if home.is_cluster else "attached"] = True
    with take_snapshot(home, submission, vars(options) | {"attached": True}) as snapshot:
        request["options"] = resource_request.submit_options(vars(options)) | snapshot.options() | added
        reply = call_or_start(home, requests.SUBMIT, request)
    print_notices(reply)
    (job_id,) = reply["ids"]
    note_submission(home.node, to_cluster=home.is_cluster)
    return str(job_id)
