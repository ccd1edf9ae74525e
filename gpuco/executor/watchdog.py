"""A small process that cancels an executor's workers once their client has ended, however it ended."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.protocol import requests

POLL_S = 0.5
END = "end"


class Watchdog:
    def __init__(self, folder: str) -> None:
        """Start the process that cancels the workers, and removes `folder`, when the client exits."""
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(os.getpid()), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, job_ids: list[int]) -> None:
        """Replace the jobs that it is to cancel."""
        self._tell(" ".join(map(str, job_ids)))

    def close(self) -> None:
        self._tell(END)
        self._process.communicate()

    def _tell(self, line: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(f"{line}\n".encode())


def main(client_pid: int, folder: str) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):  # if the client is a job, its cancel reaches this process too
        signal.signal(number, signal.SIG_IGN)
    job_ids: list[str] = []

    def listen() -> None:
        for line in os.fdopen(os.dup(0)):
            if line.strip() == END:
                return
            job_ids[:] = line.split()

    (listener := threading.Thread(target=listen, daemon=True)).start()
    while listener.is_alive() and os.getppid() == client_pid:  # a forked child may keep the pipe open
        listener.join(POLL_S)
    listener.join(POLL_S)
    shutil.rmtree(folder, ignore_errors=True)
    for job_id in job_ids:
        with contextlib.suppress(GpucoError):
            call(Home(), requests.CANCEL, jobs=[job_id])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
