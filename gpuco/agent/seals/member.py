"""What a system agent knows and keeps while its node is in a lab."""

from __future__ import annotations

import asyncio
import contextlib
import math
from dataclasses import replace
from pathlib import Path

from gpuco.agent.seals.cipher import BadSealError, Seals
from gpuco.agent.seals.packs import UserPacks
from gpuco.agent.seals.places import Look, Places
from gpuco.agent.seals.tickets import Tickets
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.model.lab import LabNode, LabRules, LabUser, with_lab_keys
from gpuco.model.policy import Policy
from gpuco.queue.ports import Ports
from gpuco.queue.store import Store
from gpuco.server.access import Peer

RULES, LEAVING = "lab rules", "is leaving its lab"  # their keys in the store
SMALLEST_STEP = 0.001  # between two versions of the rules


class LabMember:
    def __init__(self, home: Home, store: Store, ports: Ports, look: Look, node: LabNode, token: str) -> None:
        self.node, self.token, self.seals = node, token, Seals(token)
        self.tickets = Tickets(self.seals, store, ports.clock, node.name)
        self.places = Places(self.seals, node, ports.threads, look)
        self.rules: LabRules | None = None
        with contextlib.suppress(BadSealError):  # there are none yet, or they are of an earlier lab
            self.rules = self.seals.open(LabRules, store.get_value(RULES) or "")
        self.is_leaving = bool(store.get_value(LEAVING))
        self.works_alone = Path(home.works_alone_marker).exists() and not self.is_leaving
        self.heard_at = asyncio.get_running_loop().time()  # from the head
        self.refusals: dict[str, GpucoError] = {}  # by token, so that a late copy of a hand-over fares no better
        self.awaited_packs: dict[int, tuple[LabUser, dict[str, int]]] = {}  # by uid, with their sealed sizes
        self.notices: dict[str, asyncio.Future[str | None]] = {}  # those under way, by name
        self.bidders: dict[str, tuple[float, Peer]] = {}  # by name, with when they were looked up
        self._home, self._store, self._clock = home, store, ports.clock

    def packs_of(self, user: LabUser) -> UserPacks:
        return UserPacks(self._home, self.seals, user)

    def own_rules(self, config: Config, policy: Policy) -> LabRules:
        """On the head's node: return the lab's rules, which get a new version whenever they have changed."""
        version = self.rules.version if self.rules else -math.inf
        rules = LabRules(version, with_lab_keys(Config(history=config.history), config), policy)
        if rules != self.rules:
            self.keep(rules := replace(rules, version=max(self._clock.wall_time(), version + SMALLEST_STEP)))
        return rules

    def keep(self, rules: LabRules) -> None:
        with self._store.transaction:
            self._store.set_value(RULES, self.seals.seal(rules))
        self.rules = rules

    def set_works_alone(self, works_alone: bool) -> None:
        self.works_alone = works_alone and not self.is_leaving
        self._publish()

    def begin_leaving(self) -> None:
        with self._store.transaction:
            self._store.set_value(LEAVING, True)
        self.is_leaving, self.works_alone = True, False
        self._publish()

    def forget(self) -> None:
        """Leave nothing by which this agent, the next, or a client would take the node for a member."""
        with self._store.transaction:
            self._store.set_value(LEAVING, None)
            self._store.set_value(RULES, None)
        for path in (self._home.lab_file, self._home.works_alone_marker):
            Path(path).unlink(missing_ok=True)

    def _publish(self) -> None:
        """Tell clients whether a plain `submit` goes to this node's own queue."""
        marker = Path(self._home.works_alone_marker)
        marker.touch() if self.works_alone or self.is_leaving else marker.unlink(missing_ok=True)
