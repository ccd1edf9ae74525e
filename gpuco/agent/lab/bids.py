"""Tells the lab's head what jobs would cost on this node. A bid starts nothing, so its user needs no proof."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from gpuco.agent.handlers import member
from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import acting_for, lab_of
from gpuco.agent.seals.users import look_up_name
from gpuco.common.errors import GpucoError
from gpuco.model.job import Job
from gpuco.model.plain import to_plain
from gpuco.protocol.replies.cards import Plain
from gpuco.queue.handlers.caller import FromLab
from gpuco.schedule.bid import Bid

LOOKED_UP_EVERY_S = 60.0  # real time


async def lacks(head: NodeCaller, places: tuple[str, ...]) -> list[str | None]:
    return await lab_of(head).places.lacks(places)


def bids(head: NodeCaller, jobs: tuple[Job, ...]) -> list[Plain]:
    numbered = (replace(job, id=-number, lab_id=job.id or -1) for number, job in enumerate(jobs, 1))
    return [to_plain(_bid(head, job)) for job in numbered]


def _bid(head: NodeCaller, job: Job) -> Bid:
    if lab_of(head).is_leaving:
        return Bid("it is leaving the lab")
    try:
        bidder = _bidder(head, job.kind.user)
    except GpucoError as error:
        return Bid(str(error))
    if not bidder.peer.may_submit(users := head.queue.node.config.users):
        return Bid(f"{job.kind.user} is not in the group {users.submit_group} there")
    return member.bid_for(bidder, job)


def _bidder(head: NodeCaller, name: str) -> NodeCaller:
    """The agent notes the user's groups, or a reservation for one of them would keep out a user who is new here."""
    lab, now = lab_of(head), asyncio.get_running_loop().time()
    if name not in lab.bidders or now - lab.bidders[name][0] > LOOKED_UP_EVERY_S:
        lab.bidders[name] = now, look_up_name(name, lab.node)
        head.queue.note_submitter(lab.bidders[name][1])
    return acting_for(head, lab.bidders[name][1], FromLab())
