"""Finds the processes that should get a signal to save: the user's program, or each of its ranks.

A wrapper or a launcher would end the program before it has saved. A data loader's worker would die, and the program
with it.
"""

from __future__ import annotations

import os
import re
import signal

from gpuco.client.command import SHELLS
from gpuco.common.masking import describe_command
from gpuco.supervisor.processes import Process

_WRAPPERS = re.compile(
    r"uvx?|conda|mamba|micromamba|pixi|poetry|pdm|hatch|pipenv|make|timeout|time|xargs|flock|srun|mpirun|mpiexec|orted"
    r"|prterun|snakemake|torchrun|accelerate(?:-launch)?|deepspeed(?:\.launcher\.launch)?|horovodrun"
    r"|torch\.distributed\.(?:run|launch)|accelerate\.commands\.launch|slurm_command\.py|terminal_relay\.py"
)


def find_savers(family: list[Process], number: int) -> list[Process]:
    """Return the outermost processes that handle the signal and are not wrappers, and any ranks that they started."""
    children: dict[int, list[Process]] = {}
    for process in family:
        children.setdefault(process.parent, []).append(process)
    savers, unvisited = [], [(process, False) for process in children.get(os.getpid(), ())]
    while unvisited:
        process, is_below_a_saver = unvisited.pop()
        words = _words(process)
        if is_saver := handles(process, number) and not _is_wrapper(words):
            savers.append(process)
        forks_workers = not (is_shell(process) or is_task_server(process))
        for child in children.get(process.pid, ()):
            is_fork = _words(child) == words and forks_workers and not _has_own_rank(child, process)
            has_saver_above, is_worker = is_saver or is_below_a_saver, is_fork or _name(child) == "pt_data_worker"
            if (not has_saver_above or _is_rank(child, process)) and not is_worker:
                unvisited.append((child, has_saver_above))
    return savers


def find_trapping_shells(family: list[Process], number: int) -> list[Process]:
    """Return the outermost shell that traps the signal. For `trap ... EXIT`, bash catches every one, and then dies."""
    catching = (each for each in family if handles(each, number) and not handles(each, signal.SIGVTALRM))
    return list(filter(is_shell, catching))[:1]


def find_slurm_tasks(family: list[Process]) -> list[Process]:
    """Return the processes that an sbatch script has started with `srun`."""
    sruns = {each.pid for each in family if any(word.endswith("/slurm_command.py") for word in _words(each)[:4])}
    return [process for process in family if process.parent in sruns and process.pid not in sruns]


def is_task_server(process: Process) -> bool:
    """Whether it stands in for an sbatch script that runs on another node."""
    return [os.path.basename(word) for word in _words(process)[3:]] == ["slurm_command.py", "serve-tasks"]


def handles(process: Process, number: int) -> bool:
    return bool(process.caught_signals >> (number - 1) & 1)


def is_shell(process: Process) -> bool:
    return os.path.basename((_words(process) or [""])[0]) in SHELLS


def describe(process: Process) -> str:
    """Return the start of its command, without secrets."""
    entries = (entry.partition("=") for entry in os.fsdecode(_read(process, "environ")).split("\0"))
    return describe_command(_words(process), {name: value for name, _, value in entries})[:80] or _name(process)


def _is_wrapper(words: list[str]) -> bool:
    program = os.path.basename(words[0]) if words else ""
    if program.startswith("python"):
        program = os.path.basename(next((word for word in words[1:] if not word.startswith("-")), ""))
    return program in SHELLS or bool(_WRAPPERS.fullmatch(program))


def _is_rank(child: Process, parent: Process) -> bool:
    """Whether the parent started it as a rank, as Lightning and torch.multiprocessing.spawn do."""
    return "--multiprocessing-fork" in _words(child) or _has_own_rank(child, parent)


def _has_own_rank(child: Process, parent: Process) -> bool:
    return _local_rank(child) not in (_local_rank(parent), b"0", None)


def _local_rank(process: Process) -> bytes | None:
    found = re.search(rb"(?:^|\0)LOCAL_RANK=(\d+)", _read(process, "environ"))
    return found[1] if found else None


def _words(process: Process) -> list[str]:
    return os.fsdecode(_read(process, "cmdline")).split("\0")[:-1]


def _name(process: Process) -> str:
    return os.fsdecode(_read(process, "comm").strip())


def _read(process: Process, name: str) -> bytes:
    try:
        with open(f"/proc/{process.pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""
