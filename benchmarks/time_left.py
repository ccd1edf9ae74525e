"""How far off the time left is with real frameworks, and what reading a job's output costs.

The frameworks are those that `make test-frameworks` installs.
"""

from __future__ import annotations

import math
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

import gpuco
from benchmarks.harness import Result, cpu_s, mock_agent

ROOT = Path(__file__).parents[1]
PYTHON, SCRIPTS = ROOT / ".venv-frameworks/bin/python", ROOT / "tests/frameworks/scripts"
EPOCHS, STEP_S, STEPS_AN_EPOCH = 12, 0.25, 25
ROUGH_ESTIMATE_S = 1.5 * EPOCHS * STEP_S * STEPS_AN_EPOCH
# By name: the script, the option that it gets its number of epochs from, and the estimate.
RUNS = {
    "Lightning": ("lightning", "--max-epochs", ROUGH_ESTIMATE_S),
    "Trainer": ("trainer", "--rounds", None),
    "Keras": ("keras", "--rounds", None),
    "nested tqdm bars": ("nested_bars", "--rounds", None),
    "plain lines": ("plain_lines", "--rounds", None),
    "Lightning, with no number of epochs anywhere": ("lightning", "--rounds", ROUGH_ESTIMATE_S),
}
WITHOUT_TARGET = "Lightning, with no number of epochs anywhere"  # only the estimate can tell, and it is wrong
CHATTY_S = 10
CHATTY = """
import itertools, time
began_at = time.monotonic()
for step in itertools.count():
    print(f"INFO epoch {step // 5000 + 1}/99 step {step % 5000}/5000 loss={1 / (step + 1):.5f} lr=0.001")
    time.sleep(max(0, began_at + step / 1000 - time.monotonic()))
"""


def measure() -> Iterator[Result]:
    with mock_agent(cards=len(RUNS)):
        yield _cost_of_reading(client := gpuco.Client(), directory := os.environ["GPUCO_HOME"])
        if PYTHON.exists():
            yield from _errors(client, directory)
        else:
            print("skipped time left: run `make test-frameworks` first")


def _cost_of_reading(client: gpuco.Client, directory: str) -> Result:
    job_id = client.submit([sys.executable, "-c", f"import os; print(os.getppid()){CHATTY}"], cwd=directory)
    supervisor = psutil.Process(int(next(client.follow(job_id))))
    before_s = cpu_s(supervisor)
    time.sleep(CHATTY_S)
    share = (cpu_s(supervisor) - before_s) / CHATTY_S
    client.cancel(job_id)
    return Result("reading 1,000 lines a second, % of a core", 100 * share, 2, "in the job's supervisor")


def _errors(client: gpuco.Client, directory: str) -> Iterator[Result]:
    names, environment = {}, {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1, "OMP_NUM_THREADS": 1}
    for number, (name, (script, option, estimate_s)) in enumerate(RUNS.items()):
        (folder := Path(directory, str(number))).mkdir()
        command = [PYTHON, SCRIPTS / f"with_{script}.py", option, EPOCHS, "--step-s", STEP_S]
        options: dict[str, Any] = {"estimate": estimate_s, "cwd": folder, "env": environment}
        names[client.submit(command, **options)] = name
    forecasts: dict[int, list[tuple[float, float]]] = {job_id: [] for job_id in names}
    while jobs := client.queue():
        for job in (job for job in jobs if job.id in names):
            now, end_at = job.details["now"], job.details["expected_end_at"]
            forecasts[job.id].append((now, end_at - now if end_at else math.inf))
        time.sleep(0.5)
    for job in client.wait(list(names)):
        if not (job.ok and job.started_at and job.ended_at):
            raise SystemExit(f"{names[job.id]} failed:\n{client.logs(job, tail=20)}")
        run_s = job.ended_at - job.started_at
        within = (
            (job.ended_at - at, left_s)
            for at, left_s in forecasts[job.id]
            if 0.3 <= (at - job.started_at) / run_s <= 0.85
        )
        error_pct = 100 * statistics.median(abs(left_s / true_s - 1) for true_s, left_s in within)
        if names[job.id] == WITHOUT_TARGET:
            print(f"       {WITHOUT_TARGET}: {error_pct:.0f}% in {run_s:.0f} s, estimated at {ROUGH_ESTIMATE_S:.0f} s")
        else:
            yield Result(f"{names[job.id]}: median error in time left, %", error_pct, 20, f"in a run of {run_s:.0f} s")
