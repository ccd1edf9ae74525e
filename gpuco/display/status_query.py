"""Asks a node's queue and its cluster's for a status, and puts their times on one clock."""

from __future__ import annotations

import os

from gpuco.client.connection import call, stream
from gpuco.client.lab_nodes import node_name
from gpuco.common.errors import GpucoError, HeadDownError
from gpuco.common.paths import Home
from gpuco.display.status_summary import summarise
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.runs import StatusPart
    from gpuco.protocol.replies.status import Status

HEAD_TIMEOUT_S = 15.0


def status_of(home: Home, query: dict[str, object], cluster: bool | None = None) -> Status:
    """`query` has the fields of a `StatusQuery`. With `cluster`, jobs that were submitted on other nodes count too.

    That is the default in a lab.
    """
    if cluster or (cluster is None and home.default_queue().is_lab):
        try:
            return summarise(stream(home.cluster(), requests.STATUS, query=query, nodes_too=True))
        except HeadDownError as error:
            return summarise(_without_the_head(home, query, error))
    if os.path.exists(home.cluster().socket):
        return summarise(_with_the_clusters_jobs(home, query))
    return summarise(stream(home, requests.STATUS, query=query))


def _without_the_head(home: Home, query: dict[str, object], error: GpucoError) -> list[StatusPart]:
    """Return what the node tells of the jobs that it has."""
    from gpuco.protocol.status_labels import label_status

    # It is no look, or what has happened in the cluster meanwhile would never be told.
    parts = call(home, requests.STATUS, query=query | {"is_look": False})
    for part in parts if (is_in_lab := home.is_in_lab()) else ():
        label_status(part, node_name(home))
    whole = "the lab" if is_in_lab else "the cluster"
    return [*parts, {"problems": [{"code": "node_lost", "text": str(error), "node": whole, "gpus": []}]}]


def _with_the_clusters_jobs(home: Home, query: dict[str, object]) -> list[StatusPart]:
    """Add the cluster's queue to this node's."""
    try:
        heads_now = call(home.cluster(), requests.PING, HEAD_TIMEOUT_S)["now"]
    except GpucoError as error:
        return _without_the_head(home, query, error)
    parts = call(home, requests.STATUS, query=query | {"from_clusters_too": False})
    lead_s = heads_now - parts[0]["period"]["now"]
    theirs = call(
        home.cluster(), requests.STATUS, query={"since_at": max(0.0, parts[0]["period"]["since_at"] + lead_s)}
    )
    for part in theirs:
        _move_times(part, -lead_s)
    return parts + theirs


def _move_times(part: StatusPart, by_s: float) -> None:
    def moved(at: float | None) -> float | None:
        return None if at is None else at + by_s

    for job in part.get("runs", ()):
        job["ended_at"], job["expected_end_at"] = moved(job["ended_at"]), moved(job.get("expected_end_at"))
    for sweep in part.get("sweeps", ()):
        sweep["expected_end_at"] = moved(sweep["expected_end_at"])
    for queued in part.get("queued", ()):
        queued["expected_start_at"] = moved(queued["expected_start_at"])
