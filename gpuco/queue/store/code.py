"""For each submission from a git repository: its snapshot, or its uncommitted changes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from gpuco.queue.store.documents import LISTED, Table, listed


class CodeRecords(Table):
    def add(self, batch_id: int, snapshot: str | None) -> None:
        self._sql("INSERT INTO code VALUES (?, ?, ?)", (batch_id, snapshot, snapshot and "null"))

    def unrecorded(self, most: int) -> list[int]:
        return self._column("SELECT batch_id FROM code WHERE changes IS NULL LIMIT ?", most)

    def set_changes(self, batch_ids: Iterable[int], changes: object) -> None:
        self._sql(f"UPDATE code SET changes = ? WHERE batch_id IN {LISTED}", (json.dumps(changes), listed(batch_ids)))

    def changes(self, batch_id: int) -> Any:
        return json.loads(self._value("SELECT changes FROM code WHERE batch_id = ?", batch_id) or "null")

    def snapshots(self) -> set[str]:
        return set(self._column("SELECT snapshot FROM code WHERE snapshot IS NOT NULL"))

    def drop_unused(self, batch_ids: Sequence[int]) -> set[str]:
        """Drop the records of those batches that have no job left, and return the snapshots that none needs now."""
        unused = (
            f"FROM code WHERE batch_id IN {LISTED} AND NOT EXISTS (SELECT 1 FROM jobs WHERE batch_id = code.batch_id)"
        )
        snapshots = set(filter(None, self._column(f"SELECT snapshot {unused}", listed(batch_ids))))
        self._sql(f"DELETE {unused}", (listed(batch_ids),))
        return snapshots and snapshots - self.snapshots()
