"""Keeps the nodes' bids for a moment, so that a round asks only the nodes on which something has changed."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.placement.bidding import BidRequest, bids_of
from gpuco.model.job import Job, Request
from gpuco.schedule.bid import Bid

# A bid also changes with time alone, as when a job's memory settles. These are in real time.
SHORTEST_LIFE_S = 1.0
NODES_RENEWED_PER_S = 8

Stamp = tuple[int, int, str | None]


class _Asked:
    """One job, with the bids that it has had."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.request: tuple[int, BidRequest] | None = None  # with the head's count of changes when it was read
        self.bids: dict[str, tuple[Stamp, Bid]] = {}  # by node

    def lacks(self, node: str, stamp: Stamp) -> bool:
        return node not in self.bids or self.bids[node][0] != stamp

    def bid_of(self, member: Member, now: float) -> Bid:
        if now < member.avoided_until.get(user := self.job.kind.user, now):
            return Bid(f"it has just refused a job of {user}'s, and is asked again soon")
        return self.bids[member.name][1]


class RecentBids:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._this_round: dict[tuple[int, Request], _Asked] = {}  # a job's servers have a request of their own
        self._last_round: dict[tuple[int, Request], _Asked] = {}
        self._offered_at: dict[str, Stamp] = {}  # by node: when it was last offered the line, in an earlier round
        self._offered_now: dict[str, Stamp] = {}

    def begin_round(self) -> None:
        self._last_round, self._this_round = self._this_round, {}
        self._offered_at, self._offered_now = self._offered_at | self._offered_now, {}

    async def of_likely_nodes(self, jobs: Sequence[Job]) -> list[dict[str, Bid]]:
        """Return the bids for each job. Of many nodes, one that is busy and unchanged is asked only in its turn."""
        members, stamps = self._coordinator.members, self._stamps()
        if len(members) <= NODES_RENEWED_PER_S or not all(job.request.gpus for job in jobs):
            return await self.of(jobs)
        due = [each for name, each in members.items() if each.idle_cards or stamps[name] != self._offered_at.get(name)]
        self._offered_now |= {member.name: stamps[member.name] for member in due}
        every = await self._ask(jobs, due, stamps)
        now, known = asyncio.get_running_loop().time(), [member for member in members.values() if member.name in stamps]
        return [
            {m.name: each.bid_of(m, now) for m in known if not each.lacks(m.name, stamps[m.name])} for each in every
        ]

    async def of(self, jobs: Sequence[Job], members: Sequence[Member] | None = None) -> list[dict[str, Bid]]:
        """Return the bids for each job by node, of these nodes or of all."""
        members = list(self._coordinator.members.values()) if members is None else members
        stamps = self._stamps()
        members = [member for member in members if member.name in stamps]  # one may have been forgotten
        every = await self._ask(jobs, members, stamps)
        now = asyncio.get_running_loop().time()
        return [{member.name: each.bid_of(member, now) for member in members} for each in every]

    async def _ask(self, jobs: Sequence[Job], members: Sequence[Member], stamps: dict[str, Stamp]) -> list[_Asked]:
        every = list(map(self._asked, self._coordinator.accounts.as_offered(jobs)))
        lacking = [
            (member, [each for each in every if each.lacks(member.name, stamps[member.name])]) for member in members
        ]
        wanted = self._bid_requests({each for _, its in lacking for each in its})

        async def ask(member: Member, its: list[_Asked]) -> None:
            for each, bid in zip(its, await bids_of(member, [wanted[each] for each in its]), strict=True):
                each.bids[member.name] = stamps[member.name], bid

        await asyncio.gather(*(ask(member, its) for member, its in lacking if its))
        return every

    def _asked(self, job: Job) -> _Asked:
        key = job.id, job.request
        asked = self._this_round.get(key) or self._last_round.get(key)
        self._this_round[key] = asked = asked if asked and asked.job == job else _Asked(job)
        return asked

    def _stamps(self) -> dict[str, Stamp]:
        """Return, by node, what stays the same while its bids hold. Their lives end in turn, so no round asks all."""
        members = self._coordinator.members
        lives = asyncio.get_running_loop().time() / max(SHORTEST_LIFE_S, len(members) / NODES_RENEWED_PER_S)
        return {
            name: (int(lives + position / len(members)), member.changes, member.problem)
            for position, (name, member) in enumerate(members.items())
        }

    def _bid_requests(self, wanted: set[_Asked]) -> dict[_Asked, BidRequest]:
        home, store, changes = self._coordinator.home, self._coordinator.store.jobs, self._coordinator.changed.count
        if stale := [each for each in wanted if not each.request or each.request[0] != changes]:
            commands = {record.job.id: record.command for record in store.get_all([each.job.id for each in stale])}
            for each in stale:
                job = each.job
                each.request = changes, BidRequest.of(home, job, commands[job.id], store.environment(job.id))
        return {each: each.request[1] for each in wanted if each.request}
