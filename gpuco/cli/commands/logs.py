"""Print what a job has written to its standard output and error, byte for byte."""

from __future__ import annotations

import argparse
import shutil
import sys
import time

from gpuco.cli.parser import Parser, positive
from gpuco.client.connection import call
from gpuco.client.errors import GpucoError, InputError
from gpuco.client.paths import Home
from gpuco.client.patience import call_across_restarts
from gpuco.model.units import counted

EXAMPLES = """
gpuco logs 42
gpuco logs -f @
"""
POLL_S = 0.1


def configure(parser: Parser) -> None:
    parser.add_job()
    parser.add_argument(
        "--attempt", type=positive(int, 1e6), metavar="N", help="of a job that ran again (default: the last)"
    )
    parser.add_argument("-f", "--follow", action="store_true", help="wait for it to start, and go on until it ends")


def run(options: argparse.Namespace) -> None:
    home = Home()
    job = call(home, "show", job=options.job)
    if options.attempt:
        if options.attempt > len(job["attempts"]):
            raise InputError(
                f"Job {job['id']} has had {counted(len(job['attempts']), 'attempt')}. Leave out --attempt."
            )
        _copy_from(job["attempts"][options.attempt - 1]["log"], 0, must_exist=True)
        return
    if not job["log"]:
        print(f"gpuco: Job {job['id']} has not started: {job['reason']}.", file=sys.stderr)
    offset, path = 0, job["log"]
    while True:
        ended = job["ended_at"] is not None
        if path:
            offset = _copy_from(path, offset, must_exist=ended)
        if job["log"] not in (None, path):  # its next attempt has begun
            offset, path = 0, job["log"]
            continue
        if ended or not options.follow:
            return
        time.sleep(POLL_S)
        job = call_across_restarts(home, "show", job=str(job["id"]))


def _copy_from(path: str, offset: int, must_exist: bool) -> int:
    try:
        with open(path, "rb") as log:
            log.seek(offset if offset <= log.seek(0, 2) else 0)  # `> /dev/stdout` in a job truncates it
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            return log.tell()
    except FileNotFoundError:
        if must_exist:
            raise GpucoError(f"The log {path} has been deleted.") from None
        return 0
