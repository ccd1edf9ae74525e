"""Moves jobs between states, with all that follows: for their dependants, their groups and their notifications.

Call it inside a transaction, so that a crash cannot come between a job's end and what follows from it.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.model.job import ENDED_STATES, OPEN_STATES, WAITING_STATES, Job, JobState
from gpuco.protocol.reasons import Reason, because
from gpuco.queue import notices
from gpuco.queue.store import Store
from gpuco.queue.store.jobs import in_states
from gpuco.queue.store.records import DecisionRecord, GroupRecord, Mark, Need, NeedStatus, Topic

TRIP_AFTER_FAILURES = 3
QUICK_FAILURE_S = 60.0  # enough to import a framework and fail


class Lifecycle:
    def __init__(self, store: Store) -> None:
        self._store, self._jobs = store, store.jobs

    def move(
        self, job_ids: Sequence[int], state: JobState, reason: Reason, at: float, mark: Mark | None = None
    ) -> None:
        self._move(job_ids, state, reason, at, mark)
        self.settle(job_ids, at)

    def settle(self, changed_ids: Sequence[int], at: float) -> None:
        """Follows a change through, however long the chain of dependants."""
        store = self._store
        while changed_ids:
            group_ids = set(filter(None, self._jobs.column_of("group_id", changed_ids).values()))
            for group in filter(None, map(store.groups.get, group_ids)):
                self.review_group(group, at)
            batches = {need.batch_id for need in store.needs.on(changed_ids, group_ids) if self._update(need)}
            changed_ids = [job_id for batch_id in sorted(batches) for job_id in self._apply_needs(batch_id, at)]

    def review_batch(self, batch_id: int, at: float) -> None:
        """After its jobs were submitted, or queued again."""
        for need in self._store.needs.of_batch(batch_id):
            self._update(need)
        self.settle(self._apply_needs(batch_id, at), at)

    def review_group(self, group: GroupRecord, at: float) -> None:
        is_open = self._jobs.any_where(f"group_id = ? AND {in_states(OPEN_STATES)}", group.id)
        if is_open != (group.ended_at is None):
            self._store.groups.set_ended(group.id, None if is_open else at)
            if not is_open:
                notices.of_group(self._store, group)

    def count_result(self, job: Job, state: JobState, run_s: float, at: float) -> None:
        """Holds the rest of a sweep whose first few jobs all fail at once."""
        group = self._store.groups.get(job.group) if job.group and state in ("done", "failed") else None
        if group is None or group.quick_failures is None:
            return
        count = group.quick_failures + 1 if state == "failed" and run_s <= QUICK_FAILURE_S else None
        an_earlier_one_runs = self._jobs.any_where("group_id = ? AND state = 'running' AND id < ?", group.id, job.id)
        if count and count >= TRIP_AFTER_FAILURES and not an_earlier_one_runs:
            reason, count = because("tripped", count=count, group=group.label, job=self._store.label(job.id)), None
            if rest := self._jobs.ids_where("group_id = ? AND state = 'queued'", group.id):
                self._move(rest, "held", reason, at, "tripped")
                notices.of_group(self._store, group, held_because=reason.text)
        self._store.groups.set_quick_failures(group.id, count)

    def name_of(self, need: Need) -> str:
        group = self._store.groups.get(need.on_group) if need.on_group else None
        return (
            f"job {self._store.label(need.on_job)}"
            if need.on_job
            else f"group {group.label if group else f'g{need.on_group}'}"
        )

    def _move(self, job_ids: Sequence[int], state: JobState, reason: Reason, at: float, mark: Mark | None) -> None:
        topic: Topic = "end" if state in ENDED_STATES else "note"
        self._jobs.move(job_ids, state, reason.text, at, mark)
        self._store.decisions.add(at, job_ids, DecisionRecord(topic, reason.code, reason.text, state=state))
        if state in ENDED_STATES:
            notices.of_jobs(self._store, job_ids)

    def _update(self, need: Need) -> bool:
        """True if its status changed. One that `clean` has left without jobs keeps the status that it had."""
        members = "group_id = ? AND id < ?" if need.on_group else "id = ? AND id < ?"

        def any_is(*states: JobState) -> bool:
            return self._jobs.any_where(
                f"{members} AND {in_states(states)}", need.on_group or need.on_job, need.batch_id
            )

        status: NeedStatus = need.status
        if any_is(*OPEN_STATES):
            status = "pending"
        elif any_is("failed", "cancelled"):
            status = "met" if need.any_end else "broken"
        elif any_is("done") or status == "pending":
            status = "met"
        if status != need.status:
            self._store.needs.set_status(need, status)
        return status != need.status

    def _apply_needs(self, batch_id: int, at: float) -> list[int]:
        """Returns the jobs that it cancelled, or brought back."""
        needs, waiting = self._store.needs.of_batch(batch_id), f"batch_id = ? AND +{in_states(WAITING_STATES)}"
        if broken := next((need for need in needs if need.status == "broken"), None):
            state = self._jobs.state_of(broken.on_job or 0)
            ending = "did not all succeed" if broken.on_group else "failed" if state == "failed" else "was cancelled"
            moved = self._jobs.ids_where(waiting, batch_id)
            self._move(
                moved, "cancelled", because("stranded", what=self.name_of(broken), ending=ending), at, "stranded"
            )
            return moved
        if moved := self._jobs.ids_where("batch_id = ? AND +mark = 'stranded'", batch_id):
            self._move(moved, "queued", because("unstranded"), at, None)
        pending = any(need.status == "pending" for need in needs)
        self._jobs.set_gate(self._jobs.ids_where(waiting, batch_id), pending, at)
        return moved
