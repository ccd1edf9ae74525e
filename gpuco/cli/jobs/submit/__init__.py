"""Queue a command, or a sweep of them, and print the ids.

The job gets your arguments, directory, umask and environment as they are now. No shell is involved
unless you ask for one. If no agent is running, one is started. A script can carry options of its own,
in lines such as `#gpuco --gpus 2` or `#SBATCH --gres=gpu:2` at its top.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys

from gpuco.cli.jobs import job_options
from gpuco.cli.jobs.submit import directives
from gpuco.cli.jobs.submit.notices import print_notices
from gpuco.cli.parser import Parser, command_after_dashes
from gpuco.client import command, resource_request, values
from gpuco.client.connection import answers, call
from gpuco.client.routing import note_submission
from gpuco.client.sending import call_or_start
from gpuco.client.submission import Submission, inherited_environment, shell_command
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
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
gpuco submit --snapshot --output logs/{id}.log -- python train.py
gpuco submit job.sbatch
gpuco submit --shell -- 'python prepare.py && python train.py'
"""
PIPES_CHECKED = 100
PIPE_WARNING = (
    "gpuco: warning: the command has a pipe, and the shell reports only the last command's exit code, so a failure "
    "may look like success. Begin with `set -o pipefail;`, or use --output in place of tee."
)
ORDER_NOTICE = (
    "gpuco: jobs do not start in the order of submission; those expected to be shorter may go first. To keep an "
    'order, submit with `--after-any @`, or set policy = "fifo" in the config. This note is shown only once.'
)


def configure(parser: Parser) -> None:
    parser.usage = "gpuco submit [OPTIONS] -- COMMAND..."
    job_options.add_resources(parser)
    order = parser.add_argument_group("when it runs")
    job_options.add_dependencies(order)
    job_options.add_timing(order)
    order.add_argument("--hold", action="store_true", help="not before `gpuco release`")
    add = parser.add_argument_group("sweeps").add_argument
    add("--param", action="append", metavar="NAME=A,B", help="a job for each value in {NAME}; 1..10 is a range")
    add("--array", metavar="1-100", help="a job for each number in {i}")
    add("--csv", metavar="FILE", help="a job for each row; the first row has the names")
    add("--commands", metavar="FILE", help="a job for each line of shell; - is standard input")
    add("--group", metavar="NAME", help="add the jobs to your group of this name")
    add("--skip-done", action="store_true", help="leave out what is done, running or waiting")
    add("--keep-going", action="store_true", help="do not hold the rest if the first few fail at once")
    add("--dry-run", action="store_true", help="print the commands, and submit nothing")
    add = parser.add_argument_group("across nodes").add_argument
    add("--cluster", action="store_true", help="on whichever node of your cluster suits it best")
    add("--node", metavar="NAME", help="on this node of it")
    add("--nodes", type=values.positive(int, 256), metavar="N", help="run it on N nodes at once, with --gpus on each")
    add("--servers", type=values.positive(int, 256), metavar="N", help="also run it N times as a parameter server")
    add("--traffic", type=values.memory_mib, metavar="SIZE", help="what each node sends for a second of work")
    add(
        "--move-after",
        type=values.seconds,
        metavar="DURATION",
        help="run it again elsewhere if its node is lost this long",
    )
    add = parser.add_argument_group("how it runs").add_argument
    add("--shell", action="store_true", help="run the command as a line of your shell")
    add("--snapshot", action="store_true", help="run the repository's code as it is now, even if you edit it later")
    add("--output", metavar="FILE", help="also write its output there; it can hold {id}, {name} and parameters")
    add("--env", action="append", type=_assignment, metavar="NAME=VALUE", help="set a variable for it")
    add("--cwd", metavar="FOLDER", help="run it there, and not in the current directory")
    add("--service", action="store_true", default=None, help="it has no end, like a notebook or a server")
    add("--requeue-at-limit", action="store_true", default=None, help="at --time, queue it again to go on")
    add("--notify", metavar="COMMAND", help="a line of shell to run when it has ended; see $GPUCO_MESSAGE")
    add(
        "--progress",
        type=values.progress_pattern,
        metavar="REGEX",
        help="its groups find done and total, or a percentage",
    )
    add("--until-loss", type=float, metavar="X", help="it stops at this loss, so predict its end from the loss")
    add("--preemptible", action="store_true", help="it may be paused for a much shorter or more urgent job")
    add("--suspendable", action="store_true", default=None, help="such a job may also borrow its card; see the manual")
    add(
        "--checkpoint",
        type=values.checkpoint_signal,
        metavar="SIGNAL",
        help="send it this, such as USR1, to save and exit: before --time, or to pre-empt it",
    )
    add("--no-requeue", action="store_true", help="do not run it again alone if sharing makes it run out of memory")
    add("--mps", action="store_true", help="have the MPS daemon hold it to its fraction and memory")
    add("--no-directives", action="store_true", help="ignore the script's #gpuco and #SBATCH lines")
    parser.add_json()
    parser.add_command()
    parser.set_defaults(parser=parser)


