"""Finds a pipeline's latest run, on this node or in the cluster, and keeps two runs of one name apart."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from gpuco.cli.jobs.pipeline.file import Pipeline
from gpuco.client.connection import call
from gpuco.client.routing import routes
from gpuco.client.submission import from_wire
from gpuco.common.errors import InputError, NoAgentError
from gpuco.common.paths import Home
from gpuco.model.job import OPEN_STATES

States = dict[str, dict[str, Any]]  # by group


def where_it_ran(home: Home, pipeline: Pipeline) -> Home:
    if _marker(home, pipeline).exists():
        return home.cluster()
    return routes(home, [pipeline.group_of(next(iter(pipeline.steps)))])[0][0]


def note_run(home: Home, pipeline: Pipeline, in_cluster: bool) -> None:
    """So that it is not taken for one that never ran, while the cluster is down."""
    with contextlib.suppress(OSError):
        _marker(home, pipeline).touch() if in_cluster else _marker(home, pipeline).unlink()


def own_states(queue: Home, pipeline: Pipeline) -> States:
    """Also of steps that the file no longer has, but not of another folder's pipeline of this name."""
    if not queue.is_cluster and not os.path.exists(queue.database):
        return {}
    return {group: state for group, state in _states(queue, pipeline).items() if _is_own(state, pipeline)}


def check_no_conflicting_run(home: Home, queue: Home, pipeline: Pipeline) -> None:
    groups = set(map(pipeline.group_of, pipeline.steps))
    for place in (home, home.cluster()):
        with contextlib.suppress(NoAgentError):
            for group, state in _states(place, pipeline).items():
                if not any(state["counts"][name] for name in OPEN_STATES):
                    continue
                is_same_queue, way_out = place.is_cluster == queue.is_cluster, "Wait for it, or cancel it."
                if not _is_own(state, pipeline):
                    if is_same_queue:
                        folder, way_out = state["job"]["directory"], 'Put name = "..." at the top of this file.'
                        raise InputError(f"Another pipeline named {pipeline.name} is under way, in {folder}. {way_out}")
                elif not is_same_queue:
                    where = "in the cluster" if place.is_cluster else "on this node"
                    raise InputError(f"The pipeline is still under way {where}. {way_out}")
                elif group not in groups:
                    raise InputError(f"A step that the file no longer has is under way. Run `gpuco cancel {group}`.")


def _states(queue: Home, pipeline: Pipeline) -> States:
    return dict(call(queue, "group_states", prefix=pipeline.group_of("")))


def _is_own(state: dict[str, Any], pipeline: Pipeline) -> bool:
    return os.path.realpath(os.fsdecode(from_wire(state["job"]["directory"]))) == os.path.realpath(pipeline.directory)


def _marker(home: Home, pipeline: Pipeline) -> Path:
    return Path(home.cluster().state_dir, f"ran-{pipeline.name}")
