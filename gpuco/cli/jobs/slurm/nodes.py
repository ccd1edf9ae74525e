"""The nodes in Slurm's terms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from gpuco.cli.jobs.slurm.row import PARTITION, Row, short_host_name
from gpuco.client.connection import call
from gpuco.client.lab_nodes import node_name
from gpuco.client.sending import call_or_start
from gpuco.common.errors import HeadDownError, NotListeningError
from gpuco.common.paths import Home
from gpuco.protocol import requests

if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import ReservationView
    from gpuco.protocol.replies.node import NodeView

SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "draining": "drng", "drained": "drain"}


class Node(NamedTuple):
    name: str
    state: str
    gpus: int
    used_gpus: int
    reason: str | None = None
    cpus: int | None = None  # these three are known only of this machine
    used_cpus: int = 0
    ram_mib: int | None = None
    partition: str = PARTITION

    @property
    def short_state(self) -> str:
        return SHORT_STATES.get(self.state, self.state)

    @property
    def gres(self) -> str | None:
        return f"gpu:{self.gpus}" if self.gpus else None


def nodes() -> list[Node]:
    """Return the nodes of the user's cluster, or else this machine. It starts an agent, as `sbatch` would."""
    home = Home()
    agent, cards = call_or_start(home, requests.PING, {}), call(home, requests.GPUS)
    running = [Row(job) for job in call(home, requests.QUEUE) if job["started_at"] is not None]
    used, cpus = sum(card["state"] == "busy" for card in cards), math.ceil(agent["cpus"] or 1)
    is_full = bool(cards) and all(card["state"] != "idle" for card in cards)
    state = "idle" if not (running or used) else "allocated" if is_full else "mixed"
    reason = None
    if agent["drained"]:
        state, reason = "draining" if running else "drained", "gpuco drain"
    elif reason := _maintenance([card["reservation"] for card in cards], agent["now"]):
        state = "maint"
    used_cpus = min(cpus, sum(row.cpus // row.nodes for row in running))
    name = node_name(home) if home.is_in_lab() else agent["node"]
    own = Node(short_host_name(name), state, len(cards), used, reason, cpus, used_cpus, agent["ram_mib"])
    try:
        members = map(_of_cluster, call(home.cluster(), requests.NODES))
    except (NotListeningError, HeadDownError):
        return [own]
    return [own if node.name == own.name else node for node in members] or [own]


def _maintenance(by_card: list[ReservationView | None], now: float) -> str | None:
    """Return its reason, if all the cards are reserved for maintenance at present."""
    begun = [each for each in by_card if each and each["holder"] == "maintenance" and each["starts_at"] <= now]
    return (begun[0]["reason"] or "maintenance") if begun and len(begun) == len(by_card) else None


def _of_cluster(node: NodeView) -> Node:
    gpus, idle = node["gpus"], node["idle_gpus"]
    if node["drained"]:
        used = min(gpus, len(node["jobs"]))
        return Node(short_host_name(node["name"]), "draining" if used else "drained", gpus, used, "gpuco drain")
    state = "down" if idle is None else "idle" if idle == gpus else "mixed" if idle else "allocated"
    return Node(short_host_name(node["name"]), state, gpus, gpus - (idle or 0), node["problem"])
