"""Builds a cluster's job as clients get it: its own record, overlaid with what its node last reported."""

from __future__ import annotations

import functools
import json
from dataclasses import replace
from typing import NamedTuple, Protocol

from gpuco.cluster.coordinator import lost_parts
from gpuco.cluster.coordinator.gang_view import GangView
from gpuco.cluster.coordinator.members import Member
from gpuco.common.paths import Home
from gpuco.model.job import WAITING_STATES, Job
from gpuco.protocol.reasons import AnyReason, Reason, because
from gpuco.protocol.replies.jobs import AttemptView, JobView
from gpuco.queue.store import Store
from gpuco.queue.store.records import Handover, JobRecord
from gpuco.queue.views.job import JobViews, public_reason
from gpuco.queue.views.whole_job import until_given_up, with_sums_of
from gpuco.schedule.core import Core
from gpuco.schedule.forecast.plan import PLANNED_JOBS
from gpuco.schedule.placer import cluster_snapshot
from gpuco.schedule.rules import check_limits, place_in_line
from gpuco.schedule.rules.limits import why_too_large
from gpuco.schedule.snapshot import Snapshot

MAX_OBSTACLES = 3


class Obstacle(NamedTuple):
    """Why a node did not get a job."""

    text: str
    names_files: bool  # of the job, which are private


class ClusterState(Protocol):
    members: dict[str, Member]
    bound: dict[int, Job]
    seen: dict[int, JobView]
    parts_seen: dict[int, dict[int, JobView]]
    obstacles: dict[int, dict[str, Obstacle]]


