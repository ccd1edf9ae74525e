"""Carries the heartbeats between the parts of a job across nodes: UDP, on the port numbers whose TCP is the job's."""

from __future__ import annotations

import contextlib
import select
import socket

from gpuco.attempt.peers import Peers, endpoints_in
from gpuco.supervisor import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gpuco.attempt.messages import Facts, Spec
    from gpuco.attempt.peers import Word
    from gpuco.attempt.signals import Control

WORDS: tuple[Word, ...] = ("hello", "alive", "finished", "ended", "noted")
LONGEST_DATAGRAM = 64
READ_AT_ONCE = 4096  # datagrams, so that a flood cannot keep the supervisor from its job


class PeerWire:
    def __init__(self, endpoints: list[tuple[str, int]], rank: int, run_id: int) -> None:
        """Raise `OSError` if this part's port cannot be had, or an address is not a numeric one."""
        family = socket.AF_INET6 if ":" in endpoints[rank][0] else socket.AF_INET
        self._endpoints = [(socket.inet_ntop(family, socket.inet_pton(family, host)), port) for host, port in endpoints]
        self._ranks = {endpoint: index for index, endpoint in enumerate(self._endpoints)}
        self._datagrams = {word: f"gpuco {run_id} {word}".encode() for word in WORDS}
        self._words = {datagram: word for word, datagram in self._datagrams.items()}
        self._socket = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        try:
            self._socket.bind(self._endpoints[rank])
        except (OSError, OverflowError) as error:
            self._socket.close()
            raise OSError(*error.args) from None

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, rank: int, word: Word) -> None:
        with contextlib.suppress(OSError, OverflowError):  # to the other part, that is silence
            self._socket.sendto(self._datagrams[word], self._endpoints[rank])

    def receive(self) -> list[tuple[int, Word]]:
        """Return what has come from the other parts' own ports, and is of this run."""
        heard = []
        with contextlib.suppress(OSError):
            for _ in range(READ_AT_ONCE):
                datagram, sender = self._socket.recvfrom(LONGEST_DATAGRAM)
                if sender[:2] in self._ranks and datagram in self._words:
                    heard.append((self._ranks[sender[:2]], self._words[datagram]))
        return heard

    def close(self) -> None:
        self._socket.close()


def join(spec: Spec, control: Control, record: Callable[[Facts], None]) -> PeerWire | None:
    """Begin the heartbeats of a part of a job across nodes. Without them it runs all the same."""
    wire, endpoints, rank = None, endpoints_in(control.variables), int(control.variables.get("GPUCO_NODE_RANK", 0))
    if spec.get("cut_off_after_s") and rank < len(endpoints):
        with contextlib.suppress(OSError):
            wire = PeerWire(endpoints, rank, spec["run_id"])
            others = set(range(len(endpoints))) - {rank}
            control.peers = Peers(spec, others, wire, processes.uptime_s, record)
    return wire


def leave(wire: PeerWire | None, control: Control, exit_facts: Facts) -> Facts:
    """Tell the other parts of this one's end. Return what that adds to the facts of its exit."""
    if not (wire and (peers := control.peers)):
        return {}
    added = control.begin_farewell(exit_facts)
    while (wait_s := peers.step_farewell()) is not None:
        select.select([wire], [], [], wait_s)
    wire.close()
    return added
