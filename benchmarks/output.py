"""What it costs that a job's output goes through a writer of its own."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

import gpuco
from benchmarks.harness import Result, cpu_s, mock_agent

JOBS, FLOOD_MIB = 4, 500
SLEEPER = "import os, time; print(os.getppid()); time.sleep(60)"
FLOOD = f"""
import os, time
began = time.perf_counter()
for _ in range({FLOOD_MIB} * 64):
    os.write(1, bytes(16383) + b"\\n")
print(time.perf_counter() - began)
"""


def measure() -> Iterator[Result]:
    with mock_agent(cards=JOBS):
        client, directory = gpuco.Client(), os.environ["GPUCO_HOME"]
        job_ids = [client.submit([sys.executable, "-c", SLEEPER], cwd=directory) for _ in range(JOBS)]
        supervisors = [psutil.Process(int(next(client.follow(job_id)))) for job_id in job_ids]
        time.sleep(3)
        writers = [next(each for each in parent.children() if each.name() == "gpuco-output") for parent in supervisors]
        own, theirs = (
            statistics.median(each.memory_full_info().pss / 2**20 for each in group) for group in (writers, supervisors)
        )
        yield Result(
            "a writer's memory, to its supervisor's", own / theirs, 1, f"{own:.1f} MiB against {theirs:.1f} MiB"
        )
        own, theirs = (statistics.median(map(cpu_s, group)) * 1000 for group in (writers, supervisors))
        yield Result(
            "a writer's CPU at a start, to its supervisor's", own / theirs, 0.5, f"{own:.1f} ms against {theirs:.1f} ms"
        )
        client.cancel(job_ids)
        client.wait(job_id := client.submit([sys.executable, "-c", FLOOD], cwd=directory))
        queued_s = float(client.logs(job_id, tail=1))
        with open(os.path.join(directory, "direct"), "w+b") as file:
            subprocess.run([sys.executable, "-c", FLOOD], stdout=file, check=True)
            file.seek(FLOOD_MIB << 20)
            direct_s = float(file.read())
        yield Result.ratio(f"printing {FLOOD_MIB} MiB, to doing so into a file", [(queued_s, direct_s)], 3)
