"""The monthly budget of GPU hours: who has spent theirs, and all that follows for their jobs.

Such a job goes last, or waits for the next month. It is never overdue, and nothing is pre-empted for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gpuco.common.units import HOUR_S
from gpuco.model.job import Job, Request
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules.types import Contest, Objection
from gpuco.schedule.snapshot import Ranking, Snapshot
from gpuco.schedule.state.accounts import Account, accounts_of
from gpuco.schedule.state.needs import Candidate, JobEstimate
from gpuco.schedule.state.node import Node, NodeSettings

LAST_S = 1e12  # added to the size of a job that is over a budget
LOW_SHARE = 0.1  # of a budget; with less left, each submission says so


class Balance(NamedTuple):
    account: Account
    budget_h: float
    used_h: float

    @property
    def left_h(self) -> float:
        return max(0.0, self.budget_h - self.used_h)


def balances(node: Node, *more_users: str) -> list[Balance]:
    """Return the balance of each account with a budget that is in the config, was used, or is of these users."""
    config, used_s = node.config, node.accounts.used_s(node.now)
    for account, seconds in node.lab.used_s(node.now).items():
        used_s[account] = used_s.get(account, 0.0) + seconds
    accounts: set[Account] = {*used_s}
    accounts.update(("user", user) for user in (*config.users.limits, *more_users))
    accounts.update(("project", name) for name in config.projects)
    budgets_h = ((account, _budget_h(node, account)) for account in sorted(accounts))
    return [Balance(each, hours, used_s.get(each, 0.0) / HOUR_S) for each, hours in budgets_h if hours is not None]


def update(node: Node) -> bool:
    """Find the accounts that are spent. Return whether they have changed, so that all jobs must be ranked again."""
    found = balances(node, *node.backlog.users) if node.config.has_budgets else []
    before, node.accounts.over_budget = node.accounts.over_budget, frozenset(b.account for b in found if not b.left_h)
    if has_changed := node.accounts.over_budget != before:
        node.backlog.invalidate_all()
    return has_changed


def spent_account(node: NodeSettings, job: Job | JobEstimate) -> Account | None:
    """Return the account of the job's user or project, if it is spent. A job without cards costs nothing."""
    if not (node.accounts.over_budget and job.request.gpus):
        return None
    own = accounts_of(job.kind.user, job.request.project)
    return next((account for account in own if account in node.accounts.over_budget), None)


def has_hours_left(snapshot: Snapshot, candidate: Candidate) -> Objection | None:
    node = snapshot.node
    if not ((account := spent_account(node, candidate.job)) and node.config.accounts.over_budget == "wait"):
        return None
    reason = because("out_of_hours", **_facts(node, account))
    return Objection(reason, to_needs=lambda needs: bool(spent_account(node, needs)))


def size_s(ranking: Ranking, needs: JobEstimate, so_far_s: float) -> float:
    return so_far_s + LAST_S if spent_account(ranking.node, needs) else so_far_s


def why_ahead(contest: Contest) -> Reason | None:
    node = contest.snapshot.node
    if spent_account(node, contest.job) or not (account := spent_account(node, contest.rival)):
        return None
    return because("others_out_of_hours", job=contest.rival.id, **_facts(node, account))


def why_waiting(node: NodeSettings, job: Job, reason: Reason) -> Reason:
    """Add to the job's reason for waiting that it goes last, if it does."""
    if not ((account := spent_account(node, job)) and node.config.accounts.over_budget == "last"):
        return reason
    return because("goes_last", waiting=reason, **_facts(node, account))


def notices(node: Node, user: str, request: Request) -> Iterator[str]:
    """Yield what to tell a submitter whose hours are running out."""
    own = accounts_of(user, request.project)
    then = "wait for the next month" if node.config.accounts.over_budget == "wait" else "go last"
    for each in reversed(balances(node, user)) if node.config.has_budgets and request.gpus else ():
        if each.account in own and each.left_h <= LOW_SHARE * each.budget_h:
            yield (
                f"{_facts(node, each.account)['account']} has {each.left_h:.3g} of this month's {each.budget_h:g} "
                f"GPU hours left. With none left, jobs {then}."
            )


def _budget_h(node: NodeSettings, account: Account) -> float | None:
    what, name = account
    holder = node.rules_of(name) if what == "user" else node.config.projects.get(name)
    return holder.monthly_gpu_hours if holder else None


def _facts(node: NodeSettings, account: Account) -> dict[str, object]:
    what, name = account
    return {"account": name if what == "user" else f"the project {name}", "hours": _budget_h(node, account) or 0.0}
