"""Asks this node's queue, and the user's cluster if there is one, as if they were one."""

from __future__ import annotations

import os

from gpuco.cli.jobs.slurm.row import Row
from gpuco.client.connection import call
from gpuco.client.lab_nodes import node_name, on_every_node, queue_of
from gpuco.common.errors import HeadDownError, NotListeningError
from gpuco.common.paths import Home
from gpuco.integrations.slurm import ids
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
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
        cluster_jobs = _of_queue(home.cluster(), ended)
    except HeadDownError:  # a script would take a job that is not listed for one that has ended
        if home.default_queue().is_lab:
            raise
        return sorted((Row(job) for job in jobs if not job["origin"]), key=lambda row: row.number)
    except NotListeningError:
        return sorted(map(Row, jobs), key=lambda row: row.number)
    here = node_name(home) if (is_in_lab := home.is_in_lab()) else None
    cluster_jobs = [job for job in cluster_jobs if not (node := _node_of(job["id"])) or (here and node != here)]
    own = {job["user"] for job in cluster_jobs}
    jobs = [job for job in jobs if not (job["origin"] and (is_in_lab or job["user"] in own))]  # the cluster lists those
    return sorted(map(Row, jobs + cluster_jobs), key=lambda row: row.number)


def named(words: Iterable[str]) -> tuple[list[Row], list[str]]:
    """Return the jobs that Slurm's ids mean, and the ids that mean none."""
    home, words = Home(), list(words)
    plain = [word for word in words if not (_node_of(word) and home.is_in_lab())]
    found = ids.jobs_of(home, plain) if not is_new(home) else {word: [] for word in map(ids.checked, plain)}
    for word in (word for word in words if word not in plain):
        node, _, bare = word.rpartition(":")
        found[word] = ids.jobs_of(home if node == node_name(home) else queue_of(home, node), [bare])[bare]
    jobs = {job["id"]: job for its in found.values() for job in its}
    return sorted(map(Row, jobs.values()), key=lambda row: row.number), [word for word in found if not found[word]]


def change(request: Request[list[Change]], rows: list[Row], **arguments: Any) -> list[Change]:
    """A retry takes the code as it is now, since under Slurm a job reads its files when it runs."""
    changes, home = [], Home()
    send: Callable[..., list[Change]] = call
    if request == requests.RETRY:
        from gpuco.client.snapshot.renewal import call_with_current_code

        send, arguments["may_lack_script"] = call_with_current_code, True
    shared = [row.job["id"] for row in rows if not row.other_node]
    for place in (home, home.cluster()):
        if jobs := [str(job_id) for job_id in shared if isinstance(job_id, str) == place.is_cluster]:
            changes += send(place, request, jobs=jobs, **arguments)
    for node in sorted({row.other_node for row in rows} - {""}):
        jobs = [str(row.number) for row in rows if row.other_node == node]
        changes += send(queue_of(home, node), request, jobs=jobs, **arguments)
    return changes


def own_user() -> str:
    return call(Home(), requests.PING)["user"]


def is_new(home: Home) -> bool:
    """Whether no agent has ever run. A stopped one may have jobs, so its queue must not pass for empty."""
    return not (home.is_system or any(map(os.path.exists, (home.socket, home.database, home.cluster().socket))))


def _node_of(job_id: object) -> str:
    return str(job_id).rpartition(":")[0]


def _of_queue(home: Home, ended: dict[str, float] | None) -> list[JobView]:
    jobs = call(home, requests.QUEUE)  # first, so that one which ends meanwhile is not missed
    jobs += call(home, requests.HISTORY, None, **ended) if ended is not None else []
    if ended is not None and home.is_lab:  # its queue has the nodes' own jobs, and its history does not
        by_node, _ = on_every_node(
            home.node, lambda node: call(node, requests.HISTORY, None, **ended) if node.via else []
        )
        jobs += [job for its in by_node.values() for job in its if not job["origin"]]
    return list({job["id"]: job for job in jobs}.values())
