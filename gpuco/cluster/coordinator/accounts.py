"""A lab's one ledger, and the count of what each user holds on all its nodes.

Limits, budgets and the fair share count a user's jobs on all nodes together. Only `max_queued` counts each queue by
itself.

- A job of the lab's queue counts from when it is given a node, even if it waits there. Until then the head knows only
  its `--mem` and `--cpus`.
- A job across nodes counts as one job, with all its parts. It is refused if it alone is over a limit.
- A job that shares a card with another of its user's counts without that card.
- A job of a node's own queue, or of a personal cluster, counts once it is next in line there. It starts when the head
  has allowed it, and before its user's jobs in the lab's queue.
- What a node holds stays counted while it is out of reach, except for a moved job or a lost part.
- Without the head, a node's own jobs start only within what the head last allowed. A restart of the agent forgets that.
  After `cluster standalone`, each limit holds for that node alone.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.node_books import NodeBooks, added_up, load_books, save_books
from gpuco.common.text import printable
from gpuco.model.job import Job
from gpuco.model.lab_accounts import Allowance, Holding, LabJobUse, NodeUse, UseElsewhere
from gpuco.model.plain import from_plain
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.node import AccountsReport
from gpuco.queue.clock import Clock
from gpuco.queue.store import Store
from gpuco.queue.store.ledger import Entry
from gpuco.schedule import events, lab_grants
from gpuco.schedule.core import Core
from gpuco.schedule.placer import cluster_snapshot
from gpuco.schedule.rules.allowances import limits_of
from gpuco.schedule.state.lab import RestOfLab

SAVE_EVERY_S = 30.0  # real time; a restarted head has that much less of a silent node's running jobs
USAGE_LASTS_S = 60.0  # of a node that has sent nothing new, whose part of the fair share still fades


class Head(Protocol):
    store: Store
    core: Core
    clock: Clock
    members: dict[str, Member]
    bound: dict[int, Job]
    parts_seen: dict[int, dict[int, JobView]]

    def on_nodes(self) -> Iterator[tuple[int, JobView]]: ...

    def feed(self) -> None: ...


class LabAccounts:
    def __init__(self, head: Head) -> None:
        self._head, self._store = head, head.store
        self.books = {books.queue_id: books for books in load_books(head.store)}
        self.grants_raised = 0  # so a job that was within its limits before may no longer be
        self._queue_ids = {books.name: books.queue_id for books in self.books.values()}
        self._saved = dict(self.books)
        self._usages: dict[str, tuple[float, UseElsewhere]] = {}  # by queue id, with when each is out of date
        self._total: tuple[float, UseElsewhere] = (-math.inf, UseElsewhere())
        self._placed, self._spent_when_saved = set(head.bound), head.core.node.accounts.over_budget

    def books_of(self, name: str) -> NodeBooks | None:
        return self.books.get(self._queue_ids.get(name, ""))

    def pending_event(self) -> events.LabChanged:
        now = self._head.clock.now()
        self._note_starts(now)
        if now >= self._total[0]:
            in_use = (books.cards_in_use(with_lab_jobs=False) for books in self._of_members())
            use = added_up((*(self._usage(books, now) for books in self.books.values()), *in_use), now)
            self._total = now + min(USAGE_LASTS_S, use.month_left_s), use
        held, reported = self._holdings()
        return events.LabChanged(RestOfLab(self._total[1], math.inf, None, held, reported))

    def use_apart_from(self, name: str) -> UseElsewhere:
        now, own = self._head.clock.now(), self.books_of(name)
        in_use = (books.cards_in_use(with_lab_jobs=True) for books in self._of_members() if books is not own)
        return added_up((*(self._usage(books, now) for books in self.books.values() if books is not own), *in_use), now)

    def allowances_for(self, name: str) -> dict[str, Allowance]:
        """Return, by user, what the node's own jobs should be allowed now."""
        books, rules_of = self.books_of(name), self._head.core.node.rules_of
        users = [user for user in {**books.use.own, **books.use.wanted} if limits_of(rules_of(user))] if books else []
        if not (books and users):
            return {}
        self._head.feed()
        snapshot, counted = cluster_snapshot(self._head.core, self._head.bound.values()), books.counted()
        rooms = {user: lab_grants.room_for(snapshot, user, counted.get(user, Holding())) for user in users}
        return {
            user: lab_grants.allowance(room, books.use.own.get(user, Holding()), books.use.wanted.get(user, ()))
            for user, room in rooms.items()
        }

    def grant(self, name: str, allowances: dict[str, Allowance]) -> None:
        """Count these before they are sent, and the earlier ones until the node has confirmed the change."""
        if books := self.books_of(name):
            higher = {user: each.most.at_least(books.granted.get(user, Holding())) for user, each in allowances.items()}
            if (granted := books.granted | higher) != books.granted:
                self._keep(replace(books, granted=granted), must_save=True)
                self.grants_raised += 1

    def take(self, member: Member, report: AccountsReport, sent: dict[str, Allowance]) -> bool:
        """Take the answer to a request with those allowances. Return whether what any user holds has changed."""
        now, half_life_s = self._head.clock.now(), self._head.core.node.config.users.half_life_s
        before = self.books.get(report["queue_id"]) or NodeBooks(report["queue_id"], member.name)
        rows = _as_the_labs(member, (row for row_id, row in report["rows"] if row_id > before.through), now)
        books = replace(
            before,
            name=member.name,
            through=max([before.through, *(row_id for row_id, _ in report["rows"])]),
            heard_at=now,
            sums=before.sums.with_rows(rows, now, half_life_s) if rows else before.sums,
            use=from_plain(NodeUse, report["use"]),
            granted={user: each.most for user, each in sent.items()} if report["has_applied"] else before.granted,
            gpus=before.gpus | {card_name(member.name, card["uuid"]): int(card["index"]) for card in member.cards},
            open_rows=_as_the_labs(member, report["open_rows"], now),
        )
        saved = self._saved.get(books.queue_id)
        is_due = saved is None or self._head.clock.real_s(now - (saved.heard_at or 0.0)) >= SAVE_EVERY_S
        is_due &= saved is None or bool(books.open_rows or saved.open_rows or books.use != saved.use)
        self._keep(books, bool(rows) or is_due or not saved or _outline(books) != _outline(saved), rows)
        return (books.counted(), books.use.lab_jobs) != (before.counted(), before.use.lab_jobs)

    def save_if_budgets_changed(self) -> bool:
        """Store the running jobs' use once it has spent a budget, or a restart would give some of that back."""
        spent = self._head.core.node.accounts.over_budget
        if has_changed := spent != self._spent_when_saved:
            with self._store.transaction:
                for books in self.books.values():
                    save_books(self._store, books)
            self._saved, self._spent_when_saved = dict(self.books), spent
        return has_changed

    def as_offered(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Mark the jobs to which max_gpus leaves no card of their own."""
        head = self._head
        if all(head.core.node.rules_of(job.kind.user).max_gpus is None for job in jobs):
            return jobs
        snapshot = cluster_snapshot(head.core, head.bound.values())
        return [lab_grants.as_offered(snapshot, job) for job in jobs]

    def open_rows(self, now: float) -> list[Entry]:
        """Return the rows of all that is still running, or was when its node was last heard from."""
        rows = [row for books in self.books.values() for row in books.open_rows]
        for job_id, views in self._head.parts_seen.items():
            if len(views) >= self._head.bound[job_id].request.nodes and all(v["attempts"] for v in views.values()):
                rows += self.rows_of_gang(self._head.bound[job_id], views.values(), False, now)
        return rows

    def rows_of_gang(self, job: Job, views: Collection[JobView], has_failed: bool, now: float) -> list[Entry]:
        """Return the rows that count a job across nodes as one run. Its nodes charge the time."""
        uuids = {(m.name, card["index"]): card["uuid"] for m in self._head.members.values() for card in m.cards}
        places = ((view["node"] or "", index) for view in views for index in view["gpus"])
        cards = [card_name(node, uuids[node, index]) for node, index in places if (node, index) in uuids]
        started_at = max((view["started_at"] for view in views if view["started_at"]), default=now)
        waited_s, part = self.waited_s(job.id, started_at), 1 / max(1, len(cards))
        row = Entry(now, 0.0, job.kind.user, printable(job.kind.title), None, part, 0, 0.0, None, 0.0, None)._replace(
            failed=part * has_failed, wait_s=part * waited_s, project=job.request.project, longest_wait_s=waited_s
        )
        return [row._replace(card=card) for card in cards] or [row]

    def waited_s(self, job_id: int, until: float) -> float:
        return max(0.0, until - float(self._store.jobs.column_of("ready_at", [job_id])[job_id]))

    def _keep(self, books: NodeBooks, must_save: bool, rows: Iterable[Entry] = ()) -> None:
        if must_save:
            with self._store.transaction:
                self._store.ledger.add(rows)
                save_books(self._store, books)
            self._saved[books.queue_id] = books
        self.books[books.queue_id], self._queue_ids[books.name] = books, books.queue_id
        self._usages.pop(books.queue_id, None)
        self._total = -math.inf, self._total[1]

    def _of_members(self) -> Iterator[NodeBooks]:
        """Yield the books of the nodes that are in the lab. The others hold nothing any more."""
        return (books for name in self._head.members if (books := self.books_of(name)) and books.name == name)

    def _usage(self, books: NodeBooks, now: float) -> UseElsewhere:
        if now >= self._usages.get(books.queue_id, (now, None))[0]:
            usage = books.usage(now, self._head.core.node.config.users.half_life_s)
            self._usages[books.queue_id] = now + min(USAGE_LASTS_S, added_up((), now).month_left_s), usage
        return self._usages[books.queue_id][1]

    def _holdings(self) -> tuple[dict[str, Holding], dict[int, Holding]]:
        """Return what each user holds besides their placed jobs, and what the nodes have reported of those.

        A job that has left a node counts until that node's accounts agree, since it may have left its card to another.
        Not so on a node that is out of reach, or --move-after could move nothing.
        """
        head, held, parts = self._head, dict[str, Holding](), dict[int, list[LabJobUse]]()
        places = {(view["node"], view["id"]): job_id for job_id, view in head.on_nodes()}
        silent = {name for name, member in head.members.items() if member.problem}
        for books in self._of_members():
            others = list(books.counted().items())
            for each in books.use.lab_jobs:
                if places.get((books.name, each.node_job_id)) == each.lab_id and each.lab_id in head.bound:
                    is_in_doubt = books.name in silent and not each.holding.gpus
                    parts.setdefault(each.lab_id, []).extend([] if is_in_doubt else [each])
                elif books.name not in silent and not _is_being_placed(head, each, places.values()):
                    others.append((each.user, each.holding))
            for user, holding in others:
                held[user] = held.get(user, Holding()) + holding
        return held, {job_id: _of_whole(head.bound[job_id], its) for job_id, its in parts.items() if its}

    def _note_starts(self, now: float) -> None:
        """Among users, a job ages only from its user's last start."""
        bound = self._head.bound
        for job_id in bound.keys() - self._placed:
            self._head.core.node.backlog.line.last_start_at[bound[job_id].kind.user] = now
        self._placed = set(bound)


def card_name(node: str, uuid: str) -> str:
    return f"{node}:{uuid}"


def _is_being_placed(head: Head, each: LabJobUse, seen_ids: Collection[int]) -> bool:
    """Whether the node's accounts have told of the job before its report has. It is counted in full meanwhile."""
    return each.lab_id in head.bound and each.lab_id not in seen_ids


def _of_whole(job: Job, parts: list[LabJobUse]) -> Holding:
    if len(parts) == parts[0].holding.jobs == 1 and not job.request.is_gang:  # for every job at every change
        return parts[0].holding
    total = sum((each.holding for each in parts), Holding())
    return replace(total, jobs=1, gpus=job.request.gpus * job.request.nodes if job.request.is_gang else total.gpus)


def _as_the_labs(member: Member, rows: Iterable[list[object]], now: float) -> tuple[Entry, ...]:
    """Put a node's rows on the head's clock, and name their cards."""
    return tuple(
        row._replace(
            ended_at=min(now, row.ended_at + member.clock_lead_s), card=row.card and card_name(member.name, row.card)
        )
        for row in map(Entry._make, rows)
    )


def _outline(books: NodeBooks) -> tuple[object, ...]:
    """Return what a restarted head must know at once. What is only measured can be a little old."""
    return books.name, {user: (held.jobs, held.gpus) for user, held in books.counted().items()}
