"""Reaches the task servers on a job's other nodes, and puts this node's variables and paths into their terms.

- A task gets the script's variables, directory, umask, limits and code, with its own node's cards and `$SLURM_TMPDIR`.
  The variables that make torchrun wait for every node are set only in a step that is on all of them.
- Its output comes back to `srun` line by line, or at once with `-u`. So it is in the first node's log, and a step's
  `-o` files are written there, even with `%N`.
- `srun` passes signals on, and its tasks are killed if it is. A task on another node can start steps only on that node.
- `$SLURM_JOB_NODELIST` has the nodes' names if those resolve to their addresses in the cluster, and otherwise the
  addresses. `srun -n 1 hostname -i` prints such an address.
- `srun` needs no head. It fails if a node does not answer for PATIENCE_S s, or is silent for two minutes under a task.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpuco.direct.channel import Channel, connect
from gpuco.integrations.slurm.part import Part

PATIENCE_S = 30.0  # for a part that starts late, or a network that is briefly down
CONNECT_TIMEOUT_S, RETRY_S = 10.0, 0.05
CARD_LISTS = ("CUDA_VISIBLE_DEVICES", "GPUCO_GPU_UUIDS")


class NodeEndedError(ValueError):
    pass


class OtherNode:
    def __init__(self, part: Part, rank: int, patience_s: float = PATIENCE_S) -> None:
        """Ask the node about itself, unless an earlier step has. It raises ValueError if the node is out of reach."""
        self._part, self._rank, self._patience_s = part, rank, patience_s
        path = os.path.join(part.facts["folder"], f"node{rank}.json")
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not (text := file.read()):
                with contextlib.closing(self._connect(part.ports[rank], has_answered=False)) as channel:
                    channel.send_value("describe", None)
                    file.write(text := json.dumps(channel.receive_value()[1]))
        self._facts: dict[str, Any] = json.loads(text)
        theirs = self._facts["places"]
        self._places = {own: theirs[label] for label, own in part.facts["places"].items() if label in theirs}

    def connect(self) -> Channel:
        return self._connect(self._facts["port"], has_answered=True)

    def text(self, text: str) -> str:
        """Return it with that node's own folders and copies of scripts in place of this one's."""
        pattern = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        return re.sub(pattern, lambda found: self._places[found[0]], text)

    def variables(self, current: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that the job began with there, with the changes that its script has made here."""
        ours, theirs = self._part.facts["environment"], self._facts["environment"]
        own = {name: value for name, value in theirs.items() if name in current or name not in ours}
        own |= {name: self.text(value) for name, value in current.items() if value != ours.get(name)}
        for name in (
            current.keys() & ours.keys() & theirs.keys() & set(CARD_LISTS)
        ):  # no task may get another job's card
            cards = dict(zip(ours[name].split(","), theirs[name].split(","), strict=False))
            own[name] = ",".join(cards[card] for card in current[name].split(",") if card in cards)
        return own

    def _connect(self, port: int, has_answered: bool) -> Channel:
        name, address = self._part.names[self._rank], self._part.addresses[self._rank]
        gives_up_at, timeout_s = time.monotonic() + self._patience_s, min(CONNECT_TIMEOUT_S, self._patience_s)
        while True:
            try:
                return connect(address, port, self._part.key_of(self._rank), timeout_s)
            except OSError as error:
                if has_answered and isinstance(error, ConnectionRefusedError):
                    raise NodeEndedError(f"the job has ended on {name}. `gpuco show` says why") from None
                if time.monotonic() >= gives_up_at:
                    raise ValueError(
                        f"{name} does not answer on port {port} of {address}: {error.strerror or error}. "
                        "Check that no firewall is between the nodes"
                    ) from None
            time.sleep(RETRY_S)


def end_all(words: list[str]) -> int:
    """Tell the other nodes of the script's end, within the seconds in `words`. Print "ended", or else why not."""
    part, patience_s = Part.load(os.environ), float(words[0])
    assert part is not None

    def end(rank: int) -> None:
        with (
            contextlib.suppress(NodeEndedError),
            contextlib.closing(OtherNode(part, rank, patience_s).connect()) as link,
        ):
            link.send_value("end", None)
            link.receive_value()

    with ThreadPoolExecutor(len(part.names)) as pool:
        endings = [pool.submit(end, rank) for rank in range(1, len(part.names))]
    print(next(filter(None, (ending.exception() for ending in endings)), "ended"))
    return 0
