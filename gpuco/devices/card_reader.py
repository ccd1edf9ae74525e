"""Reads the cards for a command that runs without an agent. A call that hangs holds up no other card, and no exit."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from gpuco.common.errors import NoDriverError
from gpuco.devices.inventory import Board, Inventory
from gpuco.devices.nvml import DEADLINE_S, OPEN_DEADLINE_S, Adapter
from gpuco.model.gpu import GpuInfo, GpuSample

T = TypeVar("T")
Owner = int | str  # whom a call concerns: a board's position, the "driver", or the "topology" of two boards


class CardReader:
    def __init__(self, open_adapter: Callable[[], Adapter]) -> None:
        self.gpus: tuple[GpuInfo, ...] = ()
        self._inventory = Inventory()
        self._late: dict[Owner, Future[Any]] = {}  # calls that missed their deadline
        self._uninspected: set[int] = set()
        self.adapter = self._ask_driver(open_adapter)
        self.discover()

    def discover(self) -> None:
        """Bring `gpus` up to date. A board that has never answered is listed as lost."""
        count, inventory = self._ask_driver(self.adapter.count), self._inventory
        positions = inventory.positions(count)
        boards: dict[Owner, Board] = self._ask_each(
            {at: functools.partial(self.adapter.inspect, at) for at in positions}
        )
        inventory.update(count, {at: boards[at] for at in positions if at in boards})
        self._uninspected = {at for at in positions if at not in boards}
        measure = functools.partial(self.adapter.distances, inventory.usable())
        inventory.distances = self._ask_each({"topology": measure}).get("topology", {})
        self.gpus = inventory.cards()

    def read(self, at: float, fall_back: bool = True) -> list[tuple[GpuInfo, GpuSample]]:
        """Sample every card. One that does not answer is lost, until it answers again."""
        if not all(map(self._hangs, self._uninspected)):
            self.discover()
        samples = self.ask_all(lambda uuid: self.adapter.read(uuid, at, fall_back))
        return [(info, samples.get(info.uuid) or GpuSample(info.uuid, at, lost=True)) for info in self.gpus]

    def ask_all(self, call: Callable[[str], T]) -> dict[str, T]:
        """Make a call for each card's UUID, and return the answers that come in time."""

        def ask_board(board: Board) -> dict[str, T]:
            return {info.uuid: call(info.uuid) for info in board.cards}

        boards = self._inventory.boards
        answers = self._ask_each({at: functools.partial(ask_board, board) for at, board in boards.items()})
        return {uuid: answer for of_board in answers.values() for uuid, answer in of_board.items()}

    def _ask_driver(self, call: Callable[[], T]) -> T:
        if not (answers := self._ask_each({"driver": call}, OPEN_DEADLINE_S)):
            raise NoDriverError("NVML does not answer. See what `dmesg` says of the driver: it may need a reboot.")
        return answers["driver"]

    def _ask_each(self, calls: Mapping[Owner, Callable[[], T]], deadline_s: float | None = None) -> dict[Owner, T]:
        """Return the answers. The driver may serve one board at a time, so each answer renews the deadline."""
        asked = {owner: _in_thread(call) for owner, call in calls.items() if not self._hangs(owner)}
        answered = pending = set(asked.values())
        while answered and pending:
            answered, pending = wait(pending, deadline_s or DEADLINE_S, FIRST_COMPLETED)
        self._late |= {owner: future for owner, future in asked.items() if future in pending}
        return {owner: future.result() for owner, future in asked.items() if future not in pending}

    def _hangs(self, owner: Owner) -> bool:
        return owner in self._late and not self._late[owner].done()


def _in_thread(call: Callable[[], T]) -> Future[T]:
    """An executor's threads are joined when Python exits, so a call that hangs would keep the command alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
