"""Replies about an agent, and about the nodes of a cluster."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from gpuco.model.config import Backend
from gpuco.model.server import LoanPhase
from gpuco.protocol.replies.cards import CardView, Plain
from gpuco.protocol.replies.jobs import JobId, JobView, ReservationView


class ServerView(TypedDict):
    name: str
    state: Literal["present", "absent"] | LoanPhase
    gpus: list[int]
    jobs: list[int]  # that have borrowed its cards
    text: str  # to follow its name
    problem: str | None


class _OfANode(TypedDict, total=False):
    gpus: int
    boards: int
    system: bool
    admin: bool
    budget_w: float | None
    gone_cards: list[str]  # a sentence for each
    budget_problem: str | None
    has_let_go_of_driver: bool
    enforcement_problem: str | None
    default_time_s: float | None  # of the caller's jobs
    max_time_s: float | None
    cpus: float | None  # these two for all jobs together
    ram_mib: int | None
    servers: list[ServerView]


class AgentView(_OfANode):
    version: str
    queue_id: str | None
    pid: int
    backend: Backend | Literal["cluster"]
    policy: str
    speed: float
    now: float
    drained: bool
    node: str
    user: str
    problem: str | None


class LogoutFacts(TypedDict):
    may_prevent: bool  # the config lets gpuco turn on lingering, and move its processes out of a login session
    pids: list[int]  # of the agent and its supervisors, if the caller is the user that it runs as


class _ShutdownExtras(TypedDict, total=False):
    warning: str | None


class Shutdown(_ShutdownExtras):
    """Agents of every version answer this request, so it can gain no required key."""

    pid: int
    running: int


class Policies(TypedDict):
    policy: str
    policies: dict[str, str]


class Drained(TypedDict):
    whole_node: bool
    gpus: list[int]
    running: list[JobId]
    quarantined: list[int]  # after a fault
    retries_suspension: bool  # a failed trial has been forgotten


class Reserved(TypedDict):
    reservation: ReservationView
    running: list[JobId]  # other users' jobs on its cards, which may not have ended by then


class TotalsKey(TypedDict, total=False):
    user: str
    kind: str
    card: str | None
    gpu: int | str | None  # with its node's name in a cluster
    project: str | None
    utilization: float | None  # of a card: the share of the period for which it was held


class Totals(TotalsKey):
    attempts: float
    failed: float
    gpu_s: float
    gpu_hours: float
    energy_wh: float | None
    wait_s: float
    mean_wait_s: float
    throttled_s: float | None
    mean_power_limit_w: float | None  # while one of gpuco's held a job back
    energy_saved_wh: float | None  # these two are estimates
    lost_to_limit_s: float | None
    idle_gpu_hours: float  # these two are parts of `gpu_hours`
    outside_gpu_hours: float
    busy_s: float
    longest_wait_s: float | None


class Budget(TypedDict):
    account: Literal["user", "project"]
    name: str
    monthly_gpu_hours: float
    used_gpu_hours: float
    left_gpu_hours: float


class Period(Totals):
    since: float
    until: float


class SilentNode(TypedDict):
    node: str
    counted_until: float | None


class _Budgets(TypedDict, total=False):
    budget: list[Budget]  # where any applies
    out_of_reach: list[SilentNode]  # in a lab, if the sums may lack the latest use of any


class Stats(_Budgets):
    user: list[Totals]
    kind: list[Totals]
    card: list[Totals]
    project: list[Totals]
    node: list[Period]


class AccountsReport(TypedDict):
    """A node's answer to its lab's head. Each row is a ledger's `Entry`."""

    queue_id: str
    turn: str  # the next request takes effect only if it names this
    has_applied: bool  # this request's allowances are now in force, and no earlier request can change them
    rows: list[tuple[int, list[Any]]]  # with their ids
    has_more: bool
    open_rows: list[list[Any]]  # of what is still running
    use: Plain  # a `NodeUse`


class NodeReport(TypedDict):
    count: int  # of the node's changes
    now: float
    cards: list[CardView]
    jobs: list[JobView]
    carryovers: dict[str, Plain]  # a `Carryover` for each of those jobs, by the token of its hand-over


class PartReport(TypedDict):
    phase: Literal["queued", "holding", "started", "kept", "ended"]
    has_run: bool  # for one that has ended: its program may have begun
    is_saving: bool  # the node wants its cards for something else
    saving_s: float  # how long before its end a part that saves may have been told to
    lost_peer: bool
    watched_parts: list[int]  # these four are its supervisor's facts of the same names
    ends_after_silence_s: float
    ends_after_farewell_s: float
    silent_parts: list[int] | None
    has_exited_well: bool  # with 0, by itself or after a signal to save
    reached_end: bool | None  # its count of the whole job, if it printed one
    done: float | None  # its latest progress while it runs, also where that is doubtful
    total: float | None
    port: int | None
    endpoint: str | None  # in a lab: its address and port, sealed
    now: float
    job: JobView


class LinkView(TypedDict):
    nodes: list[str]
    gbit_s: float | None
    problem: str | None


class NodeView(TypedDict):
    name: str
    id: str
    state: str
    problem: str | None
    gpus: int
    idle_gpus: int | None
    drained: bool  # all of its cards are
    models: list[str]
    jobs: list[JobId]
