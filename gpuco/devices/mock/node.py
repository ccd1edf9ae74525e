"""The mock's cards and processes, which advance with the clock."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import psutil

from gpuco.devices.card_processes import MPS_SERVER
from gpuco.devices.mock.exchange import OUT_OF_MEMORY, Claim, Exchange, numbered
from gpuco.devices.mock_faults import CardFault, ErrorFault
from gpuco.model.config import MockCard, MockProcess, MockSettings
from gpuco.model.profile import GpuProfile
from gpuco.sim.physics import Load, SimCard, SimNode

MIG_SLOTS = 7
AIRFLOW_WITHOUT_FAN = 0.3
MIN_STEP_S = 0.25
MPS_SERVER_MIB = 28
MAX_GAP_S = 1000.0  # by then every temperature has settled


@dataclass(frozen=True)
class Slot:
    """The target of an NVML handle: a card, or one of its MIG instances."""

    index: int
    instance: int | None = None

    @property
    def uuid(self) -> str:
        prefix, instance = ("GPU", 0) if self.instance is None else ("MIG", self.instance + 1)
        return f"{prefix}-6d6f636b-0000-4000-8000-{instance:06x}{self.index:06x}"


class MockNode:
    def __init__(
        self,
        settings: MockSettings,
        find_profile: Callable[[str], GpuProfile],
        clock: Callable[[], float],
        exchange: Exchange,
    ) -> None:
        self.specs = settings.cards or (MockCard(),) * settings.gpus
        self.physics = SimNode(
            [SimCard(find_profile(spec.profile), spec.airflow, heats=spec.heats) for spec in self.specs],
            settings.contention,
        )
        self.settings, self._configured = settings, self.specs
        self.has_had_a_job: set[int] = set()  # by index
        self._clock, self._exchange = clock, exchange
        self._loads: dict[int, tuple[Load, list[Slot]]] = {}  # by pid
        self._granted_mib: dict[int, int] = {}
        self._stepped_at = clock()
        self._slots = {str(index): Slot(index) for index in range(len(self.specs))}
        for index in range(len(self.specs)):
            for slot in (Slot(index), *(Slot(index, instance) for instance in range(MIG_SLOTS))):
                self._slots[slot.uuid] = slot
        self._read_exchange()

    def loads_on(self, slot: Slot) -> list[Load]:
        return [
            load
            for load, slots in self._loads.values()
            if slot in slots or (slot.instance is None and slot.index in load.cards)
        ]

    def set_power_limit(self, index: int, limit_w: float) -> None:
        self._exchange.write_number(f"{CardFault.LIMIT}-{index}", limit_w)
        self.physics.cards[index].power_limit_w = limit_w

    def has_fault(self, name: str, index: int) -> bool:
        return f"{name}-{index}" in self._names

    def lock_clock(self, index: int, clock_mhz: float) -> None:
        """Lock the card's clock, or with 0 free it."""
        self._exchange.write_number(f"{CardFault.CLOCK}-{index}", clock_mhz)
        self.physics.cards[index].locked_mhz = clock_mhz

    def take_xid(self, index: int) -> int:
        return round(self._exchange.take_number(f"{CardFault.XID}-{index}")) if index in self._with_xids else 0

    def catch_up(self) -> None:
        now = self._clock()
        if now - self._stepped_at < MIN_STEP_S:
            return
        self._read_exchange()
        loads = [load for load, _ in self._loads.values()]
        refused = {load.pid for load in self.physics.out_of_memory_loads(loads, self._granted_mib)}
        self.physics.step(min(now - self._stepped_at, MAX_GAP_S), loads)
        self._stepped_at = now
        for load in loads:
            self._exchange.set_speed(load.pid, OUT_OF_MEMORY if load.pid in refused else load.speed)

    def _read_exchange(self) -> None:
        self._names = names = self._exchange.names()
        self.lost, self.hung = numbered(names, CardFault.LOST), numbered(names, CardFault.HANG)
        self._with_xids = numbered(names, CardFault.XID)
        self.driver_error = min(numbered(names, ErrorFault.DRIVER), default=0)
        self.specs = tuple(self._reconfigured(index, names) for index in range(len(self._configured)))
        self.stopped_fans = numbered(names, CardFault.FAN)
        for index, card in enumerate(self.physics.cards):
            card.airflow = self.specs[index].airflow * (AIRFLOW_WITHOUT_FAN if index in self.stopped_fans else 1)
            if (
                f"{CardFault.LIMIT}-{index}" in names
            ):  # as in a real driver, a limit outlives its setter, and anyone can change it
                card.power_limit_w = self._exchange.read_number(f"{CardFault.LIMIT}-{index}", card.power_limit_w)
            if f"{CardFault.CLOCK}-{index}" in names:
                card.locked_mhz = self._exchange.read_number(f"{CardFault.CLOCK}-{index}", card.locked_mhz)
        self._loads = {}
        for claim in self._exchange.claims(names):
            status = _status(claim.pid)
            if status in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE):
                self._exchange.withdraw(claim.pid)
                continue
            state = self._exchange.cuda_state(claim.pid) if f"{claim.pid}.state" in names else "running"
            if state != "checkpointed":
                load, slots = self._load(claim, stopped=status == psutil.STATUS_STOPPED or state != "running")
                self._loads[claim.pid] = load, slots
                self.has_had_a_job.update(load.cards)

    def _reconfigured(self, index: int, names: list[str]) -> MockCard:
        spec = self._configured[index]
        if f"{CardFault.EXCLUSIVE}-{index}" in names:
            spec = replace(spec, exclusive_process=True)
        if f"{CardFault.MIG}-{index}" in names:
            spec = replace(spec, mig_instances=round(self._exchange.read_number(f"{CardFault.MIG}-{index}", 0)))
        return spec

    def steady_use(self, index: int) -> list[MockProcess]:
        """Return what is on the card apart from mock jobs."""
        spec = self.specs[index]
        kept = [MockProcess(used_mib=spec.keeps_mib)] if spec.keeps_mib and index in self.has_had_a_job else []
        return [*spec.processes, *kept, *([MockProcess(MPS_SERVER, MPS_SERVER_MIB)] if self.settings.mps else [])]

    def _load(self, claim: Claim, stopped: bool) -> tuple[Load, list[Slot]]:
        slots = [self._slots[name] for name in claim.visible_devices.split(",") if name in self._slots]
        cards = tuple(slot.index for slot in slots)
        return Load(claim.pid, claim.workload, cards, claim.vram_mib, claim.working, stopped), slots


def _status(pid: int) -> str:
    try:
        return psutil.Process(pid).status()
    except psutil.Error:
        return psutil.STATUS_DEAD
