"""A private agent with a state folder of its own, and the means to run jobs on one of its cards."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
GPUCO = (sys.executable, "-m", "gpuco")
MOCK_SPEED = 3  # any faster, and a busy machine takes too few samples of a job
TIMEOUT_S = 60.0  # for any one thing to happen


class CheckError(Exception):
    pass


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise CheckError(otherwise)


class Bench:
    def __init__(self, folder: Path, is_mock: bool, deadline: float) -> None:
        self.folder, self.is_mock, self.speed = folder, is_mock, MOCK_SPEED if is_mock else 1
        self.card: dict[str, Any] = {}
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("GPUCO_")}
        self.environment |= {"GPUCO_HOME": str(folder / "home"), "GPUCO_SPEED": str(self.speed)}
        paths = (str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH"))
        self.environment["PYTHONPATH"] = ":".join(filter(None, paths))
        self._deadline = deadline
        (folder / "home").mkdir()
        (folder / "home/config.toml").write_text(
            f'backend = "{"mock" if is_mock else "nvml"}"\nenable_linger = false\n'
        )

    def gpuco(self, *words: object, may_fail: bool = False, cwd: Path | None = None) -> str:
        argv = [*GPUCO, *map(str, words)]
        try:
            done = subprocess.run(
                argv, env=self.environment, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise CheckError(f"`gpuco {words[0]}` did not end in {TIMEOUT_S:.0f} s") from None
        require(may_fail or not done.returncode, f"`gpuco {words[0]}` failed: {done.stderr.strip()[-500:]}")
        return done.stdout

    def json(self, command: str, *words: object) -> Any:
        output = self.gpuco(command, "--json", *words, may_fail=command == "doctor")
        require(output, f"`gpuco {command}` printed nothing")
        return json.loads(output)

    def until(self, what: str, condition: Callable[[], T | None]) -> T:
        gives_up_at = min(self._deadline, time.monotonic() + TIMEOUT_S)
        while not (value := condition()):
            require(time.monotonic() < gives_up_at, f"it gave up waiting until {what}")
            time.sleep(0.5 / self.speed)
        return value

    def work_command(self, job_class: str, mib: int = 256, seconds: float | None = None) -> list[str]:
        length = [f"--seconds={seconds / self.speed}"] if seconds else []
        return [sys.executable, "-m", "gpu_check.work", job_class, f"--mib={mib}", *length, *["--mock"] * self.is_mock]

    def submit(self, command: list[str], *options: object) -> int:
        """Submit a job in a directory of its own, so that it is of a new kind and nothing is known of it."""
        require(time.monotonic() < self._deadline, "the time for all checks was up")
        directory = Path(tempfile.mkdtemp(dir=self.folder))
        return int(self.gpuco("submit", "--on", self.card["index"], *options, "--", *command, cwd=directory))

    def show(self, job_id: int) -> Any:
        return self.json("show", job_id)

    def at_work(self, job_id: int) -> Any:
        """Wait until the job has its memory, and the agent has seen it on the card."""

        def seen() -> Any:
            job = self.show(job_id)
            require(not job["ended_at"], f"job {job_id} ended early: {job['reason']}; {job['error']}")
            return job if job["peak_memory_mib"] and "ready" in self.gpuco("logs", job_id) else None

        return self.until(f"job {job_id} is seen on the card", seen)

    def ended(self, job_id: int) -> Any:
        return self.until(f"job {job_id} has ended", lambda: job if (job := self.show(job_id))["ended_at"] else None)

    def done(self, job_id: int) -> Any:
        """Tell the job to stop working, unless it has a length, and require that it succeeds."""
        job = self.show(job_id)
        if not any(word.startswith("--seconds") for word in job["command"]):
            Path(job["directory"], "go").touch()
        job = self.ended(job_id)
        require(job["state"] == "done", f"job {job_id} {job['reason']}; {job['error']}")
        return job

    def card_now(self) -> Any:
        return next(card for card in self.json("gpus") if card["uuid"] == self.card["uuid"])

    def clear(self) -> None:
        """End whatever a check has left behind."""
        with contextlib.suppress(CheckError):
            self.gpuco("agent", "--detach")
            self.gpuco("cancel", "--all", "--grace", 0, may_fail=True)
            self.gpuco("wait", "--all", may_fail=True)
