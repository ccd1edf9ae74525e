"""Binds each job to a node as late as possible: when that node could start it at once.

The exception is the first in line, if it needs several cards or the nodes have queues of their own. It would
never find a node free, so it stands by in the queue of the best one, and is taken back if another comes free.
"""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3

from gpuco.cluster.coordinator.handover import Handovers
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.coordinator.views import Obstacle
from gpuco.cluster.gangs.runs import GangRuns
from gpuco.cluster.placement.gangs import GangDispatcher
from gpuco.cluster.placement.line_search import LineSearch
from gpuco.cluster.placement.recent_bids import RecentBids
from gpuco.common.errors import GpucoError
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.bid import Bid
from gpuco.schedule.placer import Placer, Price

ROUND_EVERY_S, PAUSE_S = 1.0, 0.02  # real time


class Dispatcher:
    def __init__(self, coordinator: Coordinator, handovers: Handovers, gang_runs: GangRuns) -> None:
        self._coordinator, self._handovers, self._placer = coordinator, handovers, Placer()
        self._gangs = GangDispatcher(coordinator, gang_runs, self._bids_for)
        self._bids = RecentBids(coordinator)
        self._search = LineSearch(coordinator, self._bids)

    async def run(self) -> None:
        coordinator = self._coordinator
        while True:
            seen = coordinator.changed.count
            with contextlib.suppress(sqlite3.OperationalError, GpucoError):  # the next round tries again
                coordinator.feed()
                self._bids.begin_round()
                coordinator.open_time_gates()
                coordinator.check_group_budgets()
                await self._take_back_what_waits()
                await self._gangs.take_back_what_waits()
                if await self._place_one():
                    continue
            await asyncio.sleep(PAUSE_S)
            await coordinator.changed.after(seen, ROUND_EVERY_S)

    async def _place_one(self) -> bool:
        coordinator, backlog = self._coordinator, self._coordinator.node.backlog
        self._placer.begin_round(backlog.jobs.__contains__)
        self._gangs.placer.begin_round(backlog.jobs.__contains__)
        obstacles, may_stand_by, is_first = {}, not self._standing_by(), True
        grants = coordinator.accounts.grants_raised
        async for job, all_offered in self._search.jobs_with_bids():
            may_be_placed = may_stand_by or is_first or any(bid.starts_now for bid in all_offered.values())
            if may_be_placed and len(all_offered) < len(coordinator.members) and _needs_all_bids(job, all_offered):
                all_offered = await self._bids_for(job)
            server_slots = await self._gangs.server_slots(job)
            if coordinator.pauses:
                return False
            if backlog.jobs.get(job.id) is not job or coordinator.accounts.grants_raised != grants:
                return True  # it or its user's room has changed while the nodes were asked
            bids = self._gangs.keeping_clear(job, all_offered)
            if job.request.is_gang:
                if (refusals := self._gangs.place(job, bids, server_slots, is_first)) is None:
                    return True
                obstacles[job.id] = {name: Obstacle(why, bids[name].lacks_files) for name, why in refusals.items()}
                continue
            prices = []
            if may_be_placed:
                prices = self._placer.prices(job.request.gpus, bids, self._transfers_s(job), self._pulls_s(job))
            price = self._placer.choose(job.id, prices, bids, coordinator.node.now)
            if not price and prices and may_stand_by and (job.request.gpus > 1 or bids[prices[0].node].has_own_queue):
                await self._bind(job, prices[0], because("stands_by", node=prices[0].node))
                return True
            if price and price.starts_now:
                await self._bind(job, price, _why(price, prices, bids, len(bids) >= len(coordinator.members)))
                return True
            may_stand_by &= not prices
            is_first &= not prices
            passed_over = price and f"free, but it should end sooner on {price.node}"
            obstacles[job.id] = {
                name: Obstacle(bid.refusal or bid.obstacle or passed_over or "free", bid.lacks_files)
                for name, bid in bids.items()
            }
        coordinator.obstacles = obstacles
        return False

    async def _bids_for(self, job: Job) -> dict[str, Bid]:
        return (await self._bids.of([job]))[0] if self._coordinator.store.jobs.get(job.id) else {}

    async def _bind(self, job: Job, price: Price, why: Reason) -> None:
        await self._handovers.begin(job, self._coordinator.members[price.node], why)

    def _standing_by(self) -> list[Job]:
        """Return the jobs that stand by on reachable nodes. The others cannot be taken back, and must block no job."""
        reachable = {member.name for member in self._coordinator.reachable}
        return [job for job in self._coordinator.standing_by() if self._coordinator.seen[job.id]["node"] in reachable]

    async def _take_back_what_waits(self) -> None:
        jobs = self._standing_by()
        for job, bids in zip(jobs, await self._bids.of(jobs), strict=True):
            there = view["node"] if (view := self._coordinator.seen.get(job.id)) else None
            if any(bid.starts_now for name, bid in self._gangs.keeping_clear(job, bids).items() if name != there):
                with contextlib.suppress(GpucoError):
                    await self._handovers.take_back(job.id)

    def _transfers_s(self, job: Job) -> dict[str, float]:
        """Estimate, by node, the time to fetch the job's inputs. Each job of an earlier step holds an equal part."""
        seconds = dict.fromkeys(self._coordinator.members if job.step else (), 0.0)
        for group_id, transfer_s in job.step.inputs_s.items() if job.step else ():
            places = self._coordinator.store.jobs.nodes_of_group(int(group_id))
            for name in seconds if places else ():
                seconds[name] += transfer_s * (1 - places.get(name, 0) / sum(places.values()))
        return seconds

    def _pulls_s(self, job: Job) -> dict[str, float]:
        step = job.step
        return {name: step.pull_s for name in self._coordinator.members if name != step.home} if step else {}


def _needs_all_bids(job: Job, some: dict[str, Bid]) -> bool:
    """Whether to ask the busy nodes too. That takes long, and serves only to choose where the job is to wait."""
    bids = some.values()
    if job.request.is_gang or not any(bid.starts_now or bid.free_in_s for bid in bids):
        return True
    may_stand_by = job.request.gpus > 1 or any(bid.has_own_queue for bid in bids)
    return may_stand_by and not any(bid.starts_now for bid in bids)


def _why(price: Price, prices: list[Price], bids: dict[str, Bid], have_all_bid: bool) -> Reason:
    other = next((each for each in prices if each is not price), None)
    if other is None:
        return because("only_node" if have_all_bid else "only_free_node", node=price.node)
    if other.starts_now and bids[other.node].memory_rivals > bids[price.node].memory_rivals:
        return because("apart_from_memory", node=price.node, other=other.node)
    facts = {"node": price.node, "other": other.node, "end_s": price.run_s, "other_s": other.wait_s + other.run_s}
    return because("best_node", **facts)
