"""Queue a command, or a sweep of them, and print the ids.

The job gets your code, arguments, directory, umask, environment and redirected input as they are now. No shell is
involved unless you ask for one. If no agent is running, one is started. A script can carry options of its own,
in lines such as `#gpuco --gpus 2` or `#SBATCH --gres=gpu:2` at its top.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import sys

from gpuco.cli.jobs import job_options
from gpuco.cli.jobs.submit import directives
from gpuco.cli.jobs.submit.notices import as_json, print_notices
from gpuco.cli.parser import Parser, command_after_dashes
from gpuco.client import resource_request, standard_input
from gpuco.client.connection import answers, call
from gpuco.client.queue_choice import asked_for, choose_queue
from gpuco.client.routing import note_submission
from gpuco.client.selectors import as_typed
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot.capture import is_kept, take_snapshot
from gpuco.client.snapshot.inputs import note_inputs
from gpuco.client.submission import Submission, inherited_environment, shell_command
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.integrations.slurm.translation import Translation
    from gpuco.model.job import JobState
    from gpuco.protocol.replies.jobs import Submitted

EXAMPLES = """
gpuco submit -- python train.py --lr 0.1
gpuco submit --gpus 2 --time 12h -- torchrun --nproc-per-node 2 train.py
gpuco submit --nodes 2 --gpus 4 -- torchrun train.py
gpuco submit --param lr=0.1,0.01 --param seed=1..10 -- python train.py --lr {lr} --seed {seed}
gpuco submit --array 1-100 --max-running 4 -- python shard.py {i}
gpuco submit --after @ --gpus 0 -- python plot.py
gpuco submit --checkpoint USR1 --estimate 3d -- python pretrain.py
gpuco submit --output logs/{id}.log -- python train.py
gpuco submit --wait --timeout 10m -- python train.py
gpuco submit --like 42 --time 2h -- --lr 0.01
gpuco submit job.sbatch
gpuco submit --shell -- 'python prepare.py && python train.py'
"""
SHORT_DESCRIPTION = """
Queue a command, or a sweep of them, and print the ids. The job gets your code, directory and
environment as they are now, so you can go on editing. If no agent is running, one is started.
"""
MOST_NEEDED = (
    *("--gpus", "--vram", "--exclusive", "--time", "--name", "--priority", "--param", "--array", "--max-running"),
    *("--after", "--at", "--retries", "--stop-if", "--notify", "--output", "--shell", "--like", "--wait"),
    *("--dry-run", "--node"),
)
FIRST_EXAMPLES = """
gpuco submit -- python train.py --lr 0.1
gpuco submit --gpus 2 --time 12h -- torchrun --nproc-per-node 2 train.py
gpuco submit --param lr=0.1,0.01 -- python train.py --lr {lr}
gpuco submit --after @ --gpus 0 -- python plot.py
gpuco submit job.sbatch
"""
ORDER_NOTICE = (
    "gpuco: jobs do not start in the order of submission; those expected to be shorter may go first. To keep an "
    "order, submit with `--after-any @`{or_else}. This note is shown only once."
)


def configure(parser: Parser) -> None:
    parser.usage = "gpuco submit [OPTIONS] -- COMMAND...\n       gpuco submit --like ID [OPTIONS] [-- MORE ARGUMENTS]"
    job_options.add_options(parser, "submit")
    parser.add_json()
    parser.add_command()
    parser.shorten_help(SHORT_DESCRIPTION, MOST_NEEDED, FIRST_EXAMPLES)
    parser.set_defaults(parser=parser)


def run(options: argparse.Namespace) -> int:
    if options.timeout is not None and not options.wait:
        raise InputError("--timeout is how long --wait waits. To end a job after a time, give --time.")
    if options.key is not None and not options.key.strip():
        raise InputError("--key is empty. Give some text that no other submission has.")
    if options.like is not None or options.unset:
        from gpuco.cli.jobs.submit.like import Copy

        copy = Copy(options)
        reply = send(copy.home, copy.submission, copy.request, options, copy.explaining())
        return _report(copy.home, copy.request, options, reply)
    argv = [] if options.commands and not options.command else command_after_dashes(options.command, "submit")
    environment = inherited_environment()
    slurm = None
    if argv and not options.no_directives:
        one_job = shell_command(" ".join(argv), environment) if options.shell else argv
        slurm = directives.apply(options, one_job, options.parser, takes_sbatch=not options.shell)
    home, submission, request = prepare(options, argv, environment, slurm)
    reply = send(home, submission, request, options, slurm.explaining() if slurm else contextlib.nullcontext())
    return _report(home, request, options, reply)


def prepare(
    options: argparse.Namespace,
    argv: list[str],
    environment: dict[bytes, bytes],
    slurm: Translation | None,
    is_verbatim: bool = False,
) -> tuple[Home, Submission, dict[str, Any]]:
    """Return the queue and the request. A verbatim one, as sbatch's is, has no placeholders and takes no input."""
    one_job = shell_command(" ".join(argv), environment) if options.shell else argv
    if slurm:
        slurm.choose_nodes(options)
    for option in ("after", "after_any", "after_failure", "after_start", "after_each"):
        if references := getattr(options, option):  # before a script's --dependency, whose ids are exact
            setattr(options, option, as_typed(references))
    if slurm:
        slurm.apply(options, asked_for(Home(), vars(options)))
        argv = one_job = slurm.argv
        environment = slurm.environment(environment)
    home = choose_queue(Home(), vars(options))
    submit_options = resource_request.submit_options(vars(options))
    submit_options |= {"slurm": slurm.job_fields(options)} if slurm else {}
    script = argv[slurm.script_position] if slurm and slurm.script_position else None
    submission = Submission(environment, options.cwd, not home.is_asked_for, script, job_options.variables(options))
    submission.script_text = slurm.text_without_file if slurm else None
    if slurm and options.nodes > 1:
        submission.add_channel_secret()
    if options.param or options.array or options.csv or options.commands:
        from gpuco.cli.jobs.submit.sweeps import expand

        submit_options |= expand(submission, argv, options, is_verbatim)
    else:
        submission.add(one_job, options.name)
    if not is_verbatim:
        submission.stdin = standard_input.capture(len(submission.jobs), options.csv, options.commands)
    request = submission.request() | resource_request.resources(vars(options)) | {"options": submit_options}
    request["resources"] |= {"requeue_at_reboot": True} if slurm and slurm.requeues_at_reboot else {}
    return home, submission, request


