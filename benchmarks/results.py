"""Times `results` and `status` with 1,000 ended jobs of 20 metrics each, against Python's start-up."""

from __future__ import annotations

import resource
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks.harness import GPUCO, PYTHON_PASS, Result, cpu_s, mock_agent, run

RATES, SEEDS, METRICS, EPOCHS, REPEATS, START_UPS = 100, 10, 20, 10, 21, 10
NAMES = ["loss", "val_loss", "val_acc", *(f"iou_{chr(ord('a') + n)}" for n in range(METRICS - 3))]
# Its values have all their digits, as those of `gpuco.report` do. Every tenth job fails, for `status` to group.
PROGRAM = f"""
BEGIN {{
    srand(1000 * rate + seed)
    for (epoch = 1; epoch <= {EPOCHS}; epoch++)
        printf "Epoch %d/{EPOCHS} {" ".join(f"{name}=%.17g" for name in NAMES)}\\n", epoch{", rand()" * METRICS}
    if (seed == 1) {{ print "Traceback (most recent call last):\\nValueError: bad batch " rate; exit 1 }}
}}
"""
COMMANDS = ("results big", "results big --json", "results big --sort val_acc --csv", "status", "status --json")


def measure() -> Iterator[Result]:
    with mock_agent(8) as agent, tempfile.TemporaryDirectory() as folder:
        (program := Path(folder, "train.awk")).write_text(PROGRAM)
        sweep = ["--group", "big", "--keep-going", "--param", f"rate=1..{RATES}", "--param", f"seed=1..{SEEDS}"]
        command = ["awk", "-v", "rate={rate}", "-v", "seed={seed}", "-f", str(program)]
        run([GPUCO, "submit", *sweep, "--cwd", folder, "--", *command])
        run(["sh", "-c", '"$0" wait big; "$0" results big --json | "$1" -c "$2"', GPUCO, sys.executable, _CHECK])
        first_s = run([GPUCO, "status"])
        for words in COMMANDS:
            rounds = [(_times_s([GPUCO, *words.split()], agent.pid), _times_s(PYTHON_PASS)) for _ in range(REPEATS)]
            wall, cpu = (Result.ratio("", [(a[at], b[at]) for a, b in rounds], START_UPS) for at in (0, 1))
            detail = f"{wall.detail}; {cpu.value:.1f} by CPU time, with the agent's"
            detail += f"; the first took {first_s * 1000:.0f} ms, to read the logs" if words == "status" else ""
            yield Result(f"`{words}` with 1,000 jobs of 20 metrics / start-up", wall.value, START_UPS, detail)


_CHECK = (
    f"import json, sys; assert [len(job['metrics']) for job in json.load(sys.stdin)] == [{METRICS}] * {RATES * SEEDS}"
)


def _times_s(argv: Sequence[str], agent_pid: int | None = None) -> tuple[float, float]:
    """Return a command's wall time, and the CPU time of it and the agent, which a busy machine does not stretch."""

    def used_s() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return children.ru_utime + children.ru_stime + (cpu_s(psutil.Process(agent_pid)) if agent_pid else 0.0)

    before_s = used_s()
    return run(argv), used_s() - before_s
