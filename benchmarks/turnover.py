"""No-op jobs a second on four cards, and the time from one job to the next on one, beside other queues."""

from __future__ import annotations

import fcntl
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import queues
from benchmarks.harness import KnownMiss, Result, run

JOBS, JOBS_IF_SLOW, ROUNDS, SLOTS = 400, 40, 3, 4

TARGETS = {"time for a no-op job on 4 cards": (1.0, 2.5), "gap between jobs": (1.6, 3.5)}  # each with its bound
MORE_WORK = (
    "for each job, gpuco also forks a supervisor and an output writer, reads the card anew, and learns from the run. "
    "That is what makes a job run once, on a clear card, with its output whole."
)


def measure() -> Iterator[Result]:
    """Measure outside a repository, and print the gap inside this one too. There a no-op job ends before git has."""
    with queues.gpuco(1) as queue:
        print(f"       gpuco in this repository: gap {_seconds_a_job(queue, JOBS // 2) * 1e3:.1f} ms")
    before = os.getcwd()
    os.chdir(tempfile.gettempdir())
    try:
        yield from _compare()
    finally:
        os.chdir(before)


def _compare() -> Iterator[Result]:
    openers = queues.installed()
    figures: dict[str, list[tuple[float, float, float]]] = {name: [] for name in openers}
    for _ in range(ROUNDS):  # in turns, so that a busy machine slows all alike
        for name, opener in openers.items():
            count = JOBS_IF_SLOW if name == "pueue" else JOBS
            with opener(SLOTS) as queue:
                each_s = _seconds_a_job(queue, count)
                submit_s = statistics.median(run([*queue.submit_argv, "true"]) for _ in range(20))
            with opener(1) as queue:
                figures[name].append((each_s, _seconds_a_job(queue, count // 2), submit_s))
    medians = {name: list(map(statistics.median, zip(*rounds, strict=True))) for name, rounds in figures.items()}
    for name, (each_s, gap_s, submit_s) in medians.items():
        print(
            f"       {name}: {1 / each_s:.0f} jobs a second, gap {gap_s * 1e3:.1f} ms, submit {submit_s * 1e3:.0f} ms"
        )
    for position, (what, (most, bound)) in enumerate(TARGETS.items() if "gq-local" in medians else ()):
        ours_s, theirs_s = medians["gpuco"][position], medians["gq-local"][position]
        detail, miss = f"{ours_s * 1e3:.1f} ms against {theirs_s * 1e3:.1f} ms", KnownMiss(MORE_WORK, bound)
        yield Result(f"{what} / gq-local's", ours_s / theirs_s, most, detail, known_miss=miss)


def _seconds_a_job(queue: queues.Queue, count: int) -> float:
    """All are queued behind jobs that wait for a lock. Each then touches a file, whose time tells when it ran."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name, open(Path(name, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for _ in range(SLOTS):
            queue.add(["flock", "--shared", lock.name, "true"])
        marks = [Path(name, str(number)) for number in range(count)]
        for mark in marks:
            queue.add(["touch", str(mark)])
        fcntl.flock(lock, fcntl.LOCK_UN)
        for mark in reversed(marks):
            while not mark.exists():
                time.sleep(0.1)
        times_s = sorted(mark.stat().st_mtime for mark in marks)
        return (times_s[-1] - times_s[0]) / (count - 1)
