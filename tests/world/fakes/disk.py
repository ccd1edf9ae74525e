"""A machine's disk under the real SQLite. It can be full, and a commit can be where a process dies."""

import sqlite3

BYTES = 1 << 40


class Disk:
    def __init__(self, troubles):
        self.is_full, self.has_room_in_journals, self._troubles = False, True, troubles

    def fill(self, has_room_in_journals=True):
        """A small file can still grow into the rest of its last block, unless you say otherwise."""
        self._troubles.begin("the disk is full", "disk")
        self.is_full, self.has_room_in_journals = True, has_room_in_journals

    def make_room(self):
        self._troubles.end("the disk is full")
        self.is_full, self.has_room_in_journals = False, True

    def free_and_total_bytes(self):
        return 0 if self.is_full else BYTES // 2, BYTES


class Database(sqlite3.Connection):
    """A connection that ends with its process."""

    def attach(self, loop):
        self.service, self._loop = loop.service, loop
        super().execute("PRAGMA synchronous = OFF")  # no power is cut here
        loop.at_exit(self.close)
        return self

    def execute(self, sql, parameters=()):
        self._loop.check_alive()
        return super().execute("" if sql.startswith("PRAGMA synchronous") else sql, parameters)

    def __exit__(self, error_type, *rest):
        self._loop.check_alive()
        if error_type or not self.in_transaction:
            return super().__exit__(error_type, *rest)
        self.commit()
        return False

    def commit(self):
        if not self.in_transaction:  # Python 3.10 calls this before every script
            return
        if self.service.disk.is_full:
            self.rollback()
            raise sqlite3.OperationalError("database or disk is full")
        self.service.reach_commit("before")
        super().commit()
        self.service.reach_commit("after")
