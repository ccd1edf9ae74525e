"""The queue's store, with what a node keeps about its cards."""

from __future__ import annotations

from gpuco.model.advance_reservation import AdvanceReservation
from gpuco.model.gpu import Drain, Fault
from gpuco.model.plain import from_plain
from gpuco.model.profile import GpuBaseline
from gpuco.queue.store import Store
from gpuco.queue.store.documents import dump, load
from gpuco.schedule.state.accounts import Accounts, SavedSpans
from gpuco.schedule.state.fair_share import Shares
from gpuco.schedule.state.saved import SavedSchedule


class NodeStore(Store):
    def drain(self) -> Drain:
        return from_plain(Drain, self.get_value("drain") or {})

    def schedule(self) -> SavedSchedule:
        return from_plain(SavedSchedule, self.get_value("schedule") or {})

    def spans(self) -> SavedSpans:
        return from_plain(SavedSpans, self.get_value("spans") or {})

    def save_spans(self, accounts: Accounts, now: float) -> None:
        """Call it in the transaction that stores any charge, so that no time is charged twice after a crash."""
        self.set_value("spans", SavedSpans(now, tuple(accounts.open_spans)))

    def reservations(self) -> list[AdvanceReservation]:
        return [from_plain(AdvanceReservation, each) for each in self.get_value("reservations") or ()]

    def shares(self) -> Shares:
        return from_plain(Shares, self.get_value("shares") or {})

    def save_faults(self, boot_id: str, faults: dict[str, Fault]) -> None:
        self.set_value("faults", {boot_id: faults})

    def faults(self, boot_id: str) -> dict[str, Fault]:
        """Return the faults since the last boot, which reset every card."""
        stored = (self.get_value("faults") or {}).get(boot_id, {})
        return {uuid: from_plain(Fault, fault) for uuid, fault in stored.items()}

    def save_baseline(self, uuid: str, baseline: GpuBaseline) -> None:
        update = "ON CONFLICT (uuid) DO UPDATE SET habits = excluded.habits"
        self._sql(f"INSERT INTO cards (uuid, habits) VALUES (?, ?) {update}", (uuid, dump(baseline)))

    def baselines(self) -> dict[str, GpuBaseline]:
        return {uuid: load(GpuBaseline, text) for uuid, text in self._sql("SELECT uuid, habits FROM cards")}
