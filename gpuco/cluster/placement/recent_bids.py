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

    def begin_round(self) -> None:
        self._last_round, self._this_round = self._this_round, {}

    async def of(self, jobs: Sequence[Job], members: Sequence[Member] | None = None) -> list[dict[str, Bid]]:
        """Return the bids for each job by node, of these nodes or of all."""
        members = list(self._coordinator.members.values()) if members is None else members
        every, stamps = list(map(self._asked, self._coordinator.accounts.as_offered(jobs))), self._stamps()
        lacking = [
            (member, [each for each in every if each.lacks(member.name, stamps[member.name])]) for member in members
        ]
        wanted = self._bid_requests({each for _, its in lacking for each in its})

        async def ask(member: Member, its: list[_Asked]) -> None:
            for each, bid in zip(its, await bids_of(member, [wanted[each] for each in its]), strict=True):
                each.bids[member.name] = stamps[member.name], bid

        await asyncio.gather(*(ask(member, its) for member, its in lacking if its))
        now = asyncio.get_running_loop().time()
        return [{member.name: each.bid_of(member, now) for member in members} for each in every]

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
        home, store = self._coordinator.home, self._coordinator.store.jobs
        commands = {record.job.id: record.command for record in store.get_all([each.job.id for each in wanted])}
        return {
            each: BidRequest.of(home, each.job, commands[each.job.id], store.environment(each.job.id))
            for each in wanted
        }
