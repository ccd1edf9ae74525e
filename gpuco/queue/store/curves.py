"""The history of each metric of each attempt, as the text that its supervisor sent."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping

from gpuco.queue.store.documents import LISTED, Table, dump, listed


class Curves(Table):
    def save(self, job_id: int, number: int, texts: Mapping[str, str]) -> None:
        self._sql("DELETE FROM curves WHERE job_id = ? AND number = ?", (job_id, number))
        rows = ((job_id, number, dump(name), text) for name, text in texts.items())
        self._sql_many("INSERT INTO curves VALUES (?, ?, ?, ?)", rows)

    def of(self, job_ids: Iterable[int], names: Iterable[str] = ()) -> Iterator[tuple[int, int, str, str]]:
        """Yield the job, the attempt, the name and the text of these curves, or without names of all."""
        query = f"SELECT job_id, number, name, points FROM curves WHERE job_id IN {LISTED}"
        wanted = list(map(dump, names))
        query, values = (f"{query} AND name IN {LISTED}", [listed(wanted)]) if wanted else (query, [])
        for job_id, number, name, text in self._sql(f"{query} ORDER BY rowid", (listed(job_ids), *values)):
            yield job_id, number, json.loads(name), text
