"""Suspends the job's CUDA process and restores it. Left without orders, it restores it once its card has room."""

from __future__ import annotations

import math
import time

from gpuco.devices.cuda import inspection, tasks
from gpuco.supervisor import processes
from gpuco.supervisor.helpers import Helper
from gpuco.supervisor.host_usage import available_ram_mib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.supervisor.stopper import Stopper

MIN_LEASE_S, RETRY_S, MAX_RETRY_S = 2.0, 0.5, 15.0  # real time
RAM_MARGIN, SPARE_RAM_MIB = 1.1, 512
MAX_TRIES = 3  # to restore it, apart from those that do not get as far as a call that changes it


class Suspender:
    def __init__(self, spec: dict[str, Any], stopper: Stopper, record: Callable[..., None]) -> None:
        self.helper: Helper | None = None
        self.problem: str | None = None
        self._settings, self._speed, self._stopper, self._record = spec["suspension"], spec["speed"], stopper, record
        self._phase, self._number, self._has_failed = "running", 0, False
        self._process: processes.Process | None = None
        self._borrowers: list[processes.Process] = []
        self._held_mib = self._tries = 0
        self._lease_ends_at = self._patient_until = self._retry_at = self._began_at = self._total_s = 0.0
        self._retry_s, self._has_reported_delay = RETRY_S, False

    def obey(self, order: dict[str, Any]) -> None:
        """Begin a suspension, or renew its lease."""
        now = time.monotonic()
        if order["number"] > self._number and self._phase == "running":
            self._number, self._held_mib = order["number"], order["held_mib"]
            self._patient_until = now + self._settings["max_s"] / self._speed
            self._begin(order["pid"])
        self._lease_ends_at = now + max(MIN_LEASE_S, order["lease_s"] / self._speed)
        self._borrowers = list(filter(None, map(processes.look_up, order["borrowers"])))

    def release(self) -> None:
        self._lease_ends_at, self._borrowers = 0.0, []

    def act(self) -> float:
        """Take the next step, if one is due. Return when to call again, unless the helper answers first."""
        if self.helper and (output := self.helper.poll()) is not None:
            self.helper, result = None, tasks.result_of(output)
            self._take(result["state"], result.get("problem"))
        if self._phase == "running" or self.helper:
            return self.helper.gives_up_at if self.helper else math.inf
        now = time.monotonic()
        is_lent = now < self._lease_ends_at or (now < self._patient_until and processes.still_alive(self._borrowers))
        if (self._phase == "suspended" and is_lent) or now < self._retry_at:
            return max(self._retry_at, now + RETRY_S)
        self._restore()
        return now

    def _begin(self, pid: int | None) -> None:
        self._process = next((each for each in processes.family() if each.pid == pid), None)
        self.problem, self._has_failed, self._tries = self._objection(), False, 0
        self._began_at, self._retry_s, self._has_reported_delay = time.monotonic(), RETRY_S, False
        if self.problem or not pid:
            self._enter("running")
            return
        self._stopper.resume()  # one of its own threads does the work
        self._stopper.stop_clock()
        self._enter("suspending")
        self._start(lambda: tasks.suspend(self._settings["site"], pid))

    def _objection(self) -> str | None:
        if not self._process or self._stopper.is_ending:
            return "its process on the card was ending"
        if inspection.has_managed_memory(self._process.pid):
            return "it uses managed memory, which the driver cannot move"
        is_simulated = "folder" in self._settings["site"]  # then nothing is moved
        if not is_simulated and (free_mib := available_ram_mib()) < self._held_mib * RAM_MARGIN + SPARE_RAM_MIB:
            return f"its {self._held_mib} MiB on the card need more RAM than the {free_mib} MiB that are free"
        return None

    def _restore(self) -> None:
        assert self._process is not None
        pid, settings = self._process.pid, self._settings
        self._stopper.let_run()
        self._enter("restoring")
        self._start(lambda: tasks.restore(settings["site"], pid, settings["gpu"], self._held_mib))

    def _take(self, state: str, problem: str | None) -> None:
        if not processes.still_alive(filter(None, [self._process])):
            self._finish()
        elif self._phase == "suspending" and state == "checkpointed":
            self._stopper.freeze()
            self._enter("suspended")
        elif self._phase == "suspending":
            self.problem, self._has_failed = problem, True
            self._finish() if state == "untouched" else self._restore()
        elif state == "running":
            self._finish()
        else:
            self._retry(state, problem)

    def _retry(self, state: str, problem: str | None) -> None:
        """Try the restore again later. Only a process that the driver has ruined, or keeps failing on, is given up."""
        self._tries += state != "untouched"
        self._retry_at, self._retry_s = time.monotonic() + self._retry_s, min(2 * self._retry_s, MAX_RETRY_S)
        if state == "failed" or self._tries >= MAX_TRIES:
            self.problem = self.problem or problem or "the driver says that the process has failed"
            self._stopper.stop("not_restored", 0.0, all_at_once=True)
            self._phase = "running"  # unreported: the job ends without ever running again
        elif state == "untouched" and not self._has_reported_delay:
            self._has_reported_delay = True
            self._report(problem)

    def _finish(self) -> None:
        self._stopper.let_run()
        self._stopper.start_clock()
        self._total_s += (time.monotonic() - self._began_at) * self._speed
        self._enter("running")

    def _start(self, task: Callable[[], object]) -> None:
        self.helper = Helper(task, self._settings["move_timeout_s"])

    def _enter(self, phase: str) -> None:
        if phase != self._phase or phase == "running":
            self._phase = phase
            self._report(self.problem if phase == "running" else None)

    def _report(self, problem: str | None) -> None:
        state = {"number": self._number, "phase": self._phase, "problem": problem, "has_failed": self._has_failed}
        self._record(suspension=state | {"pid": self._process.pid if self._process else None, "total_s": self._total_s})
