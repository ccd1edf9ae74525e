"""How mock jobs and mock cards talk: through files, so that either side can restart.

A job writes `PID.claim`, and reads its speed from `PID.speed`. A file named `lost-N` makes card N fall off the bus.
"""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from gpuco.model.plain import from_plain, to_plain
from gpuco.model.profile import WorkloadProfile

OUT_OF_MEMORY = -1.0  # in place of a speed


@dataclass(frozen=True)
class Claim:
    pid: int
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
        for ending in ("claim", "speed"):
            (self.folder / f"{pid}.{ending}").unlink(missing_ok=True)

    def claims(self) -> list[Claim]:
        found = []
        for path in sorted(self.folder.glob("*.claim")):
            with contextlib.suppress(OSError, ValueError):  # withdrawn meanwhile
                found.append(from_plain(Claim, json.loads(path.read_text())))
        return found

    def set_speed(self, pid: int, speed: float) -> None:
        self.write_number(f"{pid}.speed", speed)

    def speed(self, pid: int) -> float:
        return self.read_number(f"{pid}.speed", 1.0)

    def write_number(self, name: str, value: float) -> None:
        with contextlib.suppress(OSError):
            self._write(name, repr(value))

    def read_number(self, name: str, default: float) -> float:
        try:
            return float((self.folder / name).read_text())
        except (OSError, ValueError):
            return default

    def lost_cards(self) -> set[int]:
        numbers = (path.name.removeprefix("lost-") for path in self.folder.glob("lost-*"))
        return {int(number) for number in numbers if number.isdecimal()}

    def _write(self, name: str, text: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{name}.new"
        draft.write_text(text)
        draft.replace(self.folder / name)
