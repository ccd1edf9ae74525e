"""Checks with a real training run, in whichever Python here has PyTorch."""

from __future__ import annotations

import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from gpuco.client.programs.variables import VISIBLE
from gpuco.protocol.replies.jobs import JobView
from gpuco.selftest.bench import TIMEOUT_S, Bench, Program
from gpuco.selftest.checks import basics, needs, sharing, suspension
from gpuco.selftest.results import NotOfferedError, require, skip_unless

SCRIPT = Path(__file__).parent.parent / "jobs/train.py"
STALL_CLOCK_SPEED = 20  # so that the five minutes which make a stall take 15 s
STUCK_AT_STEP = 20


class Search(NamedTuple):
    python: str | None
    finding: str  # PyTorch's version, or why no Python will do


def has_class(bench: Bench) -> str:
    """A small model, trained with two loader workers, gets the class `compute`."""
    return f"{basics.has_class(bench, _training(bench), 'compute')}. {_search(bench).finding}"


def shares(bench: Bench) -> str:
    """Two training runs share the card. Their steps are timed."""
    return sharing.pair(bench, _training(bench))


def suspended(bench: Bench) -> str:
    """A run that was suspended ends with the same weights, bit for bit, as one that was not."""
    job_id, seen = suspension.suspend_and_finish(bench, program := _training(bench))
    result = bench.result_of(job_id)
    steps = re.findall(r"\d+", result)[0]

    def undisturbed() -> str:
        bench.succeeded(again_id := bench.submit(program.with_options(f"--steps={steps}")))
        return bench.result_of(again_id)

    if (expected := undisturbed()) != result:
        skip_unless(undisturbed() == expected, f"{seen}, but even two undisturbed runs give different weights here")
    require(expected == result, f"the suspension changed the weights. With it: {result} Without: {expected}")
    return f"{seen}. After {steps} steps the weights equal those of an undisturbed run"


def stalls(bench: Bench) -> str:
    """`--stop-if stalled` ends a run whose loader is stuck, and the memory is free. The agent's clock is sped up."""
    needs.utilization(bench)
    needs.room(bench)
    program = _training(bench).with_options(f"--stuck-at={STUCK_AT_STEP}")
    bench.agent.speed_up(STALL_CLOCK_SPEED)
    job_id = bench.submit(program, "--stop-if", "stalled")
    used_mib = [0]

    def has_ended() -> JobView | None:
        used_mib.append(bench.card()["used_mib"] or 0)
        return job if (job := bench.show(job_id))["ended_at"] else None

    job = bench.until("the stall has ended it", has_ended)
    require(job["reason_code"] == "stalled_ended", bench.ending(job))
    require("The loader is stuck" in bench.log(job_id), f"it was ended before it had stalled: {job['reason']}")
    afterwards = basics.card_comes_free(bench, job_id, max(used_mib))  # a worker that lived on would keep the memory
    return f"{job['reason']} (on a clock {STALL_CLOCK_SPEED} times as fast); {afterwards}"


def _training(bench: Bench) -> Program:
    python, finding = _search(bench)
    if not python:
        raise NotOfferedError(finding)
    return Program((python, SCRIPT.name, *["--mock"] * bench.is_mock), SCRIPT)


@functools.cache
def _search(bench: Bench) -> Search:
    """Try gpuco's own Python and then the PATH's, since gpuco is often installed apart from any framework."""
    names = [bench.options.python] if bench.options.python else [sys.executable, "python", "python3"]
    problems = []
    for python in dict.fromkeys(filter(None, map(shutil.which, names))):
        is_usable, finding = _try(bench, str(Path(python).absolute()))
        if is_usable:
            return Search(str(Path(python).absolute()), finding)
        problems += [] if "No module named 'torch'" in finding else [finding]
    problem = problems[0] if problems else "PyTorch cannot be imported"
    return Search(None, f"{problem.rstrip('.')}. --python names a Python that has it")


def _try(bench: Bench, python: str) -> tuple[bool, str]:
    argv = [python, shutil.copy(SCRIPT, bench.new_directory()), "--describe", *["--mock"] * bench.is_mock]
    environment = bench.agent.environment | {VISIBLE: bench.info.uuid}
    try:
        done = subprocess.run(
            argv, env=environment, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return False, f"importing PyTorch took over {TIMEOUT_S:.0f} s"
    except OSError as error:
        return False, f"{python} cannot be run: {error.strerror}"
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines()
    return bool(lines) and not done.returncode, lines[-1] if lines else f"{python} printed nothing"
