"""Erases from the database's files what has been deleted from its tables, such as a job's command and environment.

`secure_delete` is not enough: the log keeps old pages, and SQLite leaves a copy of some rows that it has moved.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3

LARGEST_WHILE_SERVING_BYTES = 128 << 20  # the agent stands still during a rewrite, so a larger one waits for a start
_DUE = "erasure due"  # in `meta`, with the step that is next


def call_for_erasure(database: sqlite3.Connection) -> None:
    """Call it in a transaction. The call outlasts a crash, and stands until `erase` has succeeded."""
    _set_step(database, "rewrite")


def erase(database: sqlite3.Connection, path: str, is_serving: bool = True) -> bool:
    """Erase, if that has been called for. Return False if a reader is in the way, so that another try may help soon."""
    with contextlib.suppress(sqlite3.OperationalError, OSError):  # on a full disk it stays due
        has_time = not is_serving or os.path.getsize(path) <= LARGEST_WHILE_SERVING_BYTES
        if _step(database) == "rewrite" and has_time and _has_room(path):
            database.execute("VACUUM")
            with database:
                _set_step(database, "empty the log")
        if (step := _step(database)) and not _empty_log(database):
            return False
        if step == "empty the log":
            with database:
                database.execute("DELETE FROM meta WHERE key = ?", (_DUE,))
    return True


def _step(database: sqlite3.Connection) -> str | None:
    rows = database.execute("SELECT json_extract(value, '$') FROM meta WHERE key = ?", (_DUE,)).fetchall()
    return rows[0][0] if rows else None


def _set_step(database: sqlite3.Connection, step: str) -> None:
    database.execute("REPLACE INTO meta VALUES (?, json_quote(?))", (_DUE, step))


def _has_room(path: str) -> bool:
    """A rewrite needs two copies for a moment, and must not fill the disk under the running jobs."""
    return shutil.disk_usage(path).free > 3 * os.path.getsize(path)


def _empty_log(database: sqlite3.Connection) -> bool:
    ((timeout_ms,),) = database.execute("PRAGMA busy_timeout").fetchall()
    database.execute("PRAGMA busy_timeout = 0")  # the agent has other things to do than wait for a reader
    try:
        return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
    finally:
        database.execute(f"PRAGMA busy_timeout = {timeout_ms:d}")
