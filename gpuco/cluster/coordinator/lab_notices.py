"""Has a node's root agent run a lab's notification, since only that can open its line and become its user.

In a lab, `--notify` runs on the node where the job was typed. While that is down, it runs on another that sees its
directory. In a personal cluster it runs on the head.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from gpuco.cluster.coordinator.members import Member, OutOfReachError
from gpuco.common.errors import GpucoError
from gpuco.model.lab import BATCH_SEAL, CONTEXT_SEAL, PLACES_SEAL, TYPED_ON
from gpuco.protocol import requests
from gpuco.protocol.reasons import Reason, because
from gpuco.queue.service import QueueService
from gpuco.queue.store.outbox import Notice
from gpuco.queue.supervision.supervisors import TASK_LIMIT_S

SENT_TO = "notices sent to"  # in the store: by notice, the one node that may have run it
RETRY_S = 2.0  # real time


async def send_through_a_node(queue: QueueService, members: Mapping[str, Member], notice: Notice) -> Reason | None:
    """Use the node where the job was typed or, while that is away, another that sees its directory."""
    seals, key = queue.store.jobs.environment(notice.job_id), str(notice.id)
    arguments = {"token": f"{queue.queue_id}-{notice.id}", "line": notice.line, "variables": notice.variables}
    arguments |= {"context": seals[CONTEXT_SEAL], "batch": seals[BATCH_SEAL], "places": seals[PLACES_SEAL]}
    refusals: dict[str, str] = {}
    while True:
        tried = (queue.store.get_value(SENT_TO) or {}).get(key) or ""
        names = [tried] if tried in members else sorted(members, key=lambda name: name != seals[TYPED_ON])
        if not (left := [members[name] for name in names if name not in refusals]):
            return because("notify_failed", why="; ".join(f"{n}: {why}" for n, why in refusals.items()), log="no log")
        if not (member := next((each for each in left if not each.problem), None)):
            await asyncio.sleep(RETRY_S)
            continue
        _note_node(queue, key, member.name)
        try:
            sent = await member.ask(requests.SEND_NOTICE, 3 * TASK_LIMIT_S, **arguments)
        except OutOfReachError:
            await asyncio.sleep(RETRY_S)
        except GpucoError as error:
            refusals[member.name] = str(error)
            _note_node(queue, key, None)
        else:
            where = f"{sent['log']} on {member.name}"
            return because("notify_failed", why=sent["problem"], log=where) if sent["problem"] else None


def _note_node(queue: QueueService, key: str, node: str | None) -> None:
    waiting = set(map(str, queue.store.notices.ids()))
    known = {each: its for each, its in (queue.store.get_value(SENT_TO) or {}).items() if each in waiting}
    with queue.store.transaction:
        queue.store.set_value(SENT_TO, known | {key: node})
