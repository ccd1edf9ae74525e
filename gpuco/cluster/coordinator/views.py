"""A cluster's job as clients get it: its own record, overlaid with what its node last told."""

from __future__ import annotations

import functools
import json
from dataclasses import replace
from typing import Any

from gpuco.cluster.coordinator.service import Coordinator
from gpuco.model.job import WAITING_STATES, Job
from gpuco.protocol.reasons import because
from gpuco.queue.store.records import JobRecord
from gpuco.queue.views.job import JobViews
from gpuco.schedule.forecast.plan import PLANNED_JOBS
from gpuco.schedule.placer import cluster_snapshot
from gpuco.schedule.rules import check_limits, order
from gpuco.schedule.snapshot import Snapshot

# What only the cluster knows, or knows better than the node.
OWN = (
    "id",
    "name",
    "user",
    "group",
    "submitted_at",
    "after",
    "not_before",
    "priority",
    "request",
    "origin",
    "last_lines",
)
NOTHING_AHEAD = dict.fromkeys(
    ("work_left", "expected_start_at", "expected_start_low_at", "expected_start_high_at", "expected_end_at")
)


class ClusterViews(JobViews):
    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__(coordinator, None)
        self._coordinator = coordinator
        self.timeline = {}

    @functools.cached_property
    def _snapshot(self) -> Snapshot:
        return cluster_snapshot(self._coordinator.core, self._coordinator.bound.values())

    def of(self, record: JobRecord) -> dict[str, Any]:
        own: dict[str, Any] = super().of(replace(record, attempts=())) | {"node": None, "remote_id": None}
        told = [json.loads(a.handover.view) for a in record.attempts if a.handover and a.handover.view]
        handover = record.attempts[-1].handover if record.attempts and record.state not in WAITING_STATES else None
        latest = self._coordinator.seen.get(record.job.id) or (
            json.loads(handover.view) if handover and handover.view else None
        )
        if latest and handover:
            told[len(told) - bool(handover.view) :] = [latest]
            own = latest | {key: own[key] for key in OWN} | ({"now": own["now"]} if latest["now"] else {})
        if handover:
            own |= {"node": handover.node, "remote_id": handover.remote_id}
            own |= self._while_bound(record, own) if record.state == "running" else self._as_it_ended(record)
        own["wait_s"] = (own["started_at"] or own["ended_at"] or self._node.now) - own["submitted_at"]
        attempts = [
            a | {"node": v["node"], "remote_id": v["id"], "remote_number": a["number"]}
            for v in told
            for a in v["attempts"]
        ]
        return own | {"attempts": [attempt | {"number": number} for number, attempt in enumerate(attempts, 1)]}

    def in_order(self) -> list[Job]:
        waiting = sorted(self._node.backlog.jobs.values(), key=functools.partial(order.place_in_line, self._snapshot))
        return [*sorted(self._coordinator.bound.values(), key=lambda job: job.id), *waiting[:PLANNED_JOBS]]

    def cards_of(self, job_id: int) -> list[Any]:
        view = self._coordinator.seen.get(job_id)
        return [f"{view['node']}:{index}" for index in view["gpus"]] if view else []

    def _while_bound(self, record: JobRecord, view: dict[str, Any]) -> dict[str, Any]:
        member = self._coordinator.members.get(view["node"])
        if member is None or member.problem:
            reason = because("out_of_reach", node=view["node"]).text
            return {
                "reason": reason + "; it is cancelled when that ends" * (record.stop_grace_s is not None),
                "out_of_reach": True,
            }
        return {"reason": f"on {view['node']}: {view['reason']}"}

    def _as_it_ended(self, record: JobRecord) -> dict[str, Any]:
        return {"state": record.state, "reason": record.reason, "ended_at": record.ended_at} | NOTHING_AHEAD

    def _waiting_reason(self, job: Job) -> str:
        limit = check_limits(self._snapshot, job)
        if limit and limit.reason:
            return limit.reason.text
        obstacles = self._coordinator.obstacles.get(job.id, {})
        relevant = [f"{name}: {text}" for name, text in obstacles.items() if job.request.node in (None, name)]
        return (
            f"waiting for a node ({'; '.join(relevant[:3])}{'; ...' * (len(relevant) > 3)})"
            if relevant
            else because("its_turn").text
        )
