"""Has a lab's nodes remove their copies of removed jobs, since those hold the logs and the environments."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from gpuco.cluster.coordinator.members import Member
from gpuco.protocol import requests
from gpuco.queue.store import Store
from gpuco.queue.store.records import AttemptRecord

AT_ONCE, TIMEOUT_S = 1000, 60.0


def note_copies(store: Store, job_ids: Sequence[int]) -> None:
    """Call it in the transaction that removes the jobs."""
    by_node: dict[str, list[int]] = {}
    for attempt in (attempt for record in store.jobs.get_all(job_ids) for attempt in record.attempts):
        for node, remote_id in _copies_of(attempt):
            by_node.setdefault(node, []).append(remote_id)
    for node, remote_ids in by_node.items():
        if member_id := (store.get_value("members") or {}).get(node):
            store.set_value(_key(member_id), [*(store.get_value(_key(member_id)) or ()), *remote_ids])


async def remove_copies(store: Store, member: Member) -> None:
    while remote_ids := (store.get_value(_key(member.member_id)) or [])[:AT_ONCE]:
        await member.ask(requests.REMOVE_COPIES, TIMEOUT_S, jobs=remote_ids)
        with store.transaction:
            store.set_value(_key(member.member_id), store.get_value(_key(member.member_id))[len(remote_ids) :])


def _copies_of(attempt: AttemptRecord) -> Iterator[tuple[str, int]]:
    if attempt.handover and attempt.handover.remote_id:
        yield attempt.handover.node, attempt.handover.remote_id
    yield from ((part.node, json.loads(part.view)["id"]) for part in attempt.parts if part.view)


def _key(member_id: str) -> str:
    return f"copies to remove on {member_id}"
