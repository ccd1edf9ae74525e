"""The files through which mock jobs and mock cards communicate, so that either side can restart.

A job writes `PID.claim`, and reads its speed from `PID.speed`. `PID.state` is its state in the mock's CUDA.
Other files cause faults; see `devices/mock_faults.py`, or docs/reference/mock.md.
"""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from gpuco.devices.cuda.driver import STATES
from gpuco.model.plain import Count, from_plain, to_plain
from gpuco.model.profile import WorkloadProfile

OUT_OF_MEMORY = -1.0  # in place of a speed


@dataclass(frozen=True)
class Claim:
    pid: Count
    workload: WorkloadProfile
    visible_devices: str
    vram_mib: int
    working: bool = False


class Exchange:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def announce(self, claim: Claim) -> None:
        self._write(f"{claim.pid}.claim", json.dumps(to_plain(claim)))

    def withdraw(self, pid: int) -> None:
        for ending in ("claim", "speed", "state"):
            with contextlib.suppress(OSError):  # it may be another user's
                (self.folder / f"{pid}.{ending}").unlink()

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.folder))
        except OSError:
            return []

    def claims(self, names: list[str]) -> list[Claim]:
        found = []
        for name in (name for name in names if name.endswith(".claim")):
            with contextlib.suppress(OSError, ValueError, RecursionError):  # withdrawn meanwhile
                found.append(from_plain(Claim, json.loads(self._read(name))))
        return found

    def set_speed(self, pid: int, speed: float) -> None:
        self.write_number(f"{pid}.speed", speed)

    def speed(self, pid: int) -> float:
        return self.read_number(f"{pid}.speed", 1.0)

    def cuda_state(self, pid: int) -> str:
        number = self.read_number(f"{pid}.state", 0)
        return STATES[int(number)] if 0 <= number < len(STATES) else "failed"

    def write_number(self, name: str, value: float) -> None:
        with contextlib.suppress(OSError):
            self._write(name, repr(value))

    def read_number(self, name: str, default: float) -> float:
        try:
            return float(self._read(name))
        except (OSError, ValueError):
            return default

    def take_number(self, name: str) -> float:
        if number := self.read_number(name, 0.0):
            (self.folder / name).unlink(missing_ok=True)
        return number

    def _read(self, name: str) -> bytes:
        """Read a file without following links, as `_write` does: under --system, all users can write the folder."""
        with open(os.open(self.folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read(1 << 16) or b""

    def _write(self, name: str, text: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{name}.new"
        draft.unlink(missing_ok=True)
        with draft.open("x") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
        draft.replace(self.folder / name)


def numbered(names: list[str], word: str) -> set[int]:
    numbers = (name.removeprefix(f"{word}-") for name in names if name.startswith(word))
    return {int(number) for number in numbers if number.isdecimal()}
