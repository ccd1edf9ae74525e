"""Waits for the jobs that were just submitted, for --wait.

`submit --wait` is a `submit` and then a `wait --brief`. With `--json` it prints the submission's JSON, and the jobs
under `jobs`. With `--skip-done` it needs `--group`, and waits for that whole group.
"""

from __future__ import annotations

import argparse
import json
import os
import sys

from gpuco.cli import output
from gpuco.cli.jobs import wait
from gpuco.cli.jobs.submit.notices import as_json
from gpuco.client.installation import own_command
from gpuco.client.waiting import wait_in_queues
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.cli.jobs.submit.submit_json import NewJobs
    from gpuco.protocol.replies.jobs import Submitted


def wait_for(home: Home, reply: Submitted, options: argparse.Namespace) -> int:
    ids = reply["ids"]
    arguments: dict[str, Any] = {
        "is_cluster": home.is_cluster,
        "reference": str(reply["group"] if options.skip_done else f"{ids[0]}-{ids[-1]}" if ids[1:] else ids[0]),
        "timeout_s": options.timeout,
        "submitted": as_json(reply) if options.json else None,
    }
    if "://" in (options.notify or "") and any(options.notify in word for word in sys.argv):
        _go_on_without_the_command_line(arguments)
    return _wait(**arguments)


def _wait(is_cluster: bool, reference: str, timeout_s: float | None, submitted: NewJobs | None) -> int:
    """With `submitted`, it prints JSON."""
    try:
        waited = wait_in_queues([(Home().cluster() if is_cluster else Home(), [reference])], timeout_s)
    except (GpucoError, KeyboardInterrupt):
        if submitted:  # the jobs are queued all the same
            output.print_json(submitted)
        raise
    if submitted:
        submitted["jobs"] = waited.jobs
        output.print_json(submitted)
    else:
        wait.print_verdict(waited, waited.jobs)
    return wait.exit_status(waited, waited.jobs)


def _go_on_without_the_command_line(arguments: dict[str, Any]) -> None:
    """Every user of the machine could read the URL in it, for as long as the jobs run."""
    import tempfile

    with tempfile.TemporaryFile("w+") as file:
        json.dump(arguments, file)
        file.flush()
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        os.dup2(file.fileno(), 0)
    sys.stdout.flush()
    os.execv(sys.executable, own_command(__name__))


if __name__ == "__main__":
    try:
        sys.exit(_wait(**json.load(sys.stdin)))
    except GpucoError as error:
        print_notice(str(error))
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(130)
