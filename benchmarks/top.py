"""Compares the CPU use of `gpuco top` with nvitop's, and times its response to a key with 10,000 jobs queued."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import statistics
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks.harness import GPUCO, PYTHON_PASS, Result, cpu_s, mock_agent, run
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.protocol import requests

SIZE = (50, 160)
SETTLE_S, WATCH_S = 8.0, 40.0
NVITOP = (str(Path(sys.executable).with_name("nvitop")), "--monitor", "--interval", "1")


class Viewer:
    """A program on a terminal of its own."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", *SIZE, 0, 0))
        environment = os.environ | {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        self.process = psutil.Popen(argv, stdin=slave, stdout=slave, stderr=slave, env=environment)
        os.close(slave)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.master)


def measure() -> Iterator[Result]:
    yield _key_delay()
    if subprocess.run([GPUCO, "doctor"], capture_output=True).returncode:
        print("skipped top against nvitop: it needs NVML, be that a driver's or a stand-in on LD_LIBRARY_PATH")
        return
    with mock_agent(cards=None) as process:
        run([GPUCO, "submit", "--array", "1-100", "--estimate", "1h", "--", "sleep", "3600"])
        agent = psutil.Process(process.pid)
        (unwatched_s,) = _cpu_over([], [agent])
        with contextlib.closing(Viewer([GPUCO, "top"])) as ours, contextlib.closing(Viewer(NVITOP)) as theirs:
            top_s, nvitop_s, watched_s = _cpu_over([ours, theirs], [ours.process, theirs.process, agent])
        cards = call(Home(), requests.PING)["gpus"]
    extra_s = max(0.0, watched_s - unwatched_s)
    detail = f"top {top_s / WATCH_S:.2%} of a core and the agent {extra_s / WATCH_S:.2%} more, against "
    detail += f"{nvitop_s / WATCH_S:.2%}, on {cards} cards"
    yield Result("top's CPU / nvitop's", (top_s + extra_s) / nvitop_s, 1, detail)


def _drain(viewers: Sequence[Viewer], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left_s := deadline - time.monotonic()) > 0:
        for master in select.select([viewer.master for viewer in viewers], [], [], left_s)[0]:
            os.read(master, 1 << 16)


def _cpu_over(viewers: Sequence[Viewer], processes: Sequence[psutil.Process]) -> list[float]:
    _drain(viewers, SETTLE_S)
    before_s = list(map(cpu_s, processes))
    _drain(viewers, WATCH_S)
    return [cpu_s(process) - spent_s for process, spent_s in zip(processes, before_s, strict=True)]


def _key_delay() -> Result:
    """Time from a key press until the cursor is drawn on the next job."""
    reference_s, delays_s = statistics.median(run(PYTHON_PASS) for _ in range(30)), []
    with mock_agent(cards=8):
        run([GPUCO, "submit", "--array", "1-10000", "--estimate", "1h", "--", "sleep", "3600"])
        with contextlib.closing(Viewer([GPUCO, "top"])) as viewer:
            _drain([viewer], SETTLE_S / 2)
            os.write(viewer.master, b"\r")
            _drain([viewer], SETTLE_S / 2)
            for job_id in range(1, 101):
                began, seen = time.perf_counter(), b""
                os.write(viewer.master, b"j")
                while b"%d: " % job_id not in seen:
                    seen += os.read(viewer.master, 1 << 16)
                delays_s.append(time.perf_counter() - began)
                _drain([viewer], 0.05)
    slow_s = sorted(delays_s)[94]
    detail = f"95th percentile {slow_s * 1000:.0f} ms, median {statistics.median(delays_s) * 1000:.0f} ms"
    return Result("a key in top among 10,000 jobs / python -c pass", slow_s / reference_s, 4, detail)
