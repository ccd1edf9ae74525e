"""Asks this node's queue, and the user's cluster if there is one, as if they were one."""

from __future__ import annotations

import os

from gpuco.cli.jobs.slurm.row import Row
from gpuco.client.connection import call
from gpuco.common.errors import HeadDownError, NotListeningError
from gpuco.common.paths import Home
from gpuco.integrations.slurm import ids
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from gpuco.protocol.replies.jobs import Change, JobView
    from gpuco.protocol.requests import Request


def listed(ended: dict[str, float] | None = None) -> list[Row]:
    """Return the jobs that run or wait, and those that ended in a period, which is given as `history` takes it."""
    home = Home()
    if is_new(home):
        return []
    jobs, cluster_jobs = _of_queue(home, ended), None
    try:
        cluster_jobs = [job for job in _of_queue(home.cluster(), ended) if ":" not in str(job["id"])]
    except HeadDownError:  # a script would take a job that is not listed for one that has ended
        if home.default_queue().is_lab:
            raise
        return sorted((Row(job) for job in jobs if not job["origin"]), key=lambda row: row.number)
    except NotListeningError:
        return sorted(map(Row, jobs), key=lambda row: row.number)
    own, is_in_lab = {job["user"] for job in cluster_jobs}, home.is_in_lab()
    jobs = [job for job in jobs if not (job["origin"] and (is_in_lab or job["user"] in own))]  # the cluster lists those
    return sorted(map(Row, jobs + cluster_jobs), key=lambda row: row.number)


def named(words: Iterable[str]) -> tuple[list[Row], list[str]]:
    """Return the jobs that Slurm's ids mean, and the ids that mean none."""
    home, words = Home(), list(words)
    found = ids.jobs_of(home, words) if not is_new(home) else {word: [] for word in map(ids.checked, words)}
    jobs = {job["id"]: job for its in found.values() for job in its}
    return sorted(map(Row, jobs.values()), key=lambda row: row.number), [word for word in found if not found[word]]


def change(request: Request[list[Change]], rows: list[Row], **arguments: Any) -> list[Change]:
    changes, home = [], Home()
    for place in (home, home.cluster()):
        if jobs := [str(row.job["id"]) for row in rows if isinstance(row.job["id"], str) == place.is_cluster]:
            changes += call(place, request, jobs=jobs, **arguments)
    return changes


def own_user() -> str:
    return call(Home(), requests.PING)["user"]


def is_new(home: Home) -> bool:
    """Whether no agent has ever run. A stopped one may have jobs, so its queue must not pass for empty."""
    return not (home.is_system or any(map(os.path.exists, (home.socket, home.database, home.cluster().socket))))


def _of_queue(home: Home, ended: dict[str, float] | None) -> list[JobView]:
    jobs = call(home, requests.QUEUE)  # first, so that one which ends meanwhile is not missed
    jobs += call(home, requests.HISTORY, None, **ended) if ended is not None else []
    return list({job["id"]: job for job in jobs}.values())
