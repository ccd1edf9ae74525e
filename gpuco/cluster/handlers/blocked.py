"""Finds the jobs of a cluster that will wait until a person ends a service or an idle process."""

from __future__ import annotations

import functools

from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.placement.bidding import BidRequest, all_bids
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.bid import Bid


async def blocked_among(coordinator: Coordinator, job_ids: list[int]) -> dict[int, Reason]:
    """Ask for fresh bids, since the dispatcher stops asking about jobs once the nodes are full."""
    store = coordinator.store.jobs
    asked = [
        BidRequest.of(coordinator.home, record.job, record.command, store.environment(record.job.id))
        for record in store.get_all(job_ids)
    ]
    bids = await all_bids(coordinator.members.values(), asked) if asked else []
    reasons = {each.job.id: _why_blocked(coordinator, each.job, its) for each, its in zip(asked, bids, strict=True)}
    return {job_id: reason for job_id, reason in reasons.items() if reason}


def _why_blocked(coordinator: Coordinator, job: Job, bids: dict[str, Bid]) -> Reason | None:
    """Return the reason of the first blocked node, if too few others are left. One that is out of reach may be back."""
    bids = {name: bid for name, bid in bids.items() if job.request.node in (None, name)}
    blocked = {name: bid.blockers for name, bid in bids.items() if bid.blockers}
    open_count = sum(not bid.refusal or bid.is_full for bid in bids.values()) - len(blocked)
    if not open_count < job.request.nodes <= open_count + len(blocked):
        return None
    node = min(blocked)
    return because("on_node", node=node, why=blocked[node].reason(functools.partial(coordinator.job_labels().of, node)))
