"""Puts the core's actions on disk before they take effect, and keeps them while the disk is full."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Callable, Sequence

from gpuco.agent.execution.recorder import Effect, Recorder
from gpuco.common.units import memory_text
from gpuco.queue.store import Store
from gpuco.schedule import actions

MIN_FREE_BYTES, MIN_FREE_SHARE = 64 << 20, 0.02  # whichever is less; below it, new jobs could not even log
MAX_NOTES_KEPT = 1000

_STORED = (
    actions.Start,
    actions.Direct,
    actions.Finish,
    actions.RecordRun,
    actions.Charge,
    actions.Note,
    actions.Withdraw,
)
log = logging.getLogger(__name__)


class Committer:
    def __init__(
        self,
        store: Store,
        recorder: Recorder,
        state_dir: str,
        disk_bytes: Callable[[], tuple[int, int]],
        on_flushed: Callable[[], None],
    ) -> None:
        self.problem: str | None = None  # why no job may start
        self.pending: list[actions.Action] = []
        self._is_flushed = True
        self._store, self._recorder, self._state_dir = store, recorder, state_dir
        self._disk_bytes, self._on_flushed = disk_bytes, on_flushed

    def commit(self, decided: Sequence[actions.Action], start_follows: bool = False) -> list[Effect] | None:
        """Write the actions and return their effects, or None on failure. All but the starts are then kept for a retry.

        If a start is likely to follow, its flush to the disk serves for both; failing that, `check_disk_space`'s does.
        """
        self.pending += (action for action in decided if isinstance(action, _STORED))
        if not self.pending:
            return []
        try:
            with self._store.unflushed_transaction() if start_follows else self._store.transaction:
                effects = [effect for action in self.pending for effect in self._recorder.record(action)]
                self._recorder.record_attempts()
                if any(isinstance(action, actions.Charge) for action in self.pending):
                    self._recorder.record_open_spans()
        except sqlite3.OperationalError as error:
            self._set_problem(str(error))
            starting = {action.job.id for action in self.pending if isinstance(action, actions.Start)}
            self.pending = [
                action
                for position, action in enumerate(self.pending)
                if not isinstance(action, actions.Start)
                if not isinstance(action, actions.Note) or (position < MAX_NOTES_KEPT and action.job_id not in starting)
            ]
            return None
        self.pending, self._is_flushed = [], not start_follows
        if self._is_flushed:
            self._on_flushed()
        return effects

    def check_disk_space(self, now: float) -> None:
        try:
            free_bytes, total_bytes = self._disk_bytes()
            if not (has_room := free_bytes >= min(MIN_FREE_BYTES, MIN_FREE_SHARE * total_bytes)):
                self._set_problem(f"{memory_text(free_bytes / 2**20)} free")
            if not self._is_flushed or (has_room and self.problem and not self.pending):
                with self._store.transaction:
                    self._store.set_value("room at", now)
                self._is_flushed = True
                self._on_flushed()
                self._set_problem(None if has_room and not self.pending else self.problem)
        except (OSError, sqlite3.OperationalError) as error:
            self._set_problem(str(error))

    def _set_problem(self, problem: str | None) -> None:
        if problem and not self.problem:
            log.warning("No job starts until there is room in %s: %s. Running jobs go on.", self._state_dir, problem)
        elif self.problem and not problem:
            log.info("There is room in %s again", self._state_dir)
        self.problem = problem