def send(
    home: Home,
    submission: Submission,
    request: dict[str, Any],
    options: argparse.Namespace,
    explaining: contextlib.AbstractContextManager[None],
) -> Submitted | None:
    """Return the reply, or None after a dry run. `explaining` says where the options came from, if it is refused."""
    if options.wait and options.skip_done and not options.group:
        raise InputError("--wait could not tell how the jobs end that --skip-done leaves out. Add --group NAME.")
    if options.output or "slurm" in request["options"]:
        from gpuco.client.output_file import check_and_resolve

        check_and_resolve(home, request)
    with explaining:
        if options.dry_run:
            note_inputs(submission)
            _dry_run(home, request, options)
            return None
        with take_snapshot(home, submission, vars(options)) as snapshot:
            request["options"] |= snapshot.options()
            reply = call_or_start(home, requests.SUBMIT, request, is_kept=is_kept)
    note_submission(Home(), home.is_cluster)
    return reply


def _report(home: Home, request: dict[str, Any], options: argparse.Namespace, reply: Submitted | None) -> int:
    if reply is None:
        return 0
    _print_reply(home, reply, options, is_sweep="is_sweep" in request["options"])
    if not options.wait:
        return 0
    from gpuco.cli.jobs.submit.waiting import wait_for

    return wait_for(home, reply, options)


def _print_reply(home: Home, reply: Submitted, options: argparse.Namespace, is_sweep: bool) -> None:
    if options.json and not options.wait:
        print(json.dumps(as_json(reply)))
    elif reply["ids"] and not options.json and not (options.wait and is_sweep):
        print("\n".join(map(str, reply["ids"])), flush=True)
    if (is_sweep or reply["skipped"]) and not reply.get("is_repeat"):
        from gpuco.cli.jobs.submit.sweeps import print_summary

        print_summary(reply)
    print_notices(reply)
    if reply["ids"] and not home.is_cluster and home.is_in_lab():
        from gpuco.client.lab_nodes import node_name

        print_notice(f"it is in this node's own queue. On other nodes, write {node_name(home)}:{reply['ids'][0]}.")
    if problem := reply.get("dependency_failed"):
        print_notice(f"it {problem}.")
    if reply.get("needs_order_notice"):
        or_else = "" if home.is_system else ', or set policy = "fifo" in the config'
        print(ORDER_NOTICE.format(or_else=or_else), file=sys.stderr)
        with contextlib.suppress(GpucoError):  # the job is queued, so this must not fail the command
            call(home, requests.ORDER_NOTICE_GIVEN)


def _dry_run(home: Home, request: dict[str, object], options: argparse.Namespace) -> None:
    """Print what would be submitted. An agent checks it too, if one runs. Only --skip-done starts one."""
    from gpuco.cli.jobs.submit.sweeps import print_dry_run

    jobs = request["jobs"]
    skipped: dict[JobState, int] = {}
    assert isinstance(jobs, list)
    if options.skip_done or answers(home):
        reply = call_or_start(home, requests.SUBMIT, request | {"dry_run": True})
        jobs, skipped = [jobs[position] for position in reply["positions"]], reply["skipped"]
        print_notices(reply)
    print_dry_run(jobs, skipped, options.json)
