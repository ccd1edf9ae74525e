"""Adds to a job's JSON what only its node knows: its cards, its progress, and its place in the plan."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from gpuco.attempt.state import StandingOrder
from gpuco.attempt.verdict import BY_A_RULE
from gpuco.common.paths import Home
from gpuco.learn.duration import Duration
from gpuco.model.job import Job
from gpuco.model.profile import Usage
from gpuco.protocol.reasons import AnyReason, Reason, because
from gpuco.protocol.replies.jobs import JobView
from gpuco.queue.store import Store
from gpuco.queue.store.records import JobRecord
from gpuco.queue.supervision.follower import Follower
from gpuco.queue.supervision.readiness import why_not_ready
from gpuco.queue.views.job import JobViews
from gpuco.schedule import availability, explain
from gpuco.schedule.core import Core
from gpuco.schedule.forecast.plan import Plan
from gpuco.schedule.monitor.waste import with_efficiency


class NodeViews(JobViews):
    def __init__(
        self, home: Home, store: Store, core: Core, viewer: str | None, followers: Mapping[int, Follower]
    ) -> None:
        super().__init__(home, store, core, viewer)
        self._followers = followers

    @functools.cached_property
    def plan(self) -> Plan:
        return self._core.plan

    def in_order(self) -> list[Job]:
        node = self.node
        planned = (node.backlog.jobs[job_id] for job_id in self.plan.slots if job_id in node.backlog.jobs)
        return [*(attempt.job for _, attempt in sorted(node.running.items())), *planned]

    def cards_of(self, job_id: int) -> list[int]:
        attempt = self.node.running.get(job_id)
        return [card.info.index for card in self.node.cards_of(attempt)] if attempt else []

    def planned_span(self, job_id: int) -> tuple[float, float] | None:
        slot = self.plan.slots.get(job_id)
        return (slot.start_at, slot.end_at) if slot and slot.end_at < math.inf else None

    def _build(self, record: JobRecord) -> JobView:
        if record.state == "running" and (follower := self._followers.get(record.job.id)):  # it is ahead of the store
            record = replace(record, attempts=(*record.attempts[:-1], follower.attempt))
        if attempt := self.node.running.get(record.job.id):  # and so is the core, on a full disk
            attempts = (
                *record.attempts[:-1],
                *(each.with_troubles(attempt.troubles.values()) for each in record.attempts[-1:]),
            )
            record = replace(record, ending=attempt.state.ending, attempts=attempts)
        view, job, cards = super()._build(record), record.job, self.node.cards
        view["request"]["on"] = [cards[uuid].info.index for uuid in job.request.on if uuid in cards]
        if attempt:
            if attempt.status.is_halted:
                view["state"], view["is_suspended"] = "paused", attempt.status.is_in_suspension
            limited = (card.power for card in self.node.cards_of(attempt) if card.power.cause and card.power.limit_w)
            if lowest := min(limited, key=lambda state: state.limit_w or 0.0, default=None):
                view["power_limit_w"], view["power_limit_cause"] = lowest.limit_w, lowest.cause
            if latest := attempt.progress.latest:
                left = self._core.estimator.left(attempt)
                is_believed = latest.scope == "job" or left.source == "progress" or not left.is_evidence
                total = attempt.progress.goal if is_believed and not job.request.is_service else None
                view["progress"] = {"done": latest.done, "total": total, "loss": latest.loss}
        if attempt and job.request.is_service and (follower := self._followers.get(job.id)):
            view["ports"], why_not = list(follower.facts.get("ports", ())), why_not_ready(attempt, follower)
            view["is_ready"], view["why_not_ready"] = not why_not, why_not
        if attempt and attempt.is_stalled:
            view["work_left"] = None
        elif record.ended_at is None:
            self._add_expected_times(view, record)
        if attempt and view["expected_end_at"]:
            view["expected_end_at"] = min(view["expected_end_at"], self._core.cycle.snapshot.latest_end_at(job.id))
        is_idle = attempt and (attempt.warned_at_idle_s or attempt.is_warned_of_unused_cards)
        is_warned = {"idle_warning": is_idle, "reservation_warning": attempt}
        view["warnings"] = [each for each in view["warnings"] if is_warned.get(each["code"], True)]
        if attempt and (lost := self._lost_card(attempt.gpus)):
            view["warnings"].append({"code": lost.code, "text": lost.text})
        return view

    def _lost_card(self, uuids: Iterable[str]) -> Reason | None:
        for card in filter(None, map(self.node.cards.get, uuids)):
            if (why := availability.unavailable_reason(self.node, card)) and why.code == "lost":
                return because("its_card_lost", gpu=card.info.index, why=why)
        return None

    def _add_expected_times(self, view: JobView, record: JobRecord) -> None:
        """Fill in the job's times from the plan, but leave out those that rest on no evidence."""
        if view["work_left"] and view["work_left"]["source"] == "partial_progress":  # the plan does not rest on it
            view["expected_end_at"] = self.node.now + view["work_left"]["seconds"]
            return
        if not ((slot := self.plan.slots.get(record.job.id)) and self._has_any_evidence):
            return
        if record.state == "queued":
            view["expected_start_at"] = slot.start_at
            if span := self.plan.start_ranges.get(record.job.id):
                view["expected_start_low_at"], view["expected_start_high_at"] = span
        if self._work_left(record.job).is_evidence:
            view["expected_end_at"] = slot.end_at

    @functools.cached_property
    def _has_any_evidence(self) -> bool:
        lefts = [self._core.estimator.left(attempt) for attempt in self.node.running.values()]
        return all(left.is_endless for left in lefts) or any(
            left.is_evidence or left.source == "user" for left in lefts
        )

    def _usage(self, record: JobRecord) -> Usage:
        attempt = self.node.running.get(record.job.id)
        if not attempt:
            return super()._usage(record)
        return with_efficiency(self.node, attempt, self._core.estimator.usage(attempt))

    def _work_left(self, job: Job) -> Duration:
        attempt = self.node.running.get(job.id)
        return self._core.estimator.left_to_show(attempt) if attempt else super()._work_left(job)

    def _reason(self, record: JobRecord) -> AnyReason:
        reason = self._reason_with_own_ids(record)
        return reason.with_ids(self.node.known_as) if isinstance(reason, Reason) else reason

    def _reason_with_own_ids(self, record: JobRecord) -> AnyReason:
        attempt = self.node.running.get(record.job.id)
        if not attempt or attempt.state.is_stopping:
            return super()._reason(record)
        status, order, ending = attempt.status, attempt.state.order, attempt.state.ending
        if status.is_in_suspension:
            return self._why_suspended(order)
        if status.phase == "paused":
            return because(
                "paused_by_heat" if status.why == "heat" else "paused_for" if order.for_job else "resuming",
                job=order.for_job,
            )
        if ending and ending.why == "preempted" and ending.for_job:
            return because("checkpointing", signal=record.job.request.checkpoint_signal, job=ending.for_job)
        trouble = None if ending and ending.why in BY_A_RULE else next(iter(attempt.troubles.values()), None)
        return trouble or super()._reason(record)

    def _why_suspended(self, order: StandingOrder) -> AnyReason:
        if order.to == "restore":
            return because("restoring")
        if self.node.drain.releases_driver:
            return because("suspended_until_resume")
        if order.for_job in self.node.running and order.is_past_max(self.node.now, self.node.config.suspension):
            return because("suspended_too_long", job=order.for_job)
        is_there = order.for_job in self.node.running or order.for_job in self.node.backlog.jobs
        return because("suspended_for", job=order.for_job) if is_there else because("suspended")

    def _waiting_reason(self, job: Job) -> AnyReason:
        return explain.why_waiting(self._core.node, self._core.cycle, job).reason
