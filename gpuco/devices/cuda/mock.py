"""The mock's libcuda, which works on the files that mock jobs and mock cards share."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from gpuco.devices.cuda.driver import STATES, UNKNOWN, CudaError, Driver
from gpuco.devices.mock_faults import CardFault, DriverFault, ErrorFault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INVALID_VALUE, ILLEGAL_STATE = 1, 401
STEPS = {
    "Lock": ("running", "locked"),
    "Checkpoint": ("locked", "checkpointed"),
    "Restore": ("checkpointed", "locked"),
    "Unlock": ("locked", "running"),
}


class MockDriver(Driver):
    def __init__(self, folder: str, move_s_per_mib: float, cards: dict[str, dict[str, Any]]) -> None:
        """`cards` has the index and the capacity_mib of each UUID."""
        self._folder, self._move_s_per_mib, self._cards = Path(folder), move_s_per_mib, cards

    def initialise(self) -> None:
        for path in self._folder.glob(f"{ErrorFault.CUDA}-*"):
            raise CudaError(int(path.name.rpartition("-")[2]))

    def open_first_card(self) -> None:
        index = self._cards.get(os.environ["CUDA_VISIBLE_DEVICES"], {}).get("index")
        if (self._folder / f"{CardFault.CUDA_FAILS}-{index}").exists():
            raise CudaError(UNKNOWN)
        raise OSError("the mock cannot vouch for a card, since jobs that fail on it are not its own")

    def state_of(self, pid: int) -> str:
        if not (self._folder / f"{pid}.claim").exists():
            raise CudaError(INVALID_VALUE)
        path = self._folder / f"{pid}.state"
        return STATES[int(path.read_text())] if path.exists() else "running"

    def step(self, name: str, pid: int, timeout_ms: int = 0) -> None:
        before, after = STEPS[name]
        if self.state_of(pid) != before:
            raise CudaError(ILLEGAL_STATE)
        if name == "Restore" and (self._folder / DriverFault.RESTORES_FAIL).exists():
            raise CudaError(UNKNOWN)
        if "checkpointed" in (before, after):
            time.sleep(self._claim(pid)["vram_mib"] * self._move_s_per_mib)
        (draft := self._folder / f"{pid}.state.new").write_text(str(STATES.index(after)))
        draft.replace(self._folder / f"{pid}.state")
        if after == "running":  # its last speed may be 0, and there may be no agent to give it a new one
            (self._folder / f"{pid}.speed").unlink(missing_ok=True)

    def free_mib(self, uuid: str) -> int | None:
        card, pids = self._cards[uuid], (int(path.stem) for path in self._folder.glob("*.claim"))
        claims = (
            self._claim(pid) for pid in pids if Path(f"/proc/{pid}").exists() and self.state_of(pid) != "checkpointed"
        )
        here = (claim for claim in claims if {uuid, str(card["index"])} & set(claim["visible_devices"].split(",")))
        return int(card["capacity_mib"] - sum(claim["vram_mib"] for claim in here))

    def _claim(self, pid: int) -> Any:
        return json.loads((self._folder / f"{pid}.claim").read_bytes())
