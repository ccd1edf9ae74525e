"""Simulate a CUDA program: put a workload on the mock's cards, and end when its work is done.

Other programs run on the mock too, but its cards do not notice them. Run by hand, with
CUDA_VISIBLE_DEVICES set, this counts as an outside process.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from pathlib import Path
from typing import NoReturn

from gpuco.cli.parser import Parser
from gpuco.client.values import memory_mib, seconds
from gpuco.common.paths import Home
from gpuco.devices.mock import job
from gpuco.devices.mock.exchange import Exchange
from gpuco.model.profile import WorkloadProfile
from gpuco.settings.catalog import Catalog
from gpuco.settings.speed import clock_speed

EXAMPLES = """
gpuco submit -- gpuco mock-job sgemm
gpuco submit -- gpuco mock-job bert --work 2m --vram 8G
gpuco mock-job bert --idle --vram 10G &
"""


def configure(parser: Parser) -> None:
    parser.add_argument("workload", help="a workload from `gpuco profiles`, or a .toml file")
    parser.add_argument("--setup", type=seconds, metavar="DURATION", help="time before it uses the card")
    parser.add_argument("--work", type=seconds, metavar="DURATION", help="its work, at full speed")
    parser.add_argument("--vram", type=memory_mib, metavar="SIZE", help="the memory that it takes")
    parser.add_argument("--grow", type=memory_mib, metavar="SIZE", help="more memory in each real second of its work")
    parser.add_argument("--idle", action="store_true", help="hold the memory and do no work until killed, as a server")


def run(options: argparse.Namespace) -> None:
    home = Home()
    changes = {"setup_s": options.setup, "work_s": options.work, "vram_mib": options.vram}
    workload = Catalog(home).workload(options.workload)
    workload = dataclasses.replace(workload, **{key: value for key, value in changes.items() if value is not None})
    if options.idle:
        job.idle(workload, Exchange(Path(home.mock)))
    work_and_exit(workload, options.grow or 0)


def work_and_exit(workload: WorkloadProfile, grow_mib: int = 0, last_line: str | None = None) -> NoReturn:
    job.run(workload, Exchange(Path(Home().mock)), clock_speed(), grow_mib)
    if last_line:
        print(last_line)
    # Python's own way out takes long enough, on a fast clock, for the card to cool while its job still runs.
    sys.stdout.flush()
    os._exit(0)
