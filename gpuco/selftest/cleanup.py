"""Undoes all that a test did. It runs as a process of its own, and begins when its input closes: as the test ends.

- However the test ends, even by SIGKILL, a process of its own cleans up. It restores the power limit, ends the test's
  processes, and deletes the temporary folder.
"""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from pathlib import Path

import psutil

from gpuco.client.autostart import stop_agent
from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests
from gpuco.selftest.limit_record import restore_limit
from gpuco.selftest.private_home import FOLDER_PREFIX

GRACE_S, TIMEOUT_S, POLL_S = 2.0, 20.0, 0.05


def end_jobs(home: Home) -> None:
    """End the test's jobs through their agent, which knows how to end a client of MPS without harm to others."""
    for directory in Path(home.state_dir).glob("job-*"):
        (directory / "go").touch()
    with contextlib.suppress(GpucoError):
        call(home, requests.CANCEL, TIMEOUT_S, all_mine=True, grace_s=GRACE_S)
        call(home, requests.WAIT, TIMEOUT_S, all_mine=True)


def clean_up(home: Home) -> list[str]:
    """Return what could not be undone."""
    problems = [problem] if (problem := restore_limit(home)) else []
    with contextlib.suppress(OSError):  # on a full disk, the processes must still be ended
        end_jobs(home)
    with contextlib.suppress(GpucoError):
        stop_agent(home)
    gives_up_at = time.monotonic() + TIMEOUT_S
    while (left := _processes_of(home)) and time.monotonic() < gives_up_at:
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(POLL_S)
    problems += (f"The test's process {each.pid} does not end. See what `dmesg` says of the driver." for each in left)
    shutil.rmtree(home.state_dir, ignore_errors=True)
    return problems


def _processes_of(home: Home) -> list[psutil.Process]:
    """Return the test's processes. No other can have its temporary folder as its home."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get("GPUCO_HOME") == home.state_dir:
                found.append(process)
    return found


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).name.startswith(FOLDER_PREFIX):
        sys.exit("This deletes the folder of a `gpuco doctor --test`, and no other. That command runs it by itself.")
    sys.stdin.buffer.read()
    problems = clean_up(Home(sys.argv[1], system=False))
    for problem in problems:
        print_notice(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