class ClusterViews(JobViews):
    def __init__(self, home: Home, store: Store, core: Core, viewer: str | None, cluster: ClusterState) -> None:
        super().__init__(home, store, core, viewer)
        self._cluster = cluster

    def in_order(self) -> list[Job]:
        waiting = sorted(self.node.backlog.jobs.values(), key=functools.partial(place_in_line, self._snapshot))
        return [*sorted(self._cluster.bound.values(), key=lambda job: job.id), *waiting[:PLANNED_JOBS]]

    def cards_of(self, job_id: int) -> list[str]:
        parts = self._cluster.parts_seen.get(job_id, {})
        views = filter(None, (self._cluster.seen.get(job_id), *(parts[index] for index in sorted(parts))))
        return [f"{view['node']}:{index}" for view in views for index in view["gpus"]]

    def planned_span(self, job_id: int) -> None:
        """A cluster has no plan."""

    def obstacles_of(self, job: Job) -> dict[str, str]:
        is_private = not self.may_see(job.kind.user)
        return {
            name: "it lacks what the job needs" if each.names_files and is_private else each.text
            for name, each in self._cluster.obstacles.get(job.id, {}).items()
        }

    @functools.cached_property
    def _snapshot(self) -> Snapshot:
        return cluster_snapshot(self._core, self._cluster.bound.values())

    @functools.cached_property
    def _kept_back(self) -> dict[int, Reason]:
        return lost_parts.jobs_kept_back(self.store, self.node.now)

    def _build(self, record: JobRecord) -> JobView:
        view = super()._build(replace(record, attempts=())) | {"node": None, "remote_id": None}
        if record.job.request.is_gang:
            return self._of_gang(record, view)
        handovers = [attempt.handover for attempt in record.attempts if attempt.handover]
        reported = [
            until_given_up(json.loads(each.handover.view), each) if each.handover.view else None
            for each in record.attempts
            if each.handover
        ]
        if handovers and record.state not in WAITING_STATES:
            reported[-1] = self._cluster.seen.get(record.job.id) or reported[-1]
            view = self._with_report(record, view, handovers[-1], reported[-1])
        stays = [each for each in reported if each]
        return with_sums_of(view, stays) | {"attempts": _attempts(stays)}

    def _of_gang(self, record: JobRecord, own: JobView) -> JobView:
        tries = [GangView(attempt) for attempt in record.attempts]
        if tries and record.state == "running":
            latest = self._cluster.parts_seen.get(record.job.id)
            tries[-1] = GangView(record.attempts[-1], latest, not self.may_see(record.job.kind.user))
        tries_seen = [each.finished() for each in tries]
        view, is_latest = own, tries and record.state not in WAITING_STATES
        # A cancel drops the attempt of a job that had not started, so the last one may be from before.
        if is_latest and (record.state == "running" or tries[-1].state == record.state):
            whole, parts = tries[-1].whole(), tries[-1].parts
            view = _overlay(own, whole) if whole else own
            view = view | {"parts": parts, "remote_id": int(whole["id"]) if whole else None}
            lost = [p["node"] for p in parts if not (member := self._cluster.members.get(p["node"])) or member.problem]
            if record.state != "running":
                view = view | {"state": record.state, "reason": own["reason"], "reason_code": own["reason_code"]}
                view["ended_at"], view["work_left"], view["expected_end_at"] = record.ended_at, None, None
                view["run_s"] = view["started_at"] and (record.ended_at or 0.0) - view["started_at"]
            else:
                view = tries[-1].while_open(view, lost)
            tries_seen[-1] = view
        view = with_sums_of(view, [each | {"attempts": []} for each in tries_seen if each])
        view["gpu_hours"] = sum(each.gpu_hours for each in tries)
        ran = filter(None, (each.attempt() for each in tries))
        view["attempts"] = [attempt | {"number": number} for number, attempt in enumerate(ran, 1)]
        return view

    def _with_report(self, record: JobRecord, own: JobView, handover: Handover, reported: JobView | None) -> JobView:
        view = _overlay(own, reported) if reported else own
        view = view | {"node": handover.node, "remote_id": handover.remote_id}
        if record.state != "running":
            view["expected_start_at"] = view["expected_start_low_at"] = view["expected_start_high_at"] = None
            view["work_left"] = view["expected_end_at"] = None
            view["reason"], view["reason_code"] = own["reason"], own["reason_code"]
            return view | {"state": record.state, "ended_at": record.ended_at}
        why = view["reason"] if self.may_see(record.job.kind.user) else public_reason(view)
        member, reason = self._cluster.members.get(handover.node), because("on_node", node=handover.node, why=why)
        if member is None or member.problem:
            reason = because("out_of_reach" if record.ending is None else "cancelled_out_of_reach", node=handover.node)
            view["out_of_reach"], view["expected_end_at"] = True, None
        return view | {"reason": reason.text, "reason_code": reason.code}

    def _waiting_reason(self, job: Job) -> AnyReason:
        if job.id in self._kept_back:
            return self._kept_back[job.id]
        limit = check_limits(self._snapshot, job)
        if limit and limit.reason:
            return why_too_large(self._snapshot.node, job) or limit.reason
        obstacles = self.obstacles_of(job)
        relevant = [
            f"{name}: {text.rstrip('.')}" for name, text in obstacles.items() if job.request.node in (None, name)
        ]
        listed = [*relevant[:MAX_OBSTACLES], "..."] if len(relevant) > MAX_OBSTACLES else relevant
        return because("waits_for_node", obstacles="; ".join(listed)) if relevant else because("its_turn")


def _overlay(own: JobView, reported: JobView) -> JobView:
    """Return the node's view, but with what only the cluster knows, or knows better."""
    whole = own | reported  # a stored view has only the keys of the version that stored it
    return whole | {
        "id": own["id"],
        "name": own["name"],
        "user": own["user"],
        "group": own["group"],
        "submitted_at": own["submitted_at"],
        "after": own["after"],
        "after_failure": own["after_failure"],
        "not_before": own["not_before"],
        "priority": own["priority"],
        "request": own["request"],
        "origin": own["origin"],
        "slurm": own["slurm"],
        "last_lines": own["last_lines"],
        "removed": own["removed"],
        "now": own["now"] if reported["now"] else None,
    }


def _attempts(reported: list[JobView]) -> list[AttemptView]:
    """Number the attempts on all nodes as one series."""
    pairs = [
        (view, attempt) for view in reported for attempt in view["attempts"] if attempt["cause"] != "code_not_served"
    ]
    return [
        attempt
        | {"number": number, "node": view["node"] or "", "remote_id": view["id"], "remote_number": attempt["number"]}
        for number, (view, attempt) in enumerate(pairs, 1)
    ]
