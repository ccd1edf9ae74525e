"""The actions that the core asks its driver to carry out."""

from __future__ import annotations

from dataclasses import dataclass

from gpuco.attempt.state import StandingOrder
from gpuco.attempt.verdict import Ending
from gpuco.model.job import Job, JobState, Kind
from gpuco.model.profile import Run, Usage
from gpuco.protocol.reasons import AnyReason, Reason
from gpuco.schedule.state.accounts import Span


@dataclass(frozen=True)
class Start:
    job: Job
    gpus: tuple[str, ...]
    why_now: tuple[Reason, ...]
    why_here: tuple[Reason, ...]
    relies_on_files: bool = False  # it shares a card based on equal runs, so it must not start if its files changed
    was_overdue: bool = False


@dataclass(frozen=True)
class Direct:
    """Store what a running job is to do and why it is to end, and tell its supervisor until `Reported` shows it."""

    job_id: int
    order: StandingOrder
    ending: Ending | None


@dataclass(frozen=True)
class ExtendLimit:
    """Tell a running job's supervisor its time limit, with what is added for sharing, and store its meter."""

    job_id: int


@dataclass(frozen=True)
class Probe:
    """Try CUDA on the host and on this card, and answer with `Probed`."""

    gpu: str


@dataclass(frozen=True)
class SetPowerLimit:
    gpu: str
    limit_w: float | None  # None restores the original limit


@dataclass(frozen=True)
class FreeServer:
    """Have an outside server free its memory, and answer with `LoanReported`."""

    name: str
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class RestoreServer:
    """Bring an outside server back, and answer with `LoanReported`."""

    name: str


@dataclass(frozen=True)
class Finish:
    """The job leaves the queue or its cards. With the state `queued`, it waits again."""

    job_id: int
    state: JobState
    ended_at: float
    reason: AnyReason
    usage: Usage
    requeued: Job | None = None
    gpus: tuple[str, ...] = ()
    for_retry: Job | None = None  # for a failed job: the version of it that `retry` should queue
    troubles: tuple[Reason, ...] = ()  # the warnings of waste that stay with the attempt


@dataclass(frozen=True)
class RecordRun:
    kind: Kind
    run: Run


@dataclass(frozen=True)
class Charge:
    """A span has ended, and goes into the accounts."""

    span: Span
    until: float


@dataclass(frozen=True)
class Note:
    """A message to record. It needs no other action."""

    reason: Reason
    job_id: int | None = None
    gpu: str | None = None


@dataclass(frozen=True)
class Withdraw:
    """This warning of a job no longer holds."""

    job_id: int
    code: str


@dataclass(frozen=True)
class WakeAt:
    at: float


ToCards = Probe | SetPowerLimit | FreeServer | RestoreServer
Action = Start | Direct | ExtendLimit | ToCards | Finish | RecordRun | Charge | Note | Withdraw | WakeAt
