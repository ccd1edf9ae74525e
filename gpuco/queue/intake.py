"""Keeps the core's backlog in step with the store.

The core sees only jobs that may start. Of each sweep key it sees the oldest, and from further back one of each sort
that the scheduler could tell from those. So no job is hidden, and yet memory does not grow with a long sweep.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuco.learn.kinds import KindHistory
from gpuco.model.job import Job, Kind
from gpuco.queue.store import Store
from gpuco.schedule import events
from gpuco.schedule.forecast.plan import PLANNED_JOBS
from gpuco.schedule.state.node import Node

WINDOW = PLANNED_JOBS
SEARCHED_AT_ONCE = 2000  # jobs; the search goes on at the next decision
SEARCH_AGAIN_AFTER_S = 10.0

# A trigger, so that no writer can forget to tell. One on inserts would double the time of a sweep.
_WATCH = """
CREATE TEMP TRIGGER job_edited AFTER UPDATE OF state, gate, job ON jobs
    BEGIN SELECT job_changed(new.id, old.strand, new.strand, new.state = 'queued'); END;
"""


@dataclass
class _Search:
    """The progress through a sweep that is longer than the window."""

    kind: Kind
    history: KindHistory  # which tells its jobs apart
    began_at: float
    window_end_id: int = 0
    after_id: int = 0
    is_done: bool = False
    left_out: dict[object, Job] = field(default_factory=dict)  # the first of each sort that has a twin in the backlog
    has_changed: bool = False


class Intake:
    def __init__(self, store: Store, node: Node) -> None:
        self._jobs, self._node = store.jobs, node
        self._sweep_keys: set[int] = set()
        self._changed_ids: set[int] = set()
        self._searches: dict[int, _Search] = {}  # by sweep key
        store.jobs.on_added = lambda sweep_keys: self._sweep_keys.update(sweep_keys)
        store.database.create_function("job_changed", 4, self._note)
        store.database.executescript(_WATCH)

    def begin(self) -> None:
        self._sweep_keys.update(self._jobs.ready_sweep_keys())

    def pending_events(self, others_might_fit: bool = True) -> list[events.Event]:
        """Return the events that bring the backlog up to date. They go before any other.

        `others_might_fit`: a job was rejected for its own needs, so one that is now known to need less could start.
        """
        waiting = self._node.backlog.jobs
        outdated, sweep_keys = self._changed_ids, self._sweep_keys
        self._changed_ids, self._sweep_keys = set(), set()
        windows = {sweep_key: self._jobs.ready_ids(sweep_key, WINDOW) for sweep_key in sweep_keys}
        missing = [i for window in windows.values() for i in window if i in outdated or i not in waiting]
        jobs = {job.id: job for job in (self._jobs.for_the_core(missing) if missing else ())}
        for sweep_key, window in windows.items():
            self._follow(sweep_key, window, jobs)
        if not outdated:  # or a job that is about to be withdrawn would stand for others
            jobs |= {job.id: job for job in self._search(others_might_fit) if job.id not in waiting}
        return [events.Withdrawn(tuple(outdated)), events.Submitted(tuple(jobs.values()))] if outdated or jobs else []

    def _follow(self, sweep_key: int, window: list[int], new_jobs: dict[int, Job]) -> None:
        if len(window) < WINDOW:
            self._searches.pop(sweep_key, None)
            return
        if sweep_key not in self._searches:
            kind = (new_jobs.get(window[0]) or self._node.backlog.jobs[window[0]]).kind
            self._searches[sweep_key] = _Search(kind, self._node.knowledge.history_of(kind), self._node.now)
        search = self._searches[sweep_key]
        search.window_end_id, search.is_done, search.has_changed = window[-1], False, True

    def _search(self, others_might_fit: bool) -> Iterator[Job]:
        """Yield the jobs beyond the windows that have no equivalent in the backlog."""
        node, budget = self._node, SEARCHED_AT_ONCE
        for sweep_key, search in self._searches.items():
            history = node.knowledge.history_of(search.kind)
            is_outdated = history is not search.history and node.now - search.began_at >= SEARCH_AGAIN_AFTER_S
            if search.is_done and is_outdated and others_might_fit:
                search.history, search.began_at, search.after_id, search.is_done = history, node.now, 0, False
            if search.has_changed:
                search.has_changed = False
                for sort in [sort for sort, job in search.left_out.items() if not node.backlog.has_equivalent(job)]:
                    search.after_id = min(search.after_id, search.left_out.pop(sort).id - 1)
            if search.is_done or not budget:
                continue
            rows = self._jobs.ready_arguments(sweep_key, max(search.after_id, search.window_end_id), budget)
            search.is_done, budget = len(rows) < budget, budget - len(rows)
            if rows:
                search.after_id = rows[-1][0]
                firsts = {(history.signature(arguments), files): i for i, arguments, files in reversed(rows)}
                for job in self._jobs.for_the_core(list(firsts.values())):
                    if node.backlog.has_equivalent(job):
                        search.left_out.setdefault((history.signature(job.arguments), job.fingerprint), job)
                    else:
                        yield job

    def _note(self, job_id: int, key_before: int, sweep_key: int, is_queued: bool) -> None:
        self._sweep_keys.update((key_before, sweep_key))
        node = self._node
        if job_id in node.backlog.jobs:
            self._changed_ids.add(job_id)
        # One that stood for others has left its place, or one has joined where the search had already passed.
        stood_for_others = job_id in node.backlog.jobs or job_id in node.running
        for each, is_affected in ((key_before, stood_for_others), (sweep_key, is_queued)):
            if is_affected and (search := self._searches.get(each)) and job_id > search.window_end_id:
                search.after_id = min(search.after_id, job_id - 1)
