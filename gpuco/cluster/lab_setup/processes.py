"""Starts, watches and stops the processes of the lab's account, where systemd does not."""

from __future__ import annotations

import subprocess
import time
from dataclasses import dataclass

from gpuco.client.logout import survive_logout
from gpuco.cluster.lab_setup.account import Account
from gpuco.cluster.membership import log_path
from gpuco.cluster.problem import Problem
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.model.plain import from_plain

PROBLEM_POLL_S = 2.0  # each look starts a Python


@dataclass(frozen=True)
class State:
    """What the account says of its processes. Its text is printed only as `printable`, like any user's."""

    is_running: bool
    member_id: str
    problem: Problem | None = None


class LabProcesses:
    comes_back_after_reboot = False

    def __init__(self, home: Home, account: Account) -> None:
        self.home, self.account = home, account
        self._child: subprocess.Popen[bytes] | None = None
        self._looked_at = time.monotonic()

    @property
    def log(self) -> str:
        return str(log_path(Home(self.account.folder, system=False)))

    def start(self) -> None:
        self._child = self.account.spawn("supervise")
        survive_logout(self.home, [self._child.pid])

    def stop(self) -> None:
        if self._child:  # it may be too young to be found
            self._child.kill()
            self._child.wait()
        self.account.run("stop")

    def remove(self) -> None:
        """Stop them for good."""
        self.stop()

    def has_ended(self) -> bool:
        return self._child is None or self._child.poll() is not None

    def state(self) -> State:
        try:
            return from_plain(State, self.account.run("state"))
        except ValueError:
            raise GpucoError(f"The account {self.account.name} gave a false answer. Check its processes.") from None

    def problem(self) -> Problem | None:
        if time.monotonic() < self._looked_at + PROBLEM_POLL_S and not self.has_ended():
            return None
        self._looked_at = time.monotonic()
        return self.state().problem
