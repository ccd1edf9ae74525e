"""Measures the speed between each two of a cluster's nodes, one pair at a time, and stores it."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.service import LINKS
from gpuco.cluster.handlers.requests import Caller
from gpuco.common.errors import GpucoError, InputError
from gpuco.protocol.replies.node import LinkView
from gpuco.schedule.network import MIB_S_PER_GBIT_S

TIMEOUT_S = 30.0


async def measure(caller: Caller) -> AsyncIterator[list[LinkView]]:
    caller.require_admin("measure the links, which fills them for a moment")
    coordinator = caller.queue
    if len(members := sorted(coordinator.reachable, key=lambda member: member.name)) < 2:
        raise InputError("There is no link to measure. Join another node first; `gpuco cluster status` lists them.")
    for one, other in itertools.combinations(members, 2):
        link = await _measure(one, other)
        if link["gbit_s"]:
            kept = [row for row in coordinator.store.get_value(LINKS) or () if row[:2] != link["nodes"]]
            with coordinator.changing():
                coordinator.store.set_value(LINKS, [*kept, [*link["nodes"], link["gbit_s"]]])
        yield [link]


async def _measure(sender: Member, receiver: Member) -> LinkView:
    try:
        mib_s = await sender.on_host("measure_to", *await receiver.on_host("open_sink"), timeout_s=TIMEOUT_S)
        problem = None if mib_s else f"no connection; check {receiver.name}'s firewall"
    except GpucoError as error:
        mib_s, problem = None, str(error)
    return {"nodes": [sender.name, receiver.name], "gbit_s": mib_s and mib_s / MIB_S_PER_GBIT_S, "problem": problem}
