"""Print the folder of the Snakemake profile, with which Snakemake runs its jobs through gpuco."""

from __future__ import annotations

import argparse

from gpuco.cli.parser import Parser
from gpuco.client.values import positive
from gpuco.common.text import print_notice
from gpuco.integrations import snakemake

EXAMPLES = """
snakemake --profile "$(gpuco snakemake)"
"""


def configure(parser: Parser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--submit", metavar="JOBSCRIPT", help="for the profile: queue a job, and print its id")
    add("--status", metavar="ID", help="for the profile: print running, success or failed")
    parser.add_argument(
        "--ends-with",
        type=positive(int, 2**31),
        metavar="PID",
        help="for the profile: cancel the job when this process ends",
    )


def run(options: argparse.Namespace) -> None:
    if options.submit:
        print(snakemake.submit(options.submit, options.ends_with))
    elif options.status:
        print(status := snakemake.status(options.status))
        if status == "failed":
            print_notice(f"job {options.status} failed. See `gpuco logs {options.status}`.")
    else:
        print(snakemake.PROFILE)
