"""What warm workers save, and what a call on one costs."""

from __future__ import annotations

import concurrent.futures
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator

import gpuco
from benchmarks.harness import Result, mock_agent

CALLS, WORK_S, SETUP_S = 48, 1.0, 3.0
ROUND_TRIPS = 2000
GIB = 1 << 30


def measure() -> Iterator[Result]:
    with mock_agent(4):
        yield Result.ratio("48 calls on 4 cards, against 48 jobs", [(_calls_s(), _jobs_s())], 0.4)
        with gpuco.Executor(1) as ours, concurrent.futures.ProcessPoolExecutor(1) as theirs:
            pairs_s = [(_round_trip_s(ours), _round_trip_s(theirs)) for _ in range(5)]
        yield Result.ratio("a no-op call, against ProcessPoolExecutor", pairs_s, 5)
        for what, count in (("calls", 100_000), ("bytes", GIB)):
            grown_mib, tenth_mib = _growth_mib(what, count), _growth_mib(what, count // 10)
            detail = f"{grown_mib:.0f} MiB against {tenth_mib:.0f} MiB"
            yield Result(
                f"the client's memory for {count:,} {what}, against a tenth", grown_mib / tenth_mib, 11, detail
            )


def _calls_s() -> float:
    began = time.perf_counter()
    with gpuco.Executor(initializer=time.sleep, initargs=(SETUP_S,)) as pool:
        list(pool.map(time.sleep, [WORK_S] * CALLS))
    return time.perf_counter() - began


def _jobs_s() -> float:
    began, client = time.perf_counter(), gpuco.Client()
    code = f"import time; time.sleep({SETUP_S}); time.sleep({WORK_S})"
    assert all(job.ok for job in client.wait(client.map([sys.executable, "-c", code, "{n}"], {"n": range(CALLS)})))
    return time.perf_counter() - began


def _round_trip_s(pool: concurrent.futures.Executor) -> float:
    pool.submit(int).result()
    began = time.perf_counter()
    for _ in range(ROUND_TRIPS):
        pool.submit(int).result()
    return (time.perf_counter() - began) / ROUND_TRIPS


def _growth_mib(what: str, count: int) -> float:
    """Return how far the peak memory of a fresh client grows."""
    return float(subprocess.check_output([sys.executable, "-m", __name__, what, str(count)]))


def _print_growth(what: str, count: int) -> None:
    with gpuco.Executor(1, initializer=time.sleep, initargs=(1,)) as pool:
        tracemalloc.start()  # the resident size would hide the first megabytes, which reuse freed memory
        results = list(pool.map(abs, range(count))) if what == "calls" else pool.submit(bytes, count).result()
        assert len(results) == count
    print(tracemalloc.get_traced_memory()[1] / 2**20)


if __name__ == "__main__":
    _print_growth(sys.argv[1], int(sys.argv[2]))
