"""One run of a job."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from gpuco.attempt.phases import Status
from gpuco.attempt.state import AttemptState
from gpuco.learn.mean import Mean
from gpuco.learn.progress import ProgressTracker
from gpuco.learn.slowdown import Demand
from gpuco.learn.usage import Meter
from gpuco.model.gpu import GpuProcess
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason
from gpuco.schedule.state.gpu import Card


@dataclass
class ColocationStats:
    """The time that an attempt worked beside one other job on a card, and its speed there."""

    other: Demand
    under_mps: bool
    seconds: float = 0.0
    speed: Mean = field(default_factory=Mean)  # where its own utilisation shows it


@dataclass
class Attempt:
    job: Job
    gpus: tuple[str, ...]
    started_at: float
    meter: Meter = field(default_factory=Meter)
    state: AttemptState = AttemptState()  # only `schedule/orders.py` changes it
    idle_s_by_card: dict[str, float] = field(default_factory=dict)  # by UUID: for this long it has been seen idle
    idle_s: float = 0.0  # as the idle rule counts it
    warned_at_idle_s: float | None = None
    is_warned_of_unused_cards: bool = False  # it works on its others, so the rule does not end it
    warned_of_windows: set[float] = field(default_factory=set)  # by their starts
    was_overdue: bool = False  # an overdue job is not pre-empted, or it would wait all over again
    neighbour_left_at: float | None = None  # the last job to leave its cards, or its user's outside process
    strayed_to: set[str] = field(default_factory=set)
    colocations: dict[str, ColocationStats] = field(default_factory=dict)  # by the other job's kind
    have_all_parts_stalled: bool = False
    troubles: dict[str, Reason] = field(default_factory=dict)  # its warnings of waste that hold now, the gravest first

    def __post_init__(self) -> None:
        self.progress = ProgressTracker(self.job.request.until_loss, self.meter.timing, self.meter.interrupted)
        self.meter.footprint.idle_s = 0.0  # one that is adopted may have worked since its meter was stored

    @property
    def status(self) -> Status:
        return self.state.status

    @property
    def is_stalled(self) -> bool:
        return "stalled" in self.meter.watch.warned_of

    @property
    def has_stalled_as_a_whole(self) -> bool:
        """A part of a job across nodes may only be waiting for the others, so its cluster decides."""
        return self.is_stalled and (self.have_all_parts_stalled or not self.job.request.lease_s)

    @property
    def rests(self) -> bool:
        """Whether it is a notebook or a server that leaves its card idle."""
        return self.job.request.is_service and self.meter.footprint.is_idle

    @property
    def quiet_s(self) -> float:
        """The time for which it has used neither its cards, nor the CPUs or the disks, as far as those are seen."""
        host, idle_s = self.meter.watch.host, self.meter.footprint.idle_s
        return min(idle_s, host.until_s - max(host.cpu_quiet_since_s, host.disk_quiet_since_s)) if host else idle_s

    @property
    def time_limit_s(self) -> float:
        """Its limit, with what has been added for sharing. Infinite if it has none."""
        return (self.job.request.time_limit_s or math.inf) + self.meter.pace.extension.granted_s

    def limited_s(self, now: float) -> float:
        """Return the time so far that counts against its time limit."""
        return self.state.status.worked.elapsed_s(now)

    def suspended_s(self, now: float) -> float:
        return self.state.status.suspended.elapsed_s(now)

    def can_pause_on(self, card: Card) -> bool:
        """Whether SIGSTOP is safe, and would stop its work on the card.

        A multi-GPU job's collectives would time out, and a shell in a terminal would take the pause for Ctrl-Z.
        NVIDIA does not say what it does to an MPS server's other clients.
        """
        is_traced = self.meter.seen and card.occupancy.is_traced and not card.occupancy.presumed_pids
        is_exempt = not self.state.can_halt or self.job.request.has_terminal or card.has_mps_server
        own = (each for each in (card.sample and card.sample.processes) or () if each.job_id == self.job.id)
        has_one_gpu = len(self.gpus) == 1 and not self.job.request.lease_s  # a gang's part has others, on other nodes
        return has_one_gpu and is_traced and not is_exempt and not any(each.is_detached for each in own)

    def process_to_suspend(self, card: Card) -> GpuProcess | None:
        """Return its one process on the card, if the driver can suspend that. Several may share memory by IPC."""
        own = [each for each in (card.sample and card.sample.processes) or () if each.job_id == self.job.id]
        is_able = len(own) == 1 and card.info.can_suspend and not self.strayed_to
        return own[0] if is_able and self.can_pause_on(card) else None
