"""Answers `plan` for a cluster: its nodes' own plans, and after those the first jobs that wait for a node."""

from __future__ import annotations

import asyncio
import contextlib
import math

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.handlers.requests import Caller
from gpuco.cluster.placement.bidding import BidRequest, all_bids
from gpuco.common.errors import GpucoError
from gpuco.model.job import OPEN_STATES, Job
from gpuco.protocol import requests
from gpuco.protocol.node_labels import labelled
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.cards import CardIndex
from gpuco.protocol.replies.jobs import Plan, PlannedJob
from gpuco.queue.store.job_rows import in_states
from gpuco.queue.views.job import duration_view
from gpuco.schedule.bid import Bid
from gpuco.schedule.placer import cluster_snapshot
from gpuco.schedule.rules import check_limits

MOST_LAID = 30  # of the waiting jobs; each takes a bid from every node
Opening = tuple[float, str, list[CardIndex]]  # a time, a node and its cards


async def plan(caller: Caller) -> Plan:
    coordinator, store = caller.queue, caller.queue.store
    waiting = [job for job in caller.views.in_order() if job.id not in coordinator.bound and job.request.gpus]
    records = store.jobs.get_all([job.id for job in waiting[:MOST_LAID]])
    asked = [BidRequest.of(coordinator.home, r.job, r.command, store.jobs.environment(r.job.id)) for r in records]
    members = coordinator.reachable
    bids = await all_bids(members, asked) if asked else []
    plans = await asyncio.gather(*(_plan_of(caller, member) for member in members))
    timeline = _Timeline(caller)
    for member, its in zip(members, plans, strict=True):
        if its:
            timeline.add_node(member, its)
    for record, its_bids in zip(records, bids, strict=True):
        if (current := store.jobs.get(record.job.id)) and current.state == "queued":  # it may have left meanwhile
            timeline.lay(record.job, its_bids, caller.views.of(current)["reason"])
    planned = len({job["id"] for job in timeline.jobs if ":" not in str(job["id"])})
    return {
        "now": timeline.now,
        "jobs": sorted(timeline.jobs, key=lambda job: job["start_at"]),
        "unplanned": max(0, store.jobs.count_where(in_states(OPEN_STATES)) - planned) + timeline.unplanned_on_nodes,
        "reservations": [labelled(each, node) for node, its in timeline.plans.items() for each in its["reservations"]],
    }


async def _plan_of(caller: Caller, member: Member) -> Plan | None:
    with contextlib.suppress(GpucoError):
        return member.on_our_clock(await member.ask_for(caller.as_viewer, requests.PLAN))
    return None


class _Timeline:
    """A waiting job is given whole cards, though it may come to share one sooner."""

    def __init__(self, caller: Caller) -> None:
        self._caller, self._coordinator, self._labels = caller, caller.queue, caller.queue.job_labels()
        self.now = caller.queue.clock.now()
        self.jobs: list[PlannedJob] = []
        self.plans: dict[str, Plan] = {}
        self.unplanned_on_nodes = 0  # of their own jobs
        self._free_at: dict[str, dict[CardIndex, float]] = {}  # by node and card
        self._counted = {job.id: (job, math.inf) for job in caller.queue.bound.values()}  # against limits, until when

    def add_node(self, member: Member, its: Plan) -> None:
        node, ends_at = member.name, dict[CardIndex, float]()
        bound = {self._coordinator.store.label(job.id): job for job in self._coordinator.bound.values()}
        copies = sum(view["node"] == node for _, view in self._coordinator.on_nodes())
        for slot in its["jobs"]:
            label, end_at = self._labels.of(node, slot["id"]), slot["end_at"] or math.inf
            ends_at |= {index: max(end_at, ends_at.get(index, self.now)) for index in slot["gpus"]}
            reason = slot["reason"] and because("on_node", node=node, why=slot["reason"]).text
            self.jobs.append(slot | {"id": label, "gpus": [f"{node}:{i}" for i in slot["gpus"]], "reason": reason})
            if job := bound.get(label):
                self._counted[job.id], copies = (job, end_at), copies - 1
        self.plans[node] = its
        self.unplanned_on_nodes += max(0, its["unplanned"] - copies)
        self._free_at[node] = {
            card["index"]: ends_at.get(card["index"], self.now)
            for card in member.cards
            if card["state"] == "idle" or (card["index"] in ends_at and not card["drained"])
        }

    def lay(self, job: Job, bids: dict[str, Bid], reason: str) -> None:
        """Add the job where it could start first, unless that cannot be told."""
        work = duration_view(self._coordinator.core.estimator.expect(job).duration)
        openings = sorted(filter(None, (self._opening(job, node, bids[node]) for node in self.plans)))
        if len(chosen := openings[: job.request.nodes]) < job.request.nodes:
            return
        start_at = self._within_limits_at(job, chosen[-1][0])
        run_s = max(bids[node].work_s * bids[node].slowness for _, node, _ in chosen)
        is_endless = job.request.is_service or work["source"] == "service"
        end_at = math.inf if is_endless else start_at + min(run_s, job.request.time_limit_s or run_s)
        if start_at == math.inf or any(self._is_reserved(node, cards, end_at) for _, node, cards in chosen):
            return
        for _, node, cards in chosen:
            self._free_at[node] |= dict.fromkeys(cards, end_at)
        self._counted[job.id] = job, end_at
        self.jobs.append(
            {
                "id": self._coordinator.store.label(job.id),
                "name": self._caller.views.name_of(job),
                "state": "queued",
                "gpus": [f"{node}:{index}" for _, node, cards in chosen for index in cards],
                "start_at": start_at,
                "start_low_at": None,
                "start_high_at": None,
                "end_at": None if end_at == math.inf else end_at,
                "is_suspended": False,
                "restored_at": None,
                "preempted_at": None,
                "work_left": work,
                "typical_work_s": work["seconds"],
                "reason": reason,
            }
        )

    def _opening(self, job: Job, node: str, bid: Bid) -> Opening | None:
        count, free_at = job.request.gpus, self._free_at[node]
        allowed = {c["index"] for c in self._coordinator.members[node].cards if c["uuid"] in job.request.on} or free_at
        cards = sorted((index for index in free_at if index in allowed), key=free_at.__getitem__)[:count]
        waits_s = (0.0,) * count if bid.starts_now else bid.free_in_s
        if bid.refusal or len(cards) < count or len(waits_s) < count:
            return None
        return max(self.now + waits_s[count - 1], free_at[cards[-1]]), node, cards

    def _within_limits_at(self, job: Job, earliest_at: float) -> float:
        """Return the first time at which enough of the jobs ahead have ended for its limits."""
        own = [(each, end_at) for each, end_at in self._counted.values() if each.kind.user == job.kind.user]
        for at in sorted({earliest_at, *(end_at for _, end_at in own if end_at > earliest_at)})[:MOST_LAID]:
            snapshot = cluster_snapshot(self._coordinator.core, (each for each, end_at in own if end_at > at))
            if not check_limits(snapshot, job):
                return at
        return math.inf

    def _is_reserved(self, node: str, cards: list[CardIndex], end_at: float) -> bool:
        return any(
            each["starts_at"] < end_at and {*each["gpus"]} & {*cards} for each in self.plans[node]["reservations"]
        )
