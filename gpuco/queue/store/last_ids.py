"""Keeps the highest ids in a file beside the database, so that one from a backup is noticed, and repeats none."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from gpuco.common.paths import Home
from gpuco.queue.store import Store
from gpuco.queue.store.salvage import skip_ids

TABLES = ("jobs", "groups", "decisions")  # a decision is stored for each start and each cancel
DIGITS = 15


class LastIds:
    def __init__(self, home: Home, store: Store) -> None:
        self._path, self._store = Path(home.state_dir, "last-ids"), store
        self._noted = [0] * len(TABLES)
        with contextlib.suppress(OSError, ValueError):
            jobs, groups, decisions = (int(word[:DIGITS]) for word in self._path.read_bytes().split())
            self._noted = [jobs, groups, decisions]

    @property
    def of_jobs(self) -> int:
        return self._noted[0]

    def is_ahead(self) -> bool:
        """Whether the database lacks something that was once committed."""
        return any(noted > stored for noted, stored in zip(self._noted, self._stored(), strict=True))

    def skip(self) -> None:
        """Make the database's new ids come after the file's. Call it in a transaction."""
        for table, noted, stored in zip(TABLES, self._noted, self._stored(), strict=True):
            if noted > stored:
                skip_ids(self._store, table, f"SELECT {noted} AS id")

    def note(self) -> None:
        """Call it after a commit, and not before: a file that is ahead of the database means a restore."""
        if (highest := list(map(max, self._noted, self._stored()))) != self._noted:
            # It is written in place and keeps its length, so that neither a crash nor a full disk empties it.
            with contextlib.suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write(" ".join(f"{each:0{DIGITS}}" for each in highest))
            self._noted = highest

    def _stored(self) -> list[int]:
        sequences = dict(self._store.database.execute("SELECT name, seq FROM sqlite_sequence"))
        return [sequences.get(table, 0) for table in TABLES]
