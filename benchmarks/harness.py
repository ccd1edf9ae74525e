"""What the benchmarks share: a temporary agent, and timing against a reference command."""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

GPUCO = str(Path(sys.executable).with_name("gpuco"))
PYTHON_PASS = (sys.executable, "-c", "pass")


@dataclass(frozen=True)
class KnownMiss:
    """Says why a target is wrong, or out of reach. The row is still shown as missed, and fails only above `bound`."""

    why: str
    bound: float


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    target: float
    detail: str
    is_floor: bool = False  # the value should be at least the target, and not at most
    known_miss: KnownMiss | None = None

    @staticmethod
    def ratio(name: str, pairs_s: Sequence[tuple[float, float]], target: float) -> Result:
        """Return the ratio of the median times."""
        ours_s, theirs_s = (statistics.median(times) for times in zip(*pairs_s, strict=True))
        return Result(name, ours_s / theirs_s, target, f"{ours_s * 1000:.1f} ms against {theirs_s * 1000:.1f} ms")


def report(results: Iterable[Result]) -> int:
    """Print each result as it arrives. Return how many have failed."""
    failed = 0
    for result in results:
        is_met = result.value >= result.target if result.is_floor else result.value <= result.target
        miss = None if is_met else result.known_miss
        has_passed = is_met or (miss is not None and not result.is_floor and result.value <= miss.bound)
        failed += not has_passed
        target = f"at {'least' if result.is_floor else 'most'} {result.target:g}"
        verdict = "ok" if is_met else "missed" if has_passed else "FAILED"
        print(f"{verdict:<7}{result.name}: {result.value:.2f} ({target}; {result.detail})", flush=True)
        if miss:
            print(f"{'':<7}Why: {miss.why} It fails above {miss.bound:g}.", flush=True)
    return failed


@contextlib.contextmanager
def mock_agent(cards: int | None, config: str = "", speed: float = 1) -> Iterator[subprocess.Popen[bytes]]:
    """Run a temporary agent on mock cards, or on NVML if `cards` is None."""
    backend = ["--backend", "mock", "--mock-gpus", str(cards)] if cards else []
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"GPUCO_HOME": home, "GPUCO_SPEED": str(speed)}
        Path(home, "config.toml").write_text(f"enable_linger = false\n{config}")
        agent = subprocess.Popen([GPUCO, "agent", *backend], stderr=subprocess.DEVNULL)
        try:
            run([GPUCO, "ping", "--wait", "30"])
            yield agent
            run([GPUCO, "cancel", "--all", "--grace", "0"])
            subprocess.run([GPUCO, "wait", "--all"], capture_output=True)
        finally:
            agent.terminate()
            agent.wait()
            del os.environ["GPUCO_SPEED"]


def run(argv: Sequence[str], stdout: int = subprocess.DEVNULL) -> float:
    """Run a command, and return its wall time in seconds."""
    began = time.perf_counter()
    subprocess.run(argv, check=True, stdout=stdout, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def cpu_s(process: psutil.Process) -> float:
    """Return a process's CPU time from schedstat, which is finer than clock ticks."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def compare(name: str, argv: Sequence[str], reference: Sequence[str], target: float, repeats: int) -> Result:
    """Compare the median times of two commands. They alternate, so that a busy machine slows both equally."""
    return Result.ratio(name, [(run(argv), run(reference)) for _ in range(repeats)], target)
