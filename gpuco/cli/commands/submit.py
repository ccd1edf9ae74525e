"""Queue a command, and print the job's id.

The job gets your arguments, directory, umask and environment as they are now. No shell is involved
unless you ask for one. If no agent is running, one is started.
"""

from __future__ import annotations

import argparse
import json

from gpuco.cli.parser import Parser, indices, memory_mib, positive_seconds
from gpuco.cli.sending import call_or_start, command_after_dashes
from gpuco.client import submission
from gpuco.client.paths import Home

EXAMPLES = """
gpuco submit -- python train.py --lr 0.1
gpuco submit --gpus 2 --time 12h -- torchrun --nproc-per-node 2 train.py
gpuco submit --gpus 1 --on 1,3 --vram 10G -- python train.py
gpuco submit --shell -- 'python prepare.py && python train.py'
"""


def configure(parser: Parser) -> None:
    parser.usage = "gpuco submit [OPTIONS] -- COMMAND..."
    add = parser.add_argument
    add("--gpus", type=_gpu_count, metavar="N", help="how many GPUs: 0 for a CPU job, or all (default: 1)")
    add("--on", type=indices, default=[], metavar="1,3", help="use these cards; with --gpus, any N of them")
    add("--vram", type=memory_mib, metavar="SIZE", help="memory that it needs on each card, such as 4G")
    add("--class", dest="job_class", choices=("compute", "memory", "light"), help="its class, if you know it")
    add("--exclusive", action="store_true", help="never share its cards with another job")
    add("--name", help="a name for lists (default: its script's)")
    add("--priority", type=int, default=0, metavar="N", help="higher goes first (default: 0)")
    add("--time", type=positive_seconds, metavar="DURATION", help="end it after this long, such as 90m or 2d")
    add("--shell", action="store_true", help="run the command as a line of your shell")
    parser.add_json()
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> None:
    argv = command_after_dashes(options.command, "submit")
    environment = submission.inherited_environment()
    if options.shell:
        argv = submission.shell_command(" ".join(argv), environment)
    request = submission.capture(argv, environment)
    request |= {
        "name": options.name and submission.to_wire(options.name),
        "gpus": None if options.gpus == "all" else options.gpus,
        "all_gpus": options.gpus == "all",
        "on": options.on,
        "vram_mib": options.vram,
        "declared_class": options.job_class,
        "exclusive": options.exclusive,
        "priority": options.priority,
        "time_limit_s": options.time,
    }
    job_ids = call_or_start(Home(), "submit", request)
    print(json.dumps({"ids": job_ids}) if options.json else "\n".join(map(str, job_ids)))


def _gpu_count(text: str) -> int | str:
    if text == "all":
        return text
    if not text.isdecimal() or len(text) > 6:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number of GPUs nor all")
    return int(text)
