"""Keeps the agents on one machine from picking the same card.

A lock is a name in the abstract socket namespace. It needs no folder that all users can write, and it goes with
the last process that holds it: the agent, or a job's supervisor.
"""

from __future__ import annotations

import errno
import socket
from collections.abc import Collection, Iterable


class CardLocks:
    def __init__(self, machine: str | None) -> None:
        """`machine` sets the locks' namespace. With None the cards are this agent's alone, as a mock's are."""
        self._machine = machine
        self._held: dict[str, socket.socket] = {}

    def take(self, uuids: Iterable[str]) -> frozenset[str]:
        """Lock all the cards that can be locked, and return the others."""
        refused = set()
        for uuid in uuids if self._machine is not None else ():
            if uuid not in self._held:
                try:
                    self._held[uuid] = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
                    self._held[uuid].bind(f"\0gpuco/{self._machine[:40]}/{uuid}")  # type: ignore[index]
                except OSError as error:
                    self.keep_only(self._held.keys() - {uuid})
                    refused |= {uuid} if error.errno == errno.EADDRINUSE else set()
        return frozenset(refused)

    def keep_only(self, uuids: Collection[str]) -> None:
        for uuid in [uuid for uuid in self._held if uuid not in uuids]:
            self._held.pop(uuid).close()

    def descriptors(self, uuids: Iterable[str]) -> list[int]:
        return [self._held[uuid].fileno() for uuid in uuids if uuid in self._held]
