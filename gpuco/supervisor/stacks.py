"""Reads where a job's Python processes are, with py-spy, without pausing them."""

from __future__ import annotations

import os
import re
import shutil
import sys
import time

from gpuco.supervisor.helpers import output_of
from gpuco.supervisor.processes import Process

MAX_PROCESSES, MAX_FRAMES, MAX_LENGTH = 32, 12, 30_000
TIMEOUT_S = 5.0  # for all of them, since the supervisor does nothing else meanwhile


def read_stacks(family: list[Process], search_path: str) -> str:
    """Return the stacks, with those that are the same given once, or why there are none. Empty without a Python."""
    if not (pids := [each.pid for each in family if _runs_python(each.pid)][:MAX_PROCESSES]):
        return ""
    if not (program := shutil.which("py-spy", path=f"{os.path.dirname(sys.executable)}:{search_path}")):
        return "Not read, since py-spy is neither beside gpuco's Python nor on the job's PATH."
    ends_at, pids_by_stack = time.monotonic() + TIMEOUT_S, dict[str, list[int]]()
    for pid in pids:
        if (left_s := ends_at - time.monotonic()) > 0:
            pids_by_stack.setdefault(_stack_from(_dump(program, pid, left_s)), []).append(pid)
    blocks = (
        f"{'Processes' if its[1:] else 'Process'} {', '.join(map(str, its))}\n{stack}"
        for stack, its in pids_by_stack.items()
    )
    return "\n".join(blocks)[:MAX_LENGTH]


def _runs_python(pid: int) -> bool:
    try:
        return "python" in os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return False


def _dump(program: str, pid: int, timeout_s: float) -> str:
    def execute() -> None:
        os.dup2(1, 2)
        os.execve(program, [program, "dump", "--nonblocking", "--pid", str(pid)], {})

    return output_of(execute, timeout_s).decode(errors="replace")


def _stack_from(output: str) -> str:
    """Return py-spy's threads, the main one first. Its heading has the command line, and so perhaps a secret."""
    threads = re.split(r"(?m)^Thread \w+ \([^)\n]*\):? ?", output)[1:]
    if not threads and re.search(r"(?i)permission denied|not permitted", output):
        return "  Not read, since the kernel forbids it (kernel.yama.ptrace_scope). Try `sudo py-spy dump --pid PID`."
    if not threads:
        problem = next((line for line in output.splitlines() if line.startswith("Error")), "it gave no answer")
        return f"  py-spy could not read it: {problem[:200]}"
    lines = []
    for thread in sorted(threads, key=lambda text: not text.startswith('"MainThread"')):
        name, *frames = thread.rstrip().splitlines() or [""]
        # The innermost frames say what it waits for, and the outermost where the user's code is.
        frames = frames if len(frames) <= 2 * MAX_FRAMES else [*frames[:MAX_FRAMES], "    ...", *frames[-MAX_FRAMES:]]
        lines += [f"  Thread {name}".rstrip(), *frames]
    return "\n".join(lines)
