"""An attempt as its agent knows it: what its supervisor has reported, what it has been told, and why it is to end."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from gpuco.attempt.messages import Order
from gpuco.attempt.phases import BEING_ENDED, TAKING_ORDERS, Status
from gpuco.attempt.verdict import Ending
from gpuco.model.config import SuspensionSettings
from gpuco.model.gpu import MOVE_S_PER_MIB

LEASE_S = 30.0  # of a pause and of a suspension
RUN_PER_MOVE = 10  # so that the moves never take more than a tenth of a job's time

# A suspension moves a job's GPU memory into RAM, and a restore moves it back.
Move = Literal["suspending", "suspended", "restoring"]


def cancellation(default_grace_s: float, own_grace_s: float | None, facts: dict[str, str]) -> Ending:
    """Return the ending for a cancel. Only a user's own grace period cuts a save short."""
    return Ending("cancelled", default_grace_s if own_grace_s is None else own_grace_s, facts, hard_grace_s=own_grace_s)


@dataclass(frozen=True)
class StandingOrder:
    """What an attempt was last told to do. It is stored in the job's row, and repeated until it is changed."""

    to: Literal["run", "pause", "suspend", "restore"] = "run"
    for_job: int | None = None  # the job that has, or is about to get, its card; a pause without one is for heat
    # Its latest suspension
    number: int = 0
    since: float = 0.0
    pid: int | None = None
    held_mib: int = 0
    protected_until: float = 0.0  # from the next one

    @property
    def move_s(self) -> float:
        return self.held_mib * MOVE_S_PER_MIB

    @property
    def is_heat_pause(self) -> bool:
        return self.to == "pause" and self.for_job is None

    def then_run(self) -> StandingOrder:
        return replace(self, to="run", for_job=None)

    def then_pause(self, for_job: int | None) -> StandingOrder:
        return replace(self, to="pause", for_job=for_job)

    def then_suspend(self, for_job: int, now: float, held_mib: int, pid: int | None = None) -> StandingOrder:
        """Return the order for a new suspension, or to stay in the present one for another job."""
        if self.to == "suspend":
            return replace(self, for_job=for_job)
        return StandingOrder("suspend", for_job, self.number + 1, now, pid, held_mib)

    def then_restore(self) -> StandingOrder:
        return replace(self, to="restore", for_job=None)

    def once_restored(self, now: float, settings: SuspensionSettings) -> StandingOrder:
        run_s = settings.max_s if self.is_past_max(now, settings) else settings.min_run_s
        return replace(self.then_run(), protected_until=now + max(run_s, RUN_PER_MOVE * 2 * self.move_s))

    def is_past_max(self, now: float, settings: SuspensionSettings) -> bool:
        return now >= self.since + settings.max_s - 1e-3


class AttemptState(NamedTuple):
    """Only `status` is a fact, and only that is shown or measured.

    The properties are for the scheduler, which counts an order from the moment that it gives it. It counts a card as
    vacated only once that has been reported.
    """

    status: Status = Status()
    order: StandingOrder = StandingOrder()
    ending: Ending | None = None
    lacks_handler: bool = False  # for its checkpoint signal
    reports_pauses: bool = True

    @property
    def is_launched(self) -> bool:
        return self.status.phase != "preparing"

    @property
    def is_paused(self) -> bool:
        """Whether it has been told to pause or to be suspended, and is not back."""
        return self.order.to != "run"

    @property
    def paused_for(self) -> int | None:
        return self.order.for_job if self.order.to == "pause" else None

    @property
    def is_suspended(self) -> bool:
        """Whether it is suspended, or on its way there or back."""
        return self.order.to in ("suspend", "restore")

    @property
    def move(self) -> Move | None:
        if self.order.to == "suspend":
            return "suspended" if self.status.phase == "suspended" else "suspending"
        return "restoring" if self.order.to == "restore" else None

    @property
    def is_ending(self) -> bool:
        return self.ending is not None or self.status.phase in BEING_ENDED

    @property
    def is_stopping(self) -> bool:
        return self.ending is not None and self.ending.grace_s is not None

    @property
    def can_halt(self) -> bool:
        """Whether its supervisor would pause or suspend it."""
        is_signalled = self.ending is not None and self.ending.why != "makes_way"
        return self.status.phase in TAKING_ORDERS and self.reports_pauses and not is_signalled

    @property
    def can_save(self) -> bool:
        """Whether its checkpoint signal would reach a handler."""
        return not self.lacks_handler and self.status.phase != "unsupervised"

    def orders(self, checkpoint_signal: str | None, checkpoint_s: float, borrowers: list[int]) -> list[Order]:
        """Return what to tell its supervisor now: the leases to renew, and whatever it has yet to do."""
        order, ending, phase = self.order, self.ending, self.status.phase
        if ending and ending.grace_s is not None:
            is_cancel = ending.why == "cancelled"
            return [{"stop_grace_s": ending.grace_s, "hard_grace_s": ending.hard_grace_s, "is_cancel": is_cancel}]
        if order.to == "suspend":
            return [
                {
                    "suspend": {
                        "number": order.number,
                        "pid": order.pid,
                        "held_mib": order.held_mib,
                        "lease_s": LEASE_S,
                        "borrowers": borrowers,
                    }
                }
            ]
        if order.to == "restore":
            return [{"suspend": None}]
        if ending and ending.asks_to_save and checkpoint_signal:
            return [] if phase in BEING_ENDED else [{"checkpoint": checkpoint_signal, "patience_s": checkpoint_s}]
        if order.to == "pause":
            return [{"pause_s": LEASE_S, "why": "heat" if order.is_heat_pause else "preempted"}]
        return [{"pause_s": 0.0}] if phase == "paused" else []
