"""What must outlast a crash until it has been delivered: notifications, and the replies to submissions."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpuco.queue.store.documents import LISTED, Table, dump, listed

RECEIPTS_KEPT = 2000  # for each user


class Notice(NamedTuple):
    id: int
    job_id: int
    user: str
    line: str
    variables: dict[str, str]


class Notices(Table):
    may_have_any = True  # it spares a query after every decision

    def __init__(self, database: sqlite3.Connection) -> None:
        super().__init__(database)
        self.under_way: set[int] = set()  # those that no longer need their job

    def ids(self) -> list[int]:
        return self._column("SELECT id FROM notices")

    def add(self, job_id: int, line: str, variables: dict[str, str]) -> None:
        """Store a URL, or a line of shell that is to run in that job's directory and environment."""
        self.may_have_any = True
        self._sql("INSERT INTO notices (job_id, notice) VALUES (?, ?)", (job_id, dump((line, variables))))

    def oldest(self, but_ids: Iterable[int], but_users: Iterable[str]) -> Notice | None:
        self.may_have_any = bool(self._value("SELECT 1 FROM notices LIMIT 1"))
        row = self._sql(
            "SELECT notices.id, job_id, coalesce(user, '') AS owner, notice "
            "FROM notices LEFT JOIN jobs ON jobs.id = job_id "
            f"WHERE notices.id NOT IN {LISTED} AND owner NOT IN {LISTED} ORDER BY notices.id LIMIT 1",
            (listed(but_ids), listed(but_users)),
        ).fetchone()
        return Notice(*row[:3], *json.loads(row[3])) if row else None

    def remove(self, notice_id: int) -> None:
        self._sql("DELETE FROM notices WHERE id = ?", (notice_id,))

    def of_lab(self) -> list[str]:
        """Return the tokens of the latest that a lab's head has had this node send. Their journals are kept."""
        return list(json.loads(self._value("SELECT value FROM meta WHERE key = 'lab notices'") or "[]"))

    def set_of_lab(self, tokens: Sequence[str]) -> None:
        self._sql("REPLACE INTO meta VALUES ('lab notices', ?)", (dump(tokens),))


class Receipts(Table):
    """A submission that is sent again, because the reply was lost, gets the first reply."""

    def add(self, user: str, token: str, job_ids: Sequence[int], reply: Mapping[str, object]) -> None:
        stored = {**reply, "ids": (job_ids[0], job_ids[-1] + 1)}  # they are consecutive
        number = (self._value("SELECT max(number) FROM receipts WHERE user = ?", user) or 0) + 1
        self._sql("INSERT INTO receipts VALUES (?, ?, ?, ?)", (user, number, dump(token), dump(stored)))
        self._sql("DELETE FROM receipts WHERE user = ? AND number <= ?", (user, number - RECEIPTS_KEPT))

    def reply_to(self, user: str, token: str | None, label: Callable[[int], int | str]) -> Any:
        """Return the reply that the token got, with the ids as `label` gives them, or None if it is new."""
        reply = token and self._value("SELECT reply FROM receipts WHERE token = ? AND +user = ?", dump(token), user)
        return (stored := json.loads(reply)) | {"ids": list(map(label, range(*stored["ids"])))} if reply else None
