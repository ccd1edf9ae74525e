"""The system calls behind a supervisor's `Control`: on its descendants, their container and their CUDA state."""

from __future__ import annotations

import contextlib
import math

from gpuco.devices.cuda import inspection, tasks
from gpuco.supervisor import open_files, processes, savers
from gpuco.supervisor.helpers import Helper
from gpuco.supervisor.host_usage import available_ram_mib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gpuco.attempt.messages import Spec, SuspensionSpec
    from gpuco.supervisor.attachments import Attachments
    from gpuco.supervisor.processes import Process

RAM_MARGIN, SPARE_RAM_MIB = 1.1, 512
EXIT_STATUS_FIELD = 49  # of /proc/PID/stat, after the name


class JobHost:
    """It is an `attempt.host.Host`."""

    family, look_up = staticmethod(processes.family), staticmethod(processes.look_up)
    still_alive, describe = staticmethod(processes.still_alive), staticmethod(savers.describe)
    send, uptime_s = staticmethod(processes.send), staticmethod(processes.uptime_s)
    disk_bytes, has_cuda = staticmethod(processes.disk_bytes), staticmethod(open_files.has_cuda)

    def __init__(self, spec: Spec, attachments: Attachments, why_untried: str | None) -> None:
        self.main_pid = 0
        self.mover: Helper | None = None  # the child that suspends or restores the job
        self.has_container = attachments.has_container
        self._spec, self._attachments = spec, attachments
        self._why_untried = why_untried
        self._moved_mib = 0  # as measured at its last suspension

    @property
    def move_gives_up_at(self) -> float:
        return self.mover.gives_up_at if self.mover else math.inf

    def savers(self, number: int) -> list[Process]:
        if self.has_container:  # its engine's client passes signals on
            return self._main()
        return savers.find_savers(processes.family(), number)

    def trapping_shells(self, number: int) -> list[Process]:
        return savers.find_trapping_shells(processes.family(), number)

    def hold_scripts_above(self, programs: list[Process]) -> list[Process]:
        by_pid, ancestors = {process.pid: process for process in processes.family()}, set()
        for process in programs:
            while parent := by_pid.get(process.parent):
                ancestors.add(process := parent)
        shells = list(filter(savers.is_shell, ancestors))
        # A shell that gets no CPU before its program exits would first reap it, and the exit code would be lost.
        processes.stop_and_wait(shells)
        return shells

    def has_exited_well(self, process: Process) -> bool:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{process.pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            return fields[0] == b"Z" and fields[EXIT_STATUS_FIELD] == b"0"
        return False

    def slurm_targets(self, number: int, to_batch_shell: bool) -> list[Process]:
        """Return the script's shell, or else the programs that handle the signal, or else its tasks."""
        if to_batch_shell:
            return [process for process in self._main() if not savers.is_task_server(process)]
        tasks = savers.find_slurm_tasks(processes.family())
        handlers = (*self.savers(number), *(each for each in tasks if savers.handles(each, number)))
        return list({each.pid: each for each in handlers}.values()) or tasks or self.trapping_shells(number)

    def terminate(self, targets: list[Process], kill: bool) -> None:
        self._attachments.before_ending(targets, kill)
        processes.send(targets, *processes.ending_signals(kill))

    def files_being_written(self, family: list[Process]) -> dict[object, tuple[int, int, bool]]:
        files = open_files.being_written(family)
        if container_id := self._attachments.container_id():  # all that it writes counts as one file
            files[container_id] = open_files.written_by_container(container_id), 0, False
        return files

    def kill_container(self) -> bool:
        return self._attachments.kill_container()

    def why_not_suspend(self, process: Process, held_mib: int) -> str | None:
        if self._why_untried:
            return self._why_untried
        if inspection.has_managed_memory(process.pid):
            return "it uses managed memory, which the driver cannot move"
        is_simulated = "folder" in self._suspension["site"]  # then nothing is moved
        if not is_simulated and (free_mib := available_ram_mib()) < held_mib * RAM_MARGIN + SPARE_RAM_MIB:
            return f"its {held_mib} MiB on the card need more RAM than the {free_mib} MiB that are free"
        return None

    def begin_suspend(self, process: Process, held_mib: int) -> None:
        self._moved_mib = 0
        self._move(lambda: tasks.suspend(self._suspension["site"], process.pid, self._suspension["gpu"], held_mib))

    def begin_restore(self, process: Process, held_mib: int) -> None:
        need_mib = self._moved_mib or held_mib
        self._move(lambda: tasks.restore(self._suspension["site"], process.pid, self._suspension["gpu"], need_mib))

    def take_move_result(self) -> tuple[str, str | None] | None:
        """Return the process's state and any problem, once a move has ended."""
        if not self.mover or (output := self.mover.poll()) is None:
            return None
        self.mover, result = None, tasks.result_of(output)
        self._moved_mib = result.get("held_mib", self._moved_mib)
        return result["state"], result.get("problem")

    @property
    def _suspension(self) -> SuspensionSpec:
        assert self._spec["suspension"] is not None
        return self._spec["suspension"]

    def _move(self, task: Callable[[], object]) -> None:
        self.mover = Helper(task, self._suspension["move_timeout_s"])

    def _main(self) -> list[Process]:
        return [process for process in processes.family() if process.pid == self.main_pid]
