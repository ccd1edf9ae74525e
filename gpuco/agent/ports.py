"""What a node's agent takes from the machine, beyond what every queue service does."""

from __future__ import annotations

import functools
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from gpuco.agent.fitting.process import fit_in_process
from gpuco.agent.gpus.card_locks import CardLocks
from gpuco.agent.ops.admin_notifier import run_shell
from gpuco.agent.seals.places import Look, look_as
from gpuco.agent.servers.keepers import Keepers, RealKeepers
from gpuco.common.paths import Home
from gpuco.devices.backends import Cards, open_cards
from gpuco.devices.probe import probe, restore
from gpuco.model.config import Config
from gpuco.model.gpu import ProbeResult
from gpuco.queue.ports import Ports
from gpuco.queue.real_ports import real_ports
from gpuco.queue.store import Store
from gpuco.schedule.events import Event
from gpuco.server.command_users import writers_of
from gpuco.settings.catalog import Catalog

if TYPE_CHECKING:
    from gpuco.recordings.trace import Recording


class CudaProbe(Protocol):
    def __call__(self, site: dict[str, Any], uuids: Sequence[str], uuid: str | None, bypasses_mps: bool) -> ProbeResult:
        """Try CUDA on the host, and then on the card `uuid`. It blocks."""


class CudaRestore(Protocol):
    def __call__(
        self, site: dict[str, Any], pid: int, uuid: str, held_mib: int, timeout_s: float
    ) -> tuple[str, str | None]:
        """Bring back a suspended process that has lost its supervisor. Return its state and any problem. It blocks."""


class Fit(Protocol):
    def __call__(self, names: Sequence[str]) -> Awaitable[list[Event]]:
        """Fit the thermal models of the cards with these UUIDs, and the run-time tree if "tree" is among them."""


class Shell(Protocol):
    def __call__(self, line: str, variables: dict[str, str]) -> Awaitable[str | None]:
        """Run an administrator's command line. Return the problem if it fails."""


@dataclass(frozen=True)
class AgentPorts(Ports):
    open_cards: Callable[[], Cards]  # it blocks, and raises GpucoError if there is no driver
    card_locks: CardLocks
    probe_cuda: CudaProbe
    restore_cuda: CudaRestore
    fit: Fit
    run_shell: Shell
    disk_bytes: Callable[[], tuple[int, int]]  # free and total, where the state folder is
    keepers: Keepers
    config_writers: Callable[[], set[int]]  # as `writers_of` gives them
    look_at_places: Look


def real_agent_ports(
    home: Home, config: Config, store: Store, recording: Recording | None, has_users: bool
) -> AgentPorts:
    common = real_ports(home, store, has_users)
    return AgentPorts(
        **vars(common),
        open_cards=lambda: open_cards(config, Catalog(home), common.clock.now, recording),
        card_locks=CardLocks({"nvml": "", "mock": config.mock.machine}.get(config.backend)),
        probe_cuda=probe,
        restore_cuda=restore,
        fit=functools.partial(fit_in_process, home.database),
        run_shell=run_shell,
        disk_bytes=functools.partial(_disk_bytes, home.state_dir),
        keepers=RealKeepers(home),
        config_writers=functools.partial(writers_of, home.config),
        look_at_places=look_as,
    )


def _disk_bytes(folder: str) -> tuple[int, int]:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
