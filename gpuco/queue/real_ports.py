"""The ports of a queue service on a real machine."""

from __future__ import annotations

from gpuco.common.paths import Home
from gpuco.common.threads import DaemonThreads
from gpuco.queue.clock import Clock
from gpuco.queue.ports import Ports
from gpuco.queue.store import Store
from gpuco.queue.supervision.launcher import ForkingLauncher
from gpuco.settings.speed import clock_speed
from gpuco.supervisor import processes


def real_ports(home: Home, store: Store, has_users: bool) -> Ports:
    clock = Clock(clock_speed(), store.anchor(), store.latest_time())
    return Ports(clock, DaemonThreads(), ForkingLauncher(home, has_users), processes)
