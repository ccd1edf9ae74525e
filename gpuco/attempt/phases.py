"""The phases of an attempt, and the one table of transitions between them.

| Phase | Its program |
|---|---|
| preparing | has not started |
| holding | waits for the other parts of its job, on a lease |
| running | works |
| paused | is stopped, on a lease; `why` is "heat" or "preempted" |
| suspending, suspended, restoring | has its GPU memory moved to RAM, kept there on a lease, and moved back |
| saving | has had its checkpoint signal; `why` is "time_limit" or "preempted" |
| stopping | has had SIGTERM; `why` is the cause that its outcome will have |
| unsupervised | works, but its supervisor has gone, so the agent can only stop it |
| ended | has no process left |
"""

from __future__ import annotations

from gpuco.attempt.clock import Stopwatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import Phase, Why

TRANSITIONS: dict[Phase, tuple[Phase, ...]] = {
    "preparing": ("holding", "running", "unsupervised", "ended"),
    "holding": ("running", "unsupervised", "ended"),
    "running": ("paused", "suspending", "saving", "stopping", "unsupervised", "ended"),
    "paused": ("running", "unsupervised", "ended"),
    "suspending": ("suspended", "restoring", "running", "stopping", "ended"),
    "suspended": ("restoring", "stopping", "ended"),
    "restoring": ("running", "unsupervised", "stopping", "ended"),
    "saving": ("stopping", "ended"),
    "stopping": ("ended",),
    "unsupervised": ("stopping", "ended"),
    "ended": (),
}
BEFORE_ITS_PROGRAM: tuple[Phase, ...] = ("preparing", "holding")
AT_WORK: tuple[Phase, ...] = ("running", "saving", "stopping", "unsupervised")  # these count against its time limit
IN_SUSPENSION: tuple[Phase, ...] = ("suspending", "suspended", "restoring")
HALTED: tuple[Phase, ...] = ("paused", *IN_SUSPENSION)
TAKING_ORDERS: tuple[Phase, ...] = ("running", "paused")  # to pause, to be suspended or to save
BEING_ENDED: tuple[Phase, ...] = ("saving", "stopping")


class TransitionError(Exception):
    pass


class Status:
    """An attempt's phase and its clocks. It never changes: `entering` returns the next one."""

    __slots__ = ("phase", "suspended", "why", "worked")

    def __init__(
        self,
        phase: Phase = "preparing",
        why: Why | None = None,
        worked: Stopwatch = Stopwatch(),  # noqa: B008
        suspended: Stopwatch = Stopwatch(),  # noqa: B008
    ) -> None:
        self.phase, self.why = phase, why
        self.worked, self.suspended = worked, suspended  # the first counts against its time limit

    def __repr__(self) -> str:
        return f"Status({self.phase}, {self.why}, {self.worked}, {self.suspended})"

    @property
    def is_halted(self) -> bool:
        """Whether its program is paused, or somewhere in a suspension."""
        return self.phase in HALTED

    @property
    def is_in_suspension(self) -> bool:
        return self.phase in IN_SUSPENSION

    @staticmethod
    def as_of(at: float, phase: Phase, why: Why | None, worked_s: float, suspended_s: float) -> Status:
        """Return the status of an attempt that was in this phase, with these readings of its clocks, at that time."""
        return Status(
            phase,
            why,
            Stopwatch(worked_s, at if phase in AT_WORK else None),
            Stopwatch(suspended_s, at if phase in IN_SUSPENSION else None),
        )

    def entering(self, phase: Phase, now: float, why: Why | None = None) -> Status:
        if phase not in TRANSITIONS[self.phase]:
            raise TransitionError(f"an attempt cannot go from {self.phase} to {phase}")
        return Status.as_of(now, phase, why, self.worked.elapsed_s(now), self.suspended.elapsed_s(now))
