"""Stores the past runs of each kind of job."""

from __future__ import annotations

from collections.abc import Iterable

from gpuco.learn.kinds import RUNS_KEPT
from gpuco.model.job import Kind
from gpuco.model.profile import Run
from gpuco.queue.store.documents import Table, dump, load


class Learned(Table):
    def add_run(self, kind: Kind, run: Run) -> None:
        key = dump(kind)
        self._sql("INSERT INTO runs (kind, run) VALUES (?, ?)", (key, dump(run)))
        surplus = "SELECT id FROM runs WHERE kind = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
        self._sql(f"DELETE FROM runs WHERE id IN ({surplus})", (key, RUNS_KEPT))

    def replace_runs(self, kind: Kind, runs: Iterable[Run]) -> None:
        self._sql("DELETE FROM runs WHERE kind = ?", (dump(kind),))
        for run in runs:
            self.add_run(kind, run)

    def runs(self) -> dict[Kind, list[Run]]:
        by_kind: dict[str, list[Run]] = {}
        for kind, run in self._sql("SELECT kind, run FROM runs ORDER BY id"):
            by_kind.setdefault(kind, []).append(load(Run, run))
        return {load(Kind, kind): runs for kind, runs in by_kind.items()}
