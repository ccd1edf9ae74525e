"""Places jobs that span nodes. The first in line that cannot start stands by on its nodes, which are kept clear."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace

from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.gangs.run import GangRun
from gpuco.cluster.gangs.runs import GangRuns
from gpuco.cluster.gangs.traffic import traffic_of
from gpuco.common.units import counted
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.bid import Bid
from gpuco.schedule.gang_placer import Choice, GangPlacer, Offer, Plan, Rival, Search, Shape
from gpuco.schedule.network import Network

Bids = dict[str, Bid]
MIN_WAIT_S = 0.001  # a node that is not free has a wait, even if its jobs should have ended


class GangDispatcher:
    def __init__(self, coordinator: Coordinator, runs: GangRuns, ask: Callable[[Job], Awaitable[Bids]]) -> None:
        self._coordinator, self._runs, self._ask, self.placer = coordinator, runs, ask, GangPlacer()
        self._guessed_wait_s = 0.0  # of the job that stands by

    async def server_slots(self, job: Job) -> dict[str, int]:
        bids = await self._ask(replace(job, request=job.request.for_server)) if job.request.servers else {}
        excluded = job.request.exclude or ()
        return {name: len(bid.free_in_s) for name, bid in bids.items() if bid.starts_now and name not in excluded}

    def place(self, job: Job, bids: Bids, slots: dict[str, int], is_first: bool) -> dict[str, str] | None:
        """Give the job its nodes, or return why each of them does not take it."""
        choice = self._choose(job, bids, slots)
        for run in self._runs.gathering if choice and not choice.could_start and is_first else ():
            if run.job.request.priority < job.request.priority:
                run.give_up(because("gang_taken_back"))
        if choice and not choice.plan.wait_s:
            self._begin(job, choice, None)
        elif choice and not choice.could_start and is_first and not self._runs.gathering:
            self._guessed_wait_s = choice.plan.wait_s
            waits_s = {offer.node: offer.wait_s for offer in _offers(job, bids)}
            self._begin(job, choice, choice.plan.workers.index(max(choice.plan.workers, key=waits_s.__getitem__)))
        else:
            free = because("too_few_nodes", wanted=job.request.nodes, able=sum(b.starts_now for b in bids.values()))
            if busy := [name for name in job.request.required_nodes if name in bids and not bids[name].starts_now]:
                free = because("waits_for_listed", nodes=_listed(busy))
            if (room := sum(slots.values())) < job.request.servers:
                free = because("too_few_slots", wanted=job.request.servers, room=room)
            if choice and choice.could_start:
                free = because("waits_for_better", nodes=_listed(choice.plan.workers))
            return {name: bid.refusal or bid.obstacle or free.text for name, bid in bids.items()}
        return None

    def keeping_clear(self, job: Job, bids: Bids) -> Bids:
        """Return the bids without those for cards that a gathering job needs before this one would have ended."""
        bids = dict(bids)
        for run in self._runs.gathering:
            wanted, wait_s = run.job.request, self._expected_wait_s(run)
            for name, part in zip(run.nodes[: wanted.nodes], run.gang.parts, strict=False):
                if not (bid := bids.get(name)) or job.request.priority > wanted.priority:
                    continue
                if not bid.starts_now:  # or it would stand by there, and might overtake the part
                    bids[name] = replace(bid, free_in_s=())
                    continue
                idle = self._coordinator.members[name].idle_cards
                is_needed = part.phase != "holding" and 0 < job.request.gpus > idle - wanted.gpus
                if is_needed and min(bid.work_s * bid.slowness, job.request.time_limit_s or math.inf) > wait_s:
                    label = self._coordinator.store.label(run.job_id)
                    bids[name] = replace(bid, obstacle=f"kept clear for job {label}", free_in_s=())
        return bids

    async def take_back_what_waits(self) -> None:
        """Take back the job that stands by, if it could start on other nodes, or if one of its own has closed."""
        for run in (run for run in self._runs.gathering if run.gang.lead is not None and not run.is_over):
            bids = await self._ask(job := run.job)
            if run.is_over:
                continue
            views = self._coordinator.parts_seen[run.job_id]
            states = {view["node"]: view["state"] for index, view in views.items() if index < run.gang.workers}
            waits_on = [name for name, bid in bids.items() if states.get(name) == "queued" and bid.obstacle]
            ready = sum(bid.starts_now or states.get(name) == "running" for name, bid in bids.items())
            offering = {offer.node for offer in _offers(job, bids)}
            can_move = ready >= job.request.nodes and set(waits_on).isdisjoint(job.request.required_nodes)
            if waits_on and (can_move or not offering.issuperset(waits_on)):
                run.give_up(because("gang_taken_back"))

    def _choose(self, job: Job, bids: Bids, slots: dict[str, int]) -> Choice | None:
        coordinator, network = self._coordinator, self._coordinator.network
        able = [bid for bid in bids.values() if not bid.refusal and bid.work_s]
        work_s = min((bid.work_s for bid in [b for b in able if b.is_work_known] or able), default=0.0)
        shape = Shape(
            job.request.nodes, job.request.servers, work_s, traffic_of(coordinator, job)[0], job.request.required_nodes
        )
        search = Search(network, shape, slots, [self._rival(run, network) for run in self._runs.by_job.values()])
        return self.placer.choose(job.id, search, list(_offers(job, bids)), coordinator.node.now)

    def _rival(self, run: GangRun, network: Network) -> Rival:
        coordinator, workers = self._coordinator, run.gang.workers
        view = coordinator.parts_seen[run.job_id].get(run.gang.lead or 0)
        left_s = view["work_left"]["seconds"] if view and view["work_left"] else math.inf
        return Rival(
            network.loads(run.nodes[:workers], run.nodes[workers:], traffic_of(coordinator, run.job)[0]), left_s
        )

    def _expected_wait_s(self, run: GangRun) -> float:
        view = self._coordinator.parts_seen[run.job_id].get(run.gang.lead or 0)
        if view is None or view["state"] != "queued" or run.gang.held_since is not None:
            return 0.0
        if view["expected_start_at"] is None:  # its node shows no time that rests on guesses alone
            return max(self._guessed_wait_s, run.gang.hold_s)
        return view["expected_start_at"] - self._coordinator.clock.now()

    def _begin(self, job: Job, choice: Choice, lead: int | None) -> None:
        plan = choice.plan
        servers = f", with {counted(len(plan.servers), 'server')} on {_listed(plan.servers)}" if plan.servers else ""
        facts = {"nodes": _listed(plan.workers), "servers": servers, "run_s": plan.run_s}
        why = because("gang_sent" if lead is None else "gang_stands_by", **facts)
        self._runs.begin(job, plan.workers + plan.servers, lead, why, list(self._details(job, plan, choice.runner_up)))

    def _details(self, job: Job, plan: Plan, runner_up: Plan | None) -> Iterator[Reason]:
        if plan.bottleneck:
            mib_s, source = traffic_of(self._coordinator, job)
            shared = f", which it shares with {counted(plan.rivals_there, 'job')}" if plan.rivals_there else ""
            facts = {"traffic_mib_s": mib_s, "source": source, "network_s": plan.network_s}
            yield because("network", link=str(plan.bottleneck), shared=shared, **facts)
        if runner_up:
            yield because("runner_up", nodes=_listed(runner_up.workers), extra_s=runner_up.cost_s - plan.cost_s)


def _offers(job: Job, bids: Bids) -> Iterator[Offer]:
    for name, bid in bids.items():
        if bid.starts_now:
            yield Offer(name, 0.0, True, bid.slowness, bid.busy_share)
        elif not bid.refusal and 0 < job.request.gpus <= len(bid.free_in_s):
            wait_s = max(MIN_WAIT_S, bid.free_in_s[job.request.gpus - 1])
            if wait_s < math.inf:
                yield Offer(name, wait_s, bid.is_wait_known, bid.slowness, bid.busy_share)


def _listed(nodes: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(nodes))
