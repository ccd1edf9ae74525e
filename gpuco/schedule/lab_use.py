"""Works out what a lab's node tells its head of each user's jobs: what they hold, and what would start next."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpuco.model.job import Job
from gpuco.model.lab_accounts import Holding, LabJobUse, NodeUse
from gpuco.schedule.rules import allowances, check_limits, evaluate, limits
from gpuco.schedule.rules.types import Placement
from gpuco.schedule.snapshot import Snapshot
from gpuco.schedule.state.needs import Candidate

MOST_CONSIDERED = 8  # of a user's sub-queues


def node_use(snapshot: Snapshot, waiting_lab_jobs: Iterable[Job], offered: Sequence[Job] = ()) -> NodeUse:
    """`offered` has the jobs that personal clusters would hand over."""
    users = dict.fromkeys(each.job.kind.user for each in snapshot.running.values())
    own = {user: held for user in users if (held := allowances.own_holding(snapshot, user)) != Holding()}
    return NodeUse(tuple(_lab_jobs(snapshot, waiting_lab_jobs)), own, _wanted(snapshot, offered))


def sharers(snapshot: Snapshot) -> Iterator[Job]:
    """Yield the lab's jobs that can give up their card, since an earlier one of their user's is counted for it."""
    for view in snapshot.cards.values():
        users = set()
        for each in sorted(snapshot.tenants(view), key=lambda each: each.started_at):
            if allowances.has_own_cards(each.job) and len(each.gpus) == 1 and not each.job.request.lease_s:
                if each.job.kind.user in users:
                    yield each.job
                users.add(each.job.kind.user)


def _lab_jobs(snapshot: Snapshot, waiting: Iterable[Job]) -> Iterator[LabJobUse]:
    holdings = [(each.job, allowances.host_holding(snapshot, each)) for each in snapshot.running.values()]
    for job in (job for job in waiting if job.id not in snapshot.running):
        rules = snapshot.node.rules_of(job.kind.user)
        holdings.append((job, allowances.expected_holding(rules, snapshot.line.needs_of(job))))
    for job, holding in holdings:
        if job.lab_id is not None:
            gpus = 0 if job.shares_users_card else job.request.gpus
            yield LabJobUse(job.lab_id, job.id, job.kind.user, replace(holding, gpus=gpus))


def _wanted(snapshot: Snapshot, offered: Sequence[Job]) -> dict[str, tuple[Holding, ...]]:
    node, line = snapshot.node, snapshot.line
    users = dict.fromkeys((*(shape.user for shape in line.by_shape), *(job.kind.user for job in offered)))
    limited = [user for user in users if allowances.limits_of(node.rules_of(user))]
    if not limited:
        return {}
    free, wanted = allowances.waived(snapshot), {}
    for user in limited:
        jobs = (*itertools.islice(_in_line(snapshot, user), MOST_CONSIDERED), *offered)
        holdings = (each for job in jobs if job.kind.user == user for each in _holdings_with(free, job))
        if distinct := tuple(dict.fromkeys(holdings)):
            wanted[user] = distinct
    return wanted


def _in_line(snapshot: Snapshot, user: str) -> Iterator[Job]:
    """Yield the first job of each of the user's sub-queues that needs an allowance."""
    by_shape = snapshot.line.by_shape
    entries = (entry for shape in by_shape if shape.user == user for entry in by_shape[shape][:MOST_CONSIDERED])
    for entry in sorted(entries, key=lambda entry: entry.place):
        yield from itertools.islice((job for job in entry.jobs if not allowances.has_own_cards(job)), 1)


def _holdings_with(free: Snapshot, job: Job) -> Iterator[Holding]:
    """Yield what its user would hold with this job. One that no end of a job would let start must keep nothing."""
    user = job.kind.user
    if check_limits(free, job):
        return
    verdict = evaluate(free, job)
    if not (isinstance(verdict, Placement) or isinstance(evaluate(free.emptied(), job), Placement)):
        return
    held, candidate = allowances.own_holding(free, user), Candidate(job, free.line.needs_of(job))
    wanted = held + allowances.asked_for(free.node.rules_of(user), candidate)
    yield wanted
    if job.request.gpus and limits.can_join_users_card(free, candidate):
        yield replace(wanted, gpus=held.gpus)
