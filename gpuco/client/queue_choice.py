"""Chooses the queue for a submission. On a lab's node that is the lab's, but for what only a node can do.

On a lab's node, plain commands mean the lab, and so do Slurm's commands and `gpuco.Client()`. These use the node's own
queue: `run`, `profile`, services, executors, Hydra, Snakemake, root's jobs, `Client(cluster=False)`, and a job that
comes after one of those.

No job can come after jobs of both queues. `run`, executors and Hydra wait in the client for a lab's job that they come
after.

Outside a lab, a command means the node unless it has `--cluster`, or an id such as `c12`. `--cluster --after 7` means
`c7`. A user whose own cluster runs on a lab's node goes on using that, until `gpuco cluster stop`.
"""

from __future__ import annotations

import os

from gpuco.client.resource_request import is_for_cluster
from gpuco.client.selectors import routes_with_selectors
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.text import print_notice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gpuco.client.selectors import Routes
    from gpuco.common.paths import Home

DEPENDENCIES = ("after", "after_any", "after_failure", "after_start", "after_each", "after_ready")


def asked_for(home: Home, options: Mapping[str, Any]) -> Home:
    """Return the cluster if an option asks for it, and otherwise the node."""
    if not is_for_cluster(options):
        return home
    cluster = home.cluster()
    cluster.is_asked_for = True
    return cluster


def choose_queue(home: Home, options: dict[str, Any]) -> Home:
    """Return the queue, and put the dependencies among the options into that queue's own words."""
    queue = asked_for(home, options)
    if not home.is_in_lab():
        return queue
    named = {name: _routes(home, options, name) for name in DEPENDENCIES if options.get(name)}
    in_lab, on_node = _words(named, is_cluster=True), _words(named, is_cluster=False)
    if in_lab and on_node:
        raise InputError(
            f"A job cannot come after both {in_lab[0]} of the lab's queue and {on_node[0]} of this node's own. "
            "Wait for one of them with `gpuco wait`, and submit it then."
        )
    if queue.is_cluster and on_node:
        raise InputError(
            f"{on_node[0]} is in this node's own queue, and so is a job that comes after it. Drop --cluster, "
            "--node and --nodes."
        )
    for name, routes in named.items():
        options[name] = [" ".join(words) for _, words in routes]
    if queue.is_cluster or on_node:
        return queue
    if in_lab and options.get("service"):  # its clients look for it here
        from gpuco.client.lab_nodes import node_name

        options["node"] = node_name(home)
    if in_lab:
        return home.cluster()
    return home if options.get("service") or os.geteuid() == 0 else home.default_queue()


def await_lab_jobs(home: Home, options: dict[str, Any]) -> None:
    """For jobs that only this node can run: wait here for the lab's jobs that they come after, and drop those."""
    for name in (name for name in ("after", "after_any") if options.get(name) and home.is_in_lab()):
        from gpuco.client.waiting import wait_in_queues
        from gpuco.protocol.rows import has_succeeded

        routes = _routes(home, options, name)
        options[name] = [" ".join(words) for place, words in routes if not place.is_cluster]
        if in_lab := [(place, words) for place, words in routes if place.is_cluster]:
            print_notice(f"waiting for {', '.join(_words({name: in_lab}, is_cluster=True))}, in the lab's queue.")
            for job in wait_in_queues(in_lab, unsuccessful_only=True).jobs:
                if job["ended_at"] is None or (name == "after" and not has_succeeded(job)):
                    raise GpucoError(f"It comes after job {job['id']}, which is {job['state']}: {job['reason']}.")


def _routes(home: Home, options: Mapping[str, Any], name: str) -> Routes:
    is_labs = bool(options.get("cluster"))
    routes = [each for word in options[name] for each in routes_with_selectors(home, [word], is_labs)]
    for place, words in routes:
        if place.via:
            raise InputError(f"{place.via}:{words[0]} is in that node's own queue. Submit what comes after it there.")
    return routes


def _words(named: dict[str, Routes], is_cluster: bool) -> list[str]:
    routes = (each for its in named.values() for each in its)
    return [words[0].removesuffix("_") for place, words in routes if place.is_cluster == is_cluster]
