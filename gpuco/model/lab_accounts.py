"""What a lab's head and a node tell each other, so that limits, budgets and the fair share hold across nodes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal

from gpuco.model.plain import Between, Count, Seconds

Amount = Annotated[float, Between(0)]
RowId = Annotated[int, Between(0, 1 << 53)]
LimitKey = Literal["max_gpus", "max_running", "max_cpus", "max_ram_mib"]
FIELD_OF_LIMIT: dict[LimitKey, str] = {
    "max_running": "jobs",
    "max_gpus": "gpus",
    "max_ram_mib": "ram_mib",
    "max_cpus": "cpus",
}


@dataclass(frozen=True)
class Holding:
    """What some jobs of one user count as against that user's limits."""

    jobs: Count = 0
    gpus: Count = 0
    ram_mib: Amount = 0.0
    cpus: Amount = 0.0

    def __add__(self, other: Holding) -> Holding:
        return Holding(
            self.jobs + other.jobs, self.gpus + other.gpus, self.ram_mib + other.ram_mib, self.cpus + other.cpus
        )

    def at_least(self, other: Holding) -> Holding:
        return Holding(*map(max, vars(self).values(), vars(other).values()))

    def against(self, key: LimitKey) -> float:
        amount: float = getattr(self, FIELD_OF_LIMIT[key])
        return amount


@dataclass(frozen=True)
class Allowance:
    """What a user's jobs that the head has not placed may hold on one node."""

    most: Holding = Holding()
    bounded_by: LimitKey | None = None  # the limit for which it is less than the node has asked for


@dataclass(frozen=True)
class UseElsewhere:
    """The use on a lab's other nodes. For its head, that is all of them."""

    month_left_s: Seconds = 0.0
    users_s: dict[str, Seconds] = field(default_factory=dict)  # these two are GPU time in this month
    projects_s: dict[str, Seconds] = field(default_factory=dict)
    cards: dict[str, Amount] = field(default_factory=dict)  # by user: those held now, plus the recent mean


@dataclass(frozen=True)
class LabJobUse:
    """A job of the lab's that runs or waits on a node."""

    lab_id: Count
    node_job_id: Count
    user: str
    holding: Holding


@dataclass(frozen=True)
class NodeUse:
    lab_jobs: tuple[LabJobUse, ...] = ()
    own: dict[str, Holding] = field(default_factory=dict)  # by user: all that counts against their allowance
    wanted: dict[str, tuple[Holding, ...]] = field(default_factory=dict)  # the same with one more job, the best first
