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
        self.folder.mkdir(parents=True, exist_ok=True)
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
        with contextlib.suppress(OSError):
            self._write(f"{pid}.speed", repr(speed))

    def speed(self, pid: int) -> float:
        try:
            return float((self.folder / f"{pid}.speed").read_text())
        except (OSError, ValueError):
            return 1.0

    def lost_cards(self) -> set[int]:
        numbers = (path.name.removeprefix("lost-") for path in self.folder.glob("lost-*"))
        return {int(number) for number in numbers if number.isdecimal()}

    def _write(self, name: str, text: str) -> None:
        draft = self.folder / f"{name}.new"
        draft.write_text(text)
        draft.replace(self.folder / name)