def run(options: argparse.Namespace) -> None:
    argv = [] if options.commands and not options.command else command_after_dashes(options.command, "submit")
    environment = inherited_environment()
    one_job = shell_command(" ".join(argv), environment) if options.shell else argv
    slurm = None
    if argv and not options.no_directives:
        slurm = directives.apply(options, one_job, options.parser, takes_sbatch=not options.shell)
    if slurm and options.nodes is None:
        options.nodes = slurm.nodes
    to_cluster = resource_request.is_for_cluster(vars(options))
    home = Home().cluster() if to_cluster else Home()
    if slurm:
        slurm.apply(options, home)
        argv = one_job = slurm.argv
        environment = slurm.environment(environment)
    submit_options = resource_request.submit_options(vars(options)) | (
        {"slurm": slurm.job_fields(options)} if slurm else {}
    )
    environment |= dict(os.fsencode(each).partition(b"=")[::2] for each in options.env or ())
    submission = Submission(environment, options.cwd, not to_cluster, argv[slurm.script_position] if slurm else None)
    if options.param or options.array or options.csv or options.commands:
        from gpuco.cli.jobs.submit.sweeps import expand

        submit_options |= expand(submission, argv, options)
    else:
        submission.add(one_job, options.name)
    request = submission.request() | resource_request.resources(vars(options)) | {"options": submit_options}
    with slurm.explaining() if slurm else contextlib.nullcontext():
        if options.dry_run:
            _dry_run(home, request, options)
            return
        if options.snapshot:
            from gpuco.client.snapshot import submit_with_snapshot

            reply = submit_with_snapshot(home, submission.directory, request)
        else:
            reply = call_or_start(home, requests.SUBMIT, request)
    note_submission(Home(), to_cluster)
    _print_reply(home, reply, submission, options, is_sweep="is_sweep" in submit_options)


def _print_reply(
    home: Home, reply: Submitted, submission: Submission, options: argparse.Namespace, is_sweep: bool
) -> None:
    if options.json:
        extras = {"group": reply["group"], "skipped": reply["skipped"]}
        print(json.dumps({"ids": reply["ids"]} | {key: value for key, value in extras.items() if value}))
    elif reply["ids"]:
        print("\n".join(map(str, reply["ids"])), flush=True)
    if is_sweep or reply["skipped"]:
        from gpuco.cli.jobs.submit.sweeps import print_summary

        print_summary(reply)
    if any(command.hides_failures(job["argv"]) for job in submission.jobs[:PIPES_CHECKED]):
        print(PIPE_WARNING, file=sys.stderr)
    print_notices(reply)
    if stranded := reply.get("stranded"):
        print(f"gpuco: it {printable(stranded)}.", file=sys.stderr)
    if reply.get("needs_order_notice"):
        print(ORDER_NOTICE, file=sys.stderr)
        with contextlib.suppress(GpucoError):  # the job is queued, so this must not fail the command
            call(home, requests.ORDER_NOTICE_GIVEN)


def _assignment(text: str) -> str:
    if not text.partition("=")[0] or "=" not in text or "\0" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not an assignment, such as SEED=1")
    return text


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
