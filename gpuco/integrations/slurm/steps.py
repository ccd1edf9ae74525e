"""Numbers a job's steps, and divides its nodes, cards and task slots among those that run at once."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

POLL_S = 0.05
# The bytes of one node stand for its cards, its slots and the steps that are on it.
FIRST_SLOT_BYTE, FIRST_STEP_BYTE, NODE_BYTES = 4096, 1 << 20, 1 << 21
CHOOSING_BYTE = FIRST_STEP_BYTE - 1


class Share(NamedTuple):
    cards: int
    slots: int


class Steps:
    """A step holds a card or a slot by locking one byte of a file, so it is released however the step ends."""

    def __init__(self, folder: str) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)  # /tmp may have been cleaned during a long job
        self._file = os.open(os.path.join(folder, "steps"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def next_id(self) -> int:
        os.write(self._file, b".")
        return os.lseek(self._file, 0, os.SEEK_CUR) - 1

    def take(
        self, shares: Sequence[Share], whole: Share, candidates: Sequence[int], required: Sequence[int]
    ) -> dict[int, list[int]]:
        """Wait for a node for each share, the largest of which comes first. Those with the fewest steps are taken.

        Return the nodes in order, each with the positions of the step's cards among the job's there.
        """
        while True:
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, CHOOSING_BYTE)
            able = [node for node in candidates if self._free(node, shares[0], whole) is not None]
            able.sort(key=lambda node: (node not in required, self._step_byte(node) % NODE_BYTES))
            taken = {}
            if len(able) >= len(shares) and set(required) <= set(able):
                for node, share in zip(sorted(able[: len(shares)]), shares, strict=True):
                    free = self._free(node, share, whole) or []
                    for position in (*free, self._step_byte(node)):
                        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, position)
                    taken[node] = [position % NODE_BYTES for position in free[: share.cards]]
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, CHOOSING_BYTE)
            if taken:
                return taken
            time.sleep(POLL_S)

    def _free(self, node: int, share: Share, whole: Share) -> list[int] | None:
        """Return free bytes for the share's cards and then for its slots, if the node has enough."""
        cards = islice(self._unlocked(node * NODE_BYTES, whole.cards), share.cards)
        free = [*cards, *islice(self._unlocked(node * NODE_BYTES + FIRST_SLOT_BYTE, whole.slots), share.slots)]
        return free if len(free) == sum(share) else None

    def _step_byte(self, node: int) -> int:
        return next(self._unlocked(node * NODE_BYTES + FIRST_STEP_BYTE, NODE_BYTES - FIRST_STEP_BYTE))

    def _unlocked(self, first: int, count: int) -> Iterator[int]:
        for position in range(first, first + count):
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, position)
            except (BlockingIOError, PermissionError):
                continue
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, position)
            yield position
