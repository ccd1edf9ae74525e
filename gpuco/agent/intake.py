"""Keeps the core's backlog in step with the store. The core sees only jobs that may start, and of each strand
only the oldest, so neither memory nor start-up grows with the queue."""

from __future__ import annotations

from gpuco.agent.store import Store
from gpuco.schedule import events
from gpuco.schedule.forecast.plan import PLANNED_JOBS
from gpuco.schedule.state.node import Node

WINDOW = PLANNED_JOBS

# A trigger, so that no writer can forget to tell. One on inserts would double the time of a sweep.
_WATCH = """
CREATE TEMP TRIGGER job_edited AFTER UPDATE OF state, gate, job ON jobs
    BEGIN SELECT job_changed(new.id, old.strand, new.strand); END;
"""


class Intake:
    def __init__(self, store: Store, node: Node) -> None:
        self._jobs, self._node = store.jobs, node
        self._strands: set[int] = set()
        self._changed_ids: set[int] = set()
        store.jobs.on_added = lambda strands: self._strands.update(strands)
        store.database.create_function("job_changed", 3, self._note)
        store.database.executescript(_WATCH)

    def begin(self) -> None:
        self._strands.update(self._jobs.ready_strands())

    def news(self) -> list[events.Event]:
        """To go before any other event."""
        if not self._strands:
            return []
        waiting = self._node.backlog.jobs
        outdated, strands = self._changed_ids, self._strands
        self._changed_ids, self._strands = set(), set()
        ready = (job_id for strand in strands for job_id in self._jobs.ready_ids(strand, WINDOW))
        missing = [job_id for job_id in ready if job_id in outdated or job_id not in waiting]
        return [events.Withdrawn(tuple(outdated)), events.Submitted(tuple(self._jobs.for_the_core(missing)))]

    def _note(self, job_id: int, strand_before: int, strand: int) -> None:
        self._strands.update((strand_before, strand))
        if job_id in self._node.backlog.jobs:
            self._changed_ids.add(job_id)
