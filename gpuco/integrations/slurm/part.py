"""What one node of a script's job knows of the job's nodes. Its supervisor writes that into the job's folder.

The script runs on the first node. The others run `task_server.py`, from which `srun` asks for its tasks.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
import time
from collections.abc import Iterable, Mapping

from gpuco.client.command import SCRIPT_COPY_PREFIX
from gpuco.direct import keys

PART_FILE = "GPUCO_SLURM_PART"  # the variable that has its path
ENDING_MARK = "ending"  # in the job's folder, once its supervisor has begun to end the job
LOOK_UP_TIMEOUT_S = 2.0
RANDOM_LETTERS = 8  # in the name of a script's hidden copy


class Part:
    def __init__(self, facts: Mapping[str, object]) -> None:
        """A job outlives an upgrade, so no key of `facts` may be renamed."""
        self.facts = json.loads(json.dumps(facts))
        self.rank: int = self.facts["rank"]
        self.names: list[str] = self.facts["names"]  # these three are by rank
        self.addresses: list[str] = self.facts["addresses"]
        self.ports: list[int] = self.facts["ports"]

    @staticmethod
    def of(secret: str, variables: Mapping[str, str], parameters: Mapping[str, str]) -> Part:
        """Make it from the variables of a gang's part. The jobs of an array share a secret, but no key."""
        endpoints = [each.rpartition(":") for each in variables["GPUCO_WORKERS"].split(",")]
        facts: dict[str, object] = {
            "secret": keys.derive(secret, "attempt", variables["GPUCO_GANG_ID"], parameters).hex(),
            "rank": int(variables["GPUCO_NODE_RANK"]),
            "names": variables["GPUCO_NODE_NAMES"].split(","),
            "addresses": [address.strip("[]") for address, _, _ in endpoints],
            "ports": [int(port) for _, _, port in endpoints],
        }
        return Part(facts)

    @staticmethod
    def load(variables: Mapping[str, str]) -> Part | None:
        """Return None in a job on one node, and in one whose script runs on each of its nodes."""
        if PART_FILE not in variables:
            return None
        with open(variables[PART_FILE]) as file:
            return Part(json.load(file))

    def save(self, folder: str, environment: Mapping[str, str], places: Mapping[str, str]) -> None:
        """Write it to a file, since scripts print their variables into logs that others can read.

        `environment` is the one that the script would begin with here, and `places` are this node's own paths in it.
        """
        with open(os.open(self.path_in(folder), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump(self.facts | {"folder": folder, "environment": environment, "places": places}, file)

    @staticmethod
    def path_in(folder: str) -> str:
        return os.path.join(folder, "part.json")

    @property
    def is_ending(self) -> bool:
        return os.path.exists(os.path.join(self.facts["folder"], ENDING_MARK))

    @property
    def folder_name(self) -> str:
        """It is the same on each node, and no other user can foresee it."""
        return f"gpuco-{keys.derive(self.facts['secret'], 'folder').hex()[:8]}"

    def key_of(self, rank: int) -> bytes:
        return keys.derive(self.facts["secret"], "tasks", rank)

    def hosts(self) -> list[str]:
        """Return the nodes' names, or their addresses unless the names lead there: scripts connect to them."""
        if any(address.startswith("127.") for address in self.addresses):
            return self.addresses
        found: dict[int, set[object]] = {}

        def look_up(rank: int) -> None:
            with contextlib.suppress(OSError):
                found[rank] = {each[4][0] for each in socket.getaddrinfo(os.fsencode(self.names[rank]), None)}

        threads = [threading.Thread(target=look_up, args=[rank], daemon=True) for rank in range(len(self.names))]
        for thread in threads:
            thread.start()
        gives_up_at = time.monotonic() + LOOK_UP_TIMEOUT_S
        for thread in threads:
            thread.join(max(0.0, gives_up_at - time.monotonic()))
        # Debian gives a machine's own name a loopback address.
        are_right = (
            address in found.get(rank, ()) or (rank == self.rank and rank in found)
            for rank, address in enumerate(self.addresses)
        )
        return self.names if all(are_right) else self.addresses


def hidden_copies(paths: Iterable[str]) -> dict[str, str]:
    """Return the names of the scripts' copies among the paths, under labels that are the same on each node."""
    copies: dict[str, str] = {}
    for folder, name in map(os.path.split, paths):
        if name.startswith(SCRIPT_COPY_PREFIX):
            label = f"{folder}/{name[len(SCRIPT_COPY_PREFIX) + RANDOM_LETTERS :]}"
            copies[f"{label} {sum(each.rpartition(' ')[0] == label for each in copies)}"] = name
    return copies
