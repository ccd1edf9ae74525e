"""Keeps a job across nodes from running again while a part of its last run, on a lost node, may still be at work.

A job across nodes may be queued again while a part's node is out of reach. It then waits until that part must have
ended itself. By default that is about 2 minutes, or 14 if the part may be saving. `why` says how long.

The head cannot always know that, as when a firewall blocks the heartbeats, or all other parts have finished or were
lost too. The job then waits until the node answers, or until `gpuco cluster forget NAME`. Two runs can overlap only if,
on the lost node, the supervisor hangs, or it and the agent are both dead.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuco.protocol.reasons import Reason, because
from gpuco.queue.store import Store

KEY = "lost parts"  # in the store, by their tokens


class LostPart(NamedTuple):
    job_id: int
    node: str
    gone_at: float | None  # when it must have ended itself, if that is known


def add(store: Store, token: str, part: LostPart) -> None:
    """Call it in a transaction."""
    store.set_value(KEY, {each: list(its) for each, its in (_stored(store) | {token: part}).items()})


def remove(store: Store, token: str) -> None:
    """Call it in a transaction, once its node says that it has ended, or has been forgotten."""
    if token in (stored := _stored(store)):
        store.set_value(KEY, {each: list(its) for each, its in stored.items() if each != token})


def jobs_kept_back(store: Store, now: float) -> dict[int, Reason]:
    """Return why each such job must wait."""
    at_large = [part for part in _stored(store).values() if part.gone_at is None or part.gone_at > now]
    at_large.sort(key=lambda part: (part.gone_at is None, part.gone_at))  # the last of a job gives its reason
    return {
        part.job_id: because("part_may_run", node=part.node)
        if part.gone_at is None
        else because("part_is_ending", node=part.node, left_s=part.gone_at - now)
        for part in at_large
    }


def _stored(store: Store) -> dict[str, LostPart]:
    return {token: LostPart(*its) for token, its in (store.get_value(KEY) or {}).items()}
