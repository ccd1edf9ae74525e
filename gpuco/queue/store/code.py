"""For each submission: the packs of its snapshots or, if it runs live in a repository, its uncommitted changes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from gpuco.model.job import KeptCode
from gpuco.queue.store.documents import LISTED, Table, listed


class CodeRecords(Table):
    def add_live(self, batch_id: int) -> None:
        self._sql("INSERT INTO code (batch_id) VALUES (?)", (batch_id,))

    def unrecorded(self, most: int) -> list[int]:
        return self._column("SELECT batch_id FROM code WHERE changes IS NULL LIMIT ?", most)

    def set_changes(self, batch_ids: Iterable[int], changes: object) -> None:
        self._sql(f"UPDATE code SET changes = ? WHERE batch_id IN {LISTED}", (json.dumps(changes), listed(batch_ids)))

    def changes(self, batch_id: int) -> Any:
        return json.loads(self._value("SELECT changes FROM code WHERE batch_id = ?", batch_id) or "null")

    def add_kept(self, batch_id: int, code: KeptCode) -> None:
        rows = ((batch_id, pack, code.taken_at) for pack in code.needs or code.packs)
        self._sql_many("INSERT OR IGNORE INTO packs VALUES (?, ?, ?)", rows)

    def packs(self) -> set[str]:
        return set(self._column("SELECT DISTINCT pack FROM packs"))

    def oldest_taken_at(self) -> float | None:
        at: float | None = self._value("SELECT min(taken_at) FROM packs")
        return at

    def drop_unused(self, batch_ids: Sequence[int]) -> set[str]:
        """Drop the records of those batches that have no job left, and return the packs that they had."""
        unused = f"WHERE batch_id IN {LISTED} AND NOT EXISTS (SELECT 1 FROM jobs WHERE batch_id = own.batch_id)"
        packs = set(self._column(f"SELECT pack FROM packs AS own {unused}", listed(batch_ids)))
        for table in ("code", "packs"):
            self._sql(f"DELETE FROM {table} AS own {unused}", (listed(batch_ids),))
        return packs
