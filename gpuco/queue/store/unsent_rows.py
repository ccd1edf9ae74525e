"""The rows of a node's ledger that its lab's head has not yet confirmed. The head takes each id once."""

from __future__ import annotations

import json
from typing import Any

from gpuco.queue.store.documents import Table, dump, listed
from gpuco.queue.store.ledger import SENT_TO, SUMMED_UNTIL

_LEFT = "ledger last sent to"  # a head, and until when it has had or will get every row
IDS_PER_S = 100_000


class UnsentRows(Table):
    def head(self) -> str | None:
        """Return the queue id of the head for which new rows are kept."""
        head: str | None = self._meta(SENT_TO)
        return head

    def begin(self, head: str, now: float) -> None:
        """Keep all further rows for this head, and the earlier ones that it has not had."""
        left_head, left_at = self._meta(_LEFT) or (None, 0.0)
        if left_head != head or self.head():
            left_at = 0.0
            self._sql("DELETE FROM unsent_rows")
        self.skip_ids(now)
        # The sums of the day on which it left hold rows that the head has.
        query = "SELECT * FROM ledger WHERE ended_at > ?1 AND (ended_at > ?2 OR ended_at - run_s >= ?1)"
        rows = self._sql(query, (left_at, self._meta(SUMMED_UNTIL) or 0.0))
        self._sql_many("INSERT INTO unsent_rows (entry) VALUES (?)", ((listed(row),) for row in rows))
        self._sql("REPLACE INTO meta VALUES (?, ?)", (SENT_TO, dump(head)))

    def end(self, now: float) -> None:
        """Keep no further rows. Those that are there are sent if the node joins the same lab again."""
        self._sql("REPLACE INTO meta VALUES (?, ?)", (_LEFT, dump([self.head(), now])))
        self._sql("DELETE FROM meta WHERE key = ?", (SENT_TO,))

    def skip_ids(self, now: float) -> None:
        """Move the ids on with the clock, so that a database from a backup gives out none that the head has seen."""
        highest = self._value("SELECT seq FROM sqlite_sequence WHERE name = 'unsent_rows'") or 0
        self._sql("DELETE FROM sqlite_sequence WHERE name = 'unsent_rows'")
        self._sql("INSERT INTO sqlite_sequence VALUES ('unsent_rows', ?)", (max(highest, int(now * IDS_PER_S)),))

    def after(self, row_id: int, most: int) -> list[tuple[int, list[Any]]]:
        rows = self._sql("SELECT id, entry FROM unsent_rows WHERE id > ? ORDER BY id LIMIT ?", (row_id, most))
        return [(each_id, json.loads(entry)) for each_id, entry in rows]

    def forget_through(self, row_id: int) -> None:
        self._sql("DELETE FROM unsent_rows WHERE id <= ?", (row_id,))

    def _meta(self, key: str) -> Any:
        return json.loads(self._value("SELECT value FROM meta WHERE key = ?", key) or "null")
