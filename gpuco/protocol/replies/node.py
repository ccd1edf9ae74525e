"""Replies about an agent, and about the nodes of a cluster."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from gpuco.model.config import Backend
from gpuco.model.server import LoanPhase
from gpuco.protocol.replies.cards import CardView, Plain
from gpuco.protocol.replies.jobs import JobId, JobView, ReservationView


class ServerView(TypedDict):
    name: str
    """Its name in the config."""
    state: Literal["present", "absent"] | LoanPhase
    """`present` or `absent` says whether it has a process on a card. The others are the steps of a loan."""
    gpus: list[int]
    """The indices of the cards that it is on, or has lent."""
    jobs: list[int]
    """The ids of the jobs that have borrowed its cards."""
    text: str
    """Its state in words, to follow its name."""
    problem: str | None
    """What has gone wrong with its loan."""


class _OfANode(TypedDict, total=False):
    gpus: int
    """The number of cards. Each MIG instance counts as one."""
    boards: int
    """The number of physical cards."""
    system: bool
    """It is a system agent, which serves all users."""
    admin: bool
    """You may administer it."""
    budget_w: float | None
    """Its `power.budget_w`."""
    restore_notice: str | None
    """What was lost and held, for two minutes after it has found that its database is from a backup."""
    gone_cards: list[str]
    """A sentence for each card that was there at the agent's last start, and is gone."""
    budget_problem: str | None
    """What an administrator should know about the power budget."""
    has_let_go_of_driver: bool
    """It has stopped using the driver, after `drain --release-driver`."""
    enforcement_problem: str | None
    """What `jobs.enforce` asks for, and this machine cannot do."""
    default_time_s: float | None
    """The time limit of a job of yours that gives none."""
    max_time_s: float | None
    """The longest time limit that a job of yours may have."""
    cpus: float | None
    """The CPUs that all jobs together may use."""
    ram_mib: int | None
    """The RAM that all jobs together may use."""
    servers: list[ServerView]
    """The outside servers whose cards it may borrow, or has borrowed."""


class AgentView(_OfANode):
    version: str
    """The version of gpuco that it runs."""
    queue_id: str | None
    """What tells its stored queue from any other."""
    pid: int
    """Its process id."""
    backend: Backend | Literal["cluster"]
    """Where its cards come from, or `cluster` for a cluster's head."""
    policy: str
    """The name of the policy in force."""
    speed: float
    """How many times as fast as real time its clock runs. `GPUCO_SPEED` sets that."""
    now: float
    """The time on that clock."""
    drained: bool
    """The whole node is drained."""
    node: str
    """The name of its machine, or words for a cluster."""
    user: str
    """The user that it takes you for."""
    problem: str | None
    """What an administrator should put right, if anything."""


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
    """The name of the policy in force."""
    policies: dict[str, str]
    """The description of each policy, by its name."""


class Drained(TypedDict):
    whole_node: bool
    """The whole node is now drained."""
    gpus: list[int]
    """The indices of the cards that are now drained."""
    resumed: list[int]
    """The indices of the cards that this command has brought back."""
    running: list[JobId]
    """The ids of the jobs that still run there."""
    quarantined: list[int]
    """The indices of the cards that take no job after a fault."""
    retries_suspension: bool
    """A trial of suspension had failed on this node, and will now be made again."""


class Reserved(TypedDict):
    reservation: ReservationView
    running: list[JobId]  # other users' jobs on its cards, which may not have ended by then
    notices: list[str]  # what keeps its holder from using all of its cards


class TotalsKey(TypedDict, total=False):
    user: str
    """In `user` and `kind`: the user's name."""
    kind: str
    """In `kind`: the script or program. That of another user is `(private)`, unless you are an administrator."""
    card: str | None
    """In `card`: the card's name in the accounts, which has its UUID."""
    gpu: int | str | None
    """In `card`: its index, with its node's name in a cluster. Null if it is gone."""
    project: str | None
    """In `project`: its name, or null for jobs that have none."""
    utilization: float | None
    """In `card` and `node`: the share of the period for which the cards were held, from 0 to 1."""


class Totals(TotalsKey):
    attempts: float
    """The attempts that ended in the period, or still run. One with several cards is split among them."""
    failed: float
    """How many of those failed."""
    gpu_s: float
    """The card time that was charged."""
    gpu_hours: float
    """The same in hours."""
    energy_wh: float | None
    """The energy that the jobs used. Null if no card had the sensor."""
    wait_s: float
    """The sum of the times that the attempts waited."""
    mean_wait_s: float
    """The mean of those times."""
    throttled_s: float | None
    """How long heat slowed the jobs, summed over their cards."""
    mean_power_limit_w: float | None
    """The mean of gpuco's power limits, while one held a job back."""
    energy_saved_wh: float | None
    """An estimate of the energy that those limits saved."""
    lost_to_limit_s: float | None
    """An estimate of the time that they cost."""
    idle_gpu_hours: float
    """The part of `gpu_hours` in which the cards were idle."""
    outside_gpu_hours: float
    """The part of `gpu_hours` that processes outside gpuco used."""
    busy_s: float
    """How long the cards were held. Time for which two users are charged counts once."""
    longest_wait_s: float | None
    """The longest time that an attempt waited."""


class Budget(TypedDict):
    account: Literal["user", "project"]
    """Whether it is a user's budget or a project's."""
    name: str
    """The name of that user or project."""
    monthly_gpu_hours: float
    """The budget for each month."""
    used_gpu_hours: float
    """What has been used this month."""
    left_gpu_hours: float
    """What is left."""


class Period(Totals):
    since: float
    """The start of the period, or of the accounts if that is later."""
    until: float
    """The end of the period."""


class SilentNode(TypedDict):
    node: str
    """The node's name."""
    counted_until: float | None
    """The time up to which its use is counted. Null if it has never reported any."""


class _Budgets(TypedDict, total=False):
    budget: list[Budget]
    """This month's budgets, where any applies."""
    out_of_reach: list[SilentNode]
    """In a lab: the nodes whose latest use may be missing from the sums."""


class Stats(_Budgets):
    user: list[Totals]
    """The sums for each user."""
    kind: list[Totals]
    """The sums for each kind of job of each user."""
    card: list[Totals]
    """The sums for each card."""
    project: list[Totals]
    """The sums for each project."""
    node: list[Period]
    """The sums of all, as one item. Empty if nothing ran."""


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
    """The names of the node that sent, and of the one that received."""
    gbit_s: float | None
    """The speed that was measured."""
    problem: str | None
    """Why it could not be measured."""


class NodeView(TypedDict):
    name: str
    """The node's name."""
    id: str
    """The id by which the cluster knows it."""
    state: str
    """`up` or `unreachable`."""
    problem: str | None
    """Why it cannot be reached."""
    gpus: int
    """The number of its cards."""
    idle_gpus: int | None
    """How many of them are idle. Null if it cannot be reached."""
    drained: bool
    """All of its cards are drained."""
    models: list[str]
    """The models of its cards."""
    jobs: list[JobId]
    """The ids of the cluster's jobs on it."""
