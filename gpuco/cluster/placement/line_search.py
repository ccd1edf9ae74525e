"""Goes through the waiting jobs with their bids, as far as some node might have room.

The front of the line is offered to every node. A long line would take too many bids, so the rest of it is offered
only to the nodes that have enough idle cards, and that search gives way to any news, to go on afterwards.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable

from gpuco.cluster.coordinator import lost_parts
from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.placement.recent_bids import RecentBids
from gpuco.model.job import Job
from gpuco.schedule.bid import Bid
from gpuco.schedule.placer import (
    JOBS_CONSIDERED,
    bid_candidates,
    cluster_snapshot,
    hopeless_requests,
    jobs_to_ask_about,
    next_in_line,
)
from gpuco.schedule.state.line import Shape

FRONT_BIDS = 16 * JOBS_CONSIDERED  # the front is as many jobs as take that many
SEARCH_AGAIN_S = 30.0  # real time, for a node on which nothing has changed

Offered = list[tuple[Job, dict[str, Bid]]]


class LineSearch:
    def __init__(self, coordinator: Coordinator, bids: RecentBids) -> None:
        self._coordinator, self._bids = coordinator, bids
        self._searched: dict[str, tuple[int, float]] = {}  # by node: its count of changes and the time, at the last
        self._unfinished: tuple[dict[str, int], set[int]] = {}, set()  # its nodes' counts, and the jobs that it offered

    async def jobs_with_bids(self) -> AsyncIterator[tuple[Job, dict[str, Bid]]]:
        coordinator, seen = self._coordinator, self._coordinator.changed.count
        most = FRONT_BIDS // max(1, len(coordinator.members))
        asked: Offered = []
        line = self._line(lambda _: True, JOBS_CONSIDERED)
        is_whole = len(line) < JOBS_CONSIDERED
        while line := self._still_waiting(line):
            asked += (batch := await self._offer(line, None))
            for job_and_bids in batch:
                yield job_and_bids
            if len(asked) >= most:
                async for job_and_bids in self._beyond_the_front(asked, seen):
                    yield job_and_bids
                return
            line = jobs_to_ask_about(line, batch) if is_whole else self._rest(asked, lambda _: True)
            is_whole = True

    async def _beyond_the_front(self, front: Offered, seen: int) -> AsyncIterator[tuple[Job, dict[str, Bid]]]:
        coordinator, now = self._coordinator, asyncio.get_running_loop().time()
        due = [member for member in coordinator.reachable if member.idle_cards and self._is_due(member, now)]
        searched = {member.name: (member.changes, now) for member in due}
        most_idle = max((member.idle_cards for member in due), default=0)
        if coordinator.changed.count != seen:
            return
        if self._unfinished[0] != (counts := {member.name: member.changes for member in due}):
            self._unfinished = counts, set()
        offered_ids = self._unfinished[1]
        rest = [job for job in self._rest(front, lambda shape: shape.gpus <= most_idle) if job.id not in offered_ids]
        for members, line in (
            (None, [job for job in rest if not job.request.gpus]),
            (due, [job for job in rest if job.request.gpus]),
        ):
            while line:
                if coordinator.changed.count != seen:  # otherwise all of the line still waits
                    return
                for job_and_bids in (batch := await self._offer(line[:FRONT_BIDS], members)):
                    yield job_and_bids
                offered_ids.update(job.id for job, _ in batch)
                line = jobs_to_ask_about(line, batch)
        self._searched |= searched
        offered_ids.clear()

    def _is_due(self, member: Member, now: float) -> bool:
        changes, at = self._searched.get(member.name, (None, now))
        return changes != member.changes or now - at >= SEARCH_AGAIN_S

    async def _offer(self, line: list[Job], members: list[Member] | None) -> Offered:
        jobs = list(bid_candidates(line, lambda job: job.step.home if job.step else None))
        bids = await (self._bids.of_likely_nodes(jobs) if members is None else self._bids.of(jobs, members))
        return list(zip(jobs, bids, strict=True))

    def _rest(self, asked: Offered, may_fit: Callable[[Shape], bool]) -> list[Job]:
        hopeless = hopeless_requests(asked)
        line = self._line(lambda shape: may_fit(shape) and (shape.gpus, shape.on, None) not in hopeless)
        return jobs_to_ask_about(line, asked)

    def _line(self, is_wanted: Callable[[Shape], bool], most: int | None = None) -> list[Job]:
        coordinator = self._coordinator
        if not any(map(is_wanted, coordinator.core.cycle.snapshot.line.by_shape)):
            return []
        kept_back = lost_parts.jobs_kept_back(coordinator.store, coordinator.clock.now())
        return next_in_line(cluster_snapshot(coordinator.core, coordinator.bound.values()), is_wanted, most, kept_back)

    def _still_waiting(self, line: list[Job]) -> list[Job]:
        return [job for job in line if job.id in self._coordinator.node.backlog.jobs]
