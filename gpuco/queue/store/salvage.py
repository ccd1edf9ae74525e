"""Recovers a damaged database: it is renamed, and what can still be read goes into a new one."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.model.job import Kind
from gpuco.model.profile import Run
from gpuco.protocol.reasons import because
from gpuco.queue.store import Store
from gpuco.queue.store.documents import load
from gpuco.queue.store.job_rows import load_reason
from gpuco.queue.store.records import HELD_BY_GPUCO
from gpuco.queue.store.schema import MIGRATIONS, damage_marker, migrate, open_to_read, refuse_newer

MAY_MISS_ENDS = "may miss ends"  # of jobs that it has as running
AT_ONCE = 500
MAX_MISSES = 20_000  # rows in a row that cannot be read, before the rest of a table is given up
_UNREADABLE = (sqlite3.Error, ValueError, TypeError)


@dataclass(frozen=True)
class Salvage:
    kept_as: str
    jobs: int
    held: int


def salvage(home: Home) -> Salvage:
    """Replace the database by what can be read of it. The caller must hold the agent's lock."""
    kept_as, draft = f"{home.database}.damaged-{time.strftime('%Y%m%d-%H%M%S')}", f"{home.database}.new"
    if not os.path.exists(home.database) or os.path.exists(kept_as):
        raise GpucoError(f"There is no database to recover in {home.state_dir}.")
    for ending in ("", "-wal", "-shm"):
        Path(draft + ending).unlink(missing_ok=True)
    os.close(os.open(draft, os.O_CREAT | os.O_RDWR, 0o600))
    with contextlib.closing(sqlite3.connect(draft)) as new, new:
        with contextlib.closing(open_to_read(home.database)) as old:
            version = len(MIGRATIONS)
            with contextlib.suppress(sqlite3.Error):
                version = refuse_newer(old, home.database) or version
            new.executescript(f"{''.join(MIGRATIONS[:version])} PRAGMA user_version = {version};")
            _copy(old, new)
        migrate(new, version)
        jobs, held = _repair(Store(new), home)
    for ending in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            os.rename(home.database + ending, kept_as + ending)
    os.rename(draft, home.database)
    Path(damage_marker(home.database)).unlink(missing_ok=True)
    return Salvage(kept_as, jobs, held)


def _copy(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    tables = [name for (name,) in new.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    for table in (table for table in tables if table not in ("telemetry", "sqlite_sequence", "meta")):
        with contextlib.suppress(*_UNREADABLE):
            names = [column[1] for column in old.execute(f"PRAGMA table_info({table})")]
            insert = f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
            new.executemany(insert, _readable_rows(old, table) if names else ())
    with contextlib.suppress(*_UNREADABLE):
        new.executemany("INSERT INTO meta VALUES (?, ?)", old.execute("SELECT * FROM meta WHERE json_valid(value)"))


def _readable_rows(old: sqlite3.Connection, table: str) -> Iterator[Any]:
    """Yield the table's rows, stepping over pages that cannot be read."""
    after, misses = 0, 0
    while misses < MAX_MISSES:
        try:
            query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
            if not (rows := old.execute(query, (after, 1 if misses else AT_ONCE)).fetchall()):
                return
        except _UNREADABLE:
            after, misses = after + bool(misses), misses + 1
        else:
            after, misses = max(after + 1, rows[-1][0]), 0
            yield from (row[1:] for row in rows)


def _repair(store: Store, home: Home) -> tuple[int, int]:
    """Drop broken records, and hold the waiting jobs, which may have run already. Return the jobs kept and held."""
    jobs, sql = store.jobs, store.database.execute
    for job_id in jobs.ids_where("1"):
        try:
            record = jobs.get(job_id)
            is_whole = (
                bool(record and (record.attempts or record.state != "running")) and jobs.environment(job_id) is not None
            )
        except _UNREADABLE:
            is_whole = False
        if not is_whole:
            jobs.delete([job_id])
    for run_id, kind, run in sql("SELECT id, kind, run FROM runs").fetchall():
        try:
            load(Kind, kind), load(Run, run)
        except _UNREADABLE:
            sql("DELETE FROM runs WHERE id = ?", (run_id,))
    held = hold_what_may_have_run(store, 0.0)
    sql("DELETE FROM removed_jobs WHERE id IN (SELECT id FROM jobs)")
    logged = (name.partition(".")[0] for name in os.listdir(home.logs))
    highest_logged = max((int(number) for number in logged if number.isdecimal()), default=0)
    skip_ids(store, "jobs", f"SELECT id FROM outcomes UNION SELECT on_job FROM needs UNION SELECT {highest_logged}")
    skip_ids(
        store, "groups", "SELECT id FROM groups UNION SELECT group_id FROM outcomes UNION SELECT on_group FROM needs"
    )
    return jobs.count_where("1"), held


def hold_what_may_have_run(store: Store, now: float) -> int:
    """Hold the waiting jobs, and return how many there are. The next agent looks at the running ones."""
    jobs, reason = store.jobs, because("recovered")
    jobs.unmark(jobs.ids_where(HELD_BY_GPUCO), reason)  # or a retry or a higher budget would release them
    by_hold = defaultdict[str | None, list[int]](list)
    unwarned = jobs.ids_where("state = 'held' AND coalesce(reason_code, '') NOT IN ('recovered', 'recovered_hold')")
    for job_id, text in jobs.column_of("reason", unwarned).items():
        by_hold[text].append(job_id)
    for text, job_ids in by_hold.items():
        jobs.set_reason(job_ids, because("recovered_hold", hold=(load_reason(None, text) or because("held")).text))
    jobs.move(jobs.ids_where("state = 'queued'"), "held", reason, now)
    store.set_value(MAY_MISS_ENDS, True)
    return jobs.count_where("state = 'held'")


def skip_ids(store: Store, table: str, used_ids: str) -> None:
    """Make the table's new ids come after all that the query finds, so that no id is used twice."""
    sql = store.database.execute
    (highest,) = sql(
        f"SELECT max(id) FROM ({used_ids} UNION SELECT seq FROM sqlite_sequence WHERE name = ?)", (table,)
    ).fetchone()
    sql("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
    sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, highest or 0))
