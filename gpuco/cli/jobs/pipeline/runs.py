"""Finds a pipeline's latest run, on this node or in the cluster, and keeps two runs of one name apart."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from gpuco.cli.jobs.pipeline.file import Pipeline
from gpuco.client.connection import call
from gpuco.client.routing import routes
from gpuco.client.submission import from_wire
from gpuco.common.errors import InputError, NoAgentError
from gpuco.common.paths import Home
from gpuco.model.job import OPEN_STATES
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import GroupState

States = dict[str, GroupState]  # by group


def where_it_ran(home: Home, pipeline: Pipeline) -> Home:
    if _marker(home, pipeline).exists() and not home.is_in_lab():
        return home.cluster()
    return routes(home, [pipeline.group_of(next(iter(pipeline.steps)))])[0][0]


def note_run(home: Home, pipeline: Pipeline, in_cluster: bool) -> None:
    """Remember where the pipeline ran, so that it does not look as if it never had while the cluster is down."""
    with contextlib.suppress(OSError):
        _marker(home, pipeline).touch() if in_cluster else _marker(home, pipeline).unlink()


def own_states(queue: Home, pipeline: Pipeline) -> States:
    """Return the states of the pipeline's groups.

    They include steps that the file no longer has, but not another folder's pipeline of this name.
    """
    if not queue.is_cluster and not os.path.exists(queue.database):
        return {}
    return {group: state for group, state in _states(queue, pipeline).items() if _is_own(state, pipeline)}


def check_no_conflicting_run(home: Home, queue: Home, pipeline: Pipeline) -> None:
    groups = set(map(pipeline.group_of, pipeline.steps))
    for place in (home, home.cluster()):
        with contextlib.suppress(NoAgentError):
            for group, state in _states(place, pipeline).items():
                if not is_open(state):
                    continue
                is_same_queue, remedy = place.is_cluster == queue.is_cluster, "Wait for it, or cancel it."
                if not _is_own(state, pipeline):
                    if is_same_queue:
                        folder, remedy = state["job"]["directory"], 'Put name = "..." at the top of this file.'
                        raise InputError(f"Another pipeline named {pipeline.name} is under way, in {folder}. {remedy}")
                elif not is_same_queue:
                    where = "in the cluster" if place.is_cluster else "on this node"
                    raise InputError(f"The pipeline is still under way {where}. {remedy}")
                elif group not in groups:
                    raise InputError(f"A step that the file no longer has is under way. Run `gpuco cancel {group}`.")


def is_open(state: GroupState) -> bool:
    return any(state["counts"][name] for name in OPEN_STATES)


def _states(queue: Home, pipeline: Pipeline) -> States:
    return call(queue, requests.GROUP_STATES, prefix=pipeline.group_of(""))


def _is_own(state: GroupState, pipeline: Pipeline) -> bool:
    return os.path.realpath(os.fsdecode(from_wire(state["job"]["directory"] or ""))) == os.path.realpath(
        pipeline.directory
    )


def _marker(home: Home, pipeline: Pipeline) -> Path:
    return Path(home.cluster().state_dir, f"ran-{pipeline.name}")
