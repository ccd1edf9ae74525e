"""Queue a command, and print the job's id.

The job gets your arguments, directory, umask and environment as they are now. No shell is involved
unless you ask for one. If no agent is running, one is started.
"""

from __future__ import annotations

import argparse
import json
import re

from gpuco.cli.parser import Parser, indices, memory_mib, positive, positive_seconds
from gpuco.cli.sending import call_or_start, command_after_dashes
from gpuco.client import submission
from gpuco.client.errors import InputError
from gpuco.client.paths import Home

EXAMPLES = """
gpuco submit -- python train.py --lr 0.1
gpuco submit --gpus 2 --time 12h -- torchrun --nproc-per-node 2 train.py
gpuco submit --gpus 1 --on 1,3 --vram 10G -- python train.py
gpuco submit --gpus 0.25 -- python evaluate.py
gpuco submit --checkpoint USR1 --estimate 3d -- python pretrain.py
gpuco submit --shell -- 'python prepare.py && python train.py'
"""


def configure(parser: Parser) -> None:
    parser.usage = "gpuco submit [OPTIONS] -- COMMAND..."
    add = parser.add_argument
    add(
        "--gpus",
        type=_gpu_count,
        metavar="N",
        help="how many GPUs: 0 for a CPU job, 0.25 for a part, or all (default: 1)",
    )
    add("--on", type=indices, default=[], metavar="1,3", help="use these cards; with --gpus, any N of them")
    add(
        "--vram",
        type=memory_mib,
        metavar="SIZE",
        help="its peak memory on each card, such as 4G; lets it share at once",
    )
    add("--cpus", type=positive(float, 1e5), metavar="N", help="CPUs that it keeps busy (default: as learned)")
    add("--mem", type=memory_mib, metavar="SIZE", help="RAM that it needs (default: as learned)")
    add("--class", dest="job_class", choices=("compute", "memory", "light"), help="its class, if you know it")
    add("--exclusive", action="store_true", help="never share its cards with another job")
    add("--mps", action="store_true", help="have the MPS daemon hold it to its fraction and memory")
    add("--name", help="a name for lists (default: its script's)")
    add("--priority", type=int, default=0, metavar="N", help="higher goes first (default: 0)")
    add("--time", type=positive_seconds, metavar="DURATION", help="end it after this long, such as 90m or 2d")
    add("--estimate", type=positive_seconds, metavar="DURATION", help="how long you expect it to take; it is not ended")
    add(
        "--progress",
        type=_pattern,
        metavar="REGEX",
        help="finds its progress in its output: two groups, done and total",
    )
    add(
        "--until-loss",
        type=float,
        metavar="X",
        help="it stops at this loss, so predict its end from the loss it prints",
    )
    add("--preemptible", action="store_true", help="it may be paused for a much shorter or more urgent job")
    add(
        "--checkpoint",
        type=_signal,
        metavar="SIGNAL",
        help="or be sent this, such as USR1, to save, exit and run again",
    )
    add("--no-requeue", action="store_true", help="do not run it again alone if sharing makes it run out of memory")
    add("--shell", action="store_true", help="run the command as a line of your shell")
    parser.add_json()
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> None:
    argv = command_after_dashes(options.command, "submit")
    environment = submission.inherited_environment()
    if options.shell:
        argv = submission.shell_command(" ".join(argv), environment)
    request = submission.capture(argv, environment)
    if options.checkpoint and options.no_requeue:
        raise InputError("--checkpoint queues the job again, which --no-requeue forbids. Drop one or the other.")
    fraction = options.gpus if isinstance(options.gpus, float) else None
    request["command"]["progress_pattern"] = options.progress
    request |= {
        "name": options.name and submission.to_wire(options.name),
        "gpus": None if options.gpus == "all" else 1 if fraction else options.gpus,
        "all_gpus": options.gpus == "all",
        "on": options.on,
        "wishes": {
            "fraction": fraction,
            "vram_mib": options.vram,
            "cpus": options.cpus,
            "ram_mib": options.mem,
            "declared_class": options.job_class,
            "exclusive": options.exclusive,
            "mps": options.mps,
            "priority": options.priority,
            "time_limit_s": options.time,
            "estimate_s": options.estimate,
            "until_loss": options.until_loss,
            "preemptible": options.preemptible or bool(options.checkpoint),
            "checkpoint_signal": options.checkpoint,
            "may_requeue": not options.no_requeue,
        },
    }
    job_ids = call_or_start(Home(), "submit", request)
    print(json.dumps({"ids": job_ids}) if options.json else "\n".join(map(str, job_ids)))


def _gpu_count(text: str) -> float | str:
    if text == "all":
        return text
    if re.fullmatch(r"\d{1,6}(\.0*)?", text):
        return int(float(text))
    if re.fullmatch(r"0?\.\d+", text) and float(text) >= 0.01:
        return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of GPUs, a part of one from 0.01 up, or all")


def _pattern(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None
    if not groups:
        raise argparse.ArgumentTypeError(r"it needs groups, as in 'batch (\d+) of (\d+)', or one for a percentage")
    return text


def _signal(text: str) -> str:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name not in ("SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP"):
        raise argparse.ArgumentTypeError(f"{text!r} is not one of USR1, USR2, TERM, INT and HUP")
    return name
