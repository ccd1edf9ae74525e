"""The state of the node: its settings, its cards, and the jobs that run and wait."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields

from gpuco.learn.cross_heating import CrossHeating
from gpuco.learn.heat_drift import FadingMean
from gpuco.learn.knowledge import Knowledge
from gpuco.model.advance_reservation import Window, Windows
from gpuco.model.config import Config
from gpuco.model.gpu import Drain, Fault
from gpuco.model.job import Job
from gpuco.model.policy import Policy
from gpuco.model.user_rules import UserRules, rules_of
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.state.accounts import Accounts
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.backlog import Backlog
from gpuco.schedule.state.fair_share import Shares
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.lab import RestOfLab
from gpuco.schedule.state.loan import Loan

DEFAULT_CPU_SLOTS = 4
STALE_AFTER_SAMPLES = 10


@dataclass(frozen=True)
class Conditions:
    """What only the driver of the core can know."""

    disk_problem: str | None = None
    driver_problem: str | None = None
    locked: frozenset[str] = frozenset()  # cards that another agent has
    launcher_problem: str | None = None


@dataclass
class NodeSettings:
    """All that the rules read of a node, but for its cards and its jobs."""

    policy: Policy
    config: Config
    knowledge: Knowledge
    has_users: bool = False  # several, who are to be kept apart and treated fairly
    drain: Drain = Drain()
    conditions: Conditions = Conditions()
    cuda_problem: str | None = None  # a fault of the host, with which no job could use any card
    suspension_problem: str | None = None  # how a trial has failed since the last boot or `resume`
    accounts: Accounts = field(default_factory=Accounts)
    windows: Windows = field(default_factory=Windows)  # of advance reservations
    shares: Shares = field(default_factory=Shares)
    lab: RestOfLab = field(default_factory=RestOfLab)
    server_spared_until: dict[str, float] = field(default_factory=dict)  # by outside server
    members: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by Unix group, of those with limits
    known_rules: dict[str, UserRules] = field(default_factory=dict)  # by user; replaced with `config` or `members`

    def rules_of(self, user: str) -> UserRules:
        if user not in self.known_rules:
            groups = [group for group, users in self.members.items() if user in users]
            self.known_rules[user] = rules_of(self.config, user, groups, self.has_users)
        return self.known_rules[user]

    @property
    def cpu_slots(self) -> int:
        return self.config.jobs.cpu_slots or DEFAULT_CPU_SLOTS

    @property
    def keeps_users_apart(self) -> bool:
        return self.has_users and not self.config.users.share_cards

    def windows_against(self, user: str, uuids: Collection[str], now: float) -> Iterator[Window]:
        """Yield the present and the coming windows that close any of these cards to the user, the earliest first."""
        return self.windows.against(user, uuids).after(now)

    def saving_s(self, job: Job) -> float:
        """Return how long before a window that ends jobs this one must be told to end."""
        return self.config.jobs.grace_s + (self.config.jobs.checkpoint_s if job.request.checkpoint_signal else 0.0)

    def speed_of(self, card: Card) -> float:
        """Its speed as a share of the fastest model's. One not yet compared counts as 1, so that it gets tried."""
        return self.knowledge.card_speeds.get(card.info.name, 1.0)


@dataclass(kw_only=True)
class Node(NodeSettings):
    backlog: Backlog
    now: float = 0.0
    clock_speed: float = 1.0
    faults: dict[str, Fault] = field(default_factory=dict)  # by UUID
    cards: dict[str, Card] = field(default_factory=dict)  # by UUID, in the order that equal cards are taken
    running: dict[int, Attempt] = field(default_factory=dict)
    gone_cards: dict[str, str] = field(default_factory=dict)  # names by UUID, since the agent's last start
    loans: dict[str, Loan] = field(default_factory=dict)  # by outside server
    heating: CrossHeating | None = None
    heating_observed_at: float = 0.0
    room_rise: FadingMean = field(default_factory=FadingMean)  # over its usual temperature, as all cards show it
    is_room_warm: bool = False
    budget_excess: Reason | None = None
    under_budget_at: float = math.inf  # when the cards last drew less than the budget, and more
    over_budget_at: float = -math.inf

    @property
    def gone_card_reasons(self) -> list[Reason]:
        return [because("card_gone", name=name, uuid=uuid) for uuid, name in self.gone_cards.items()]

    @property
    def stale_after_s(self) -> float:
        """The age at which a sample is too old. At least a real second, for a fast clock on a busy host."""
        return max(STALE_AFTER_SAMPLES * self.config.sample_interval_s, self.clock_speed)

    def copy_of_settings(self) -> NodeSettings:
        """Return a copy that this node's changes do not reach, but for what is learned, which is too large to copy."""
        twin = NodeSettings(*map(vars(self).__getitem__, _SETTINGS))
        twin.accounts, twin.shares = self.accounts.copy(), Shares(self.shares.used_s, self.shares.at)
        return twin

    def known_as(self, job_id: int) -> int | str:
        """Return the id by which users know a job that runs or waits here."""
        job = attempt.job if (attempt := self.running.get(job_id)) else self.backlog.jobs.get(job_id)
        return job.known_as if job else job_id

    def cards_of(self, attempt: Attempt) -> list[Card]:
        return [self.cards[uuid] for uuid in attempt.gpus if uuid in self.cards]

    def is_read(self, card: Card) -> bool:
        """Whether the card answers, and its latest sample is fresh."""
        return card.sample is not None and not card.lost and self.now - card.sample.at <= self.stale_after_s

    def tenants(self, card: Card) -> list[Attempt]:
        return [self.running[job_id] for job_id in card.job_ids]

    def active_tenants(self, card: Card) -> list[Attempt]:
        return [tenant for tenant in self.tenants(card) if not tenant.state.is_suspended]

    def mark_borrowed_cards(self) -> None:
        for uuid, card in self.cards.items():
            lenders = (name for name, loan in self.loans.items() if loan.phase == "lent" and uuid in loan.gpus)
            card.occupancy.lent_by = frozenset(lenders)

    def note_sharing(self, card: Card) -> None:
        """Mark the jobs at work on the card as having shared it, if there are several."""
        tenants = self.active_tenants(card)
        for tenant in tenants:
            tenant.meter.pace.was_shared |= len(tenants) > 1


_SETTINGS = [each.name for each in fields(NodeSettings)]
