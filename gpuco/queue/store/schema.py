"""Opens the database and brings it to the current version. A released step is never edited: add one."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from pathlib import Path
from urllib.parse import quote

from gpuco.common.errors import GpucoError
from gpuco.queue.store.erasure import erase
from gpuco.queue.store.upgrade import upgrade_documents

MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE environments (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, variables TEXT NOT NULL);
    CREATE INDEX environments_by_checksum ON environments (checksum);
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        user TEXT NOT NULL,
        state TEXT NOT NULL,
        job TEXT NOT NULL,
        command TEXT NOT NULL,
        environment_id INTEGER NOT NULL REFERENCES environments,
        stop_grace_s REAL,
        ended_at REAL,
        reason TEXT,
        usage TEXT
    );
    CREATE INDEX jobs_by_state ON jobs (state, user);
    CREATE INDEX jobs_by_end ON jobs (ended_at);
    CREATE INDEX jobs_by_user ON jobs (user);
    CREATE TABLE attempts (
        job_id INTEGER NOT NULL REFERENCES jobs,
        number INTEGER NOT NULL,
        attempt TEXT NOT NULL,
        PRIMARY KEY (job_id, number)
    );
    CREATE TABLE decisions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        job_id INTEGER,
        decision TEXT NOT NULL
    );
    CREATE INDEX decisions_by_job ON decisions (job_id);
    CREATE TABLE runs (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, run TEXT NOT NULL);
    CREATE INDEX runs_by_kind ON runs (kind);
    CREATE TABLE cards (id INTEGER PRIMARY KEY, uuid TEXT NOT NULL UNIQUE, habits TEXT NOT NULL);
    CREATE TABLE telemetry (
        tier INTEGER NOT NULL,
        at REAL NOT NULL,
        card INTEGER NOT NULL REFERENCES cards,
        span_s REAL NOT NULL,
        temperature_c REAL, power_w REAL, sm_clock_mhz REAL, utilization_pct REAL,
        memory_utilization_pct REAL, fan_pct REAL, power_limit_w REAL, throttle_c REAL,
        heat_share REAL, power_cap_share REAL,
        peak_temperature_c REAL, peak_power_w REAL, peak_sm_clock_mhz REAL, peak_utilization_pct REAL,
        PRIMARY KEY (tier, at, card)
    ) WITHOUT ROWID;
    """,
    """
    ALTER TABLE jobs ADD COLUMN group_id INTEGER;
    ALTER TABLE jobs ADD COLUMN batch_id INTEGER;
    ALTER TABLE jobs ADD COLUMN strand INTEGER;
    ALTER TABLE jobs ADD COLUMN identity INTEGER;
    ALTER TABLE jobs ADD COLUMN gate TEXT;
    ALTER TABLE jobs ADD COLUMN mark TEXT;
    ALTER TABLE jobs ADD COLUMN not_before REAL;
    ALTER TABLE jobs ADD COLUMN ready_at REAL;
    ALTER TABLE telemetry ADD COLUMN used_mib REAL;
    CREATE INDEX jobs_ready ON jobs (strand) WHERE state = 'queued' AND gate IS NULL;
    CREATE INDEX jobs_by_group ON jobs (group_id, state);
    CREATE INDEX jobs_by_batch ON jobs (batch_id);
    CREATE INDEX jobs_by_identity ON jobs (identity);
    CREATE INDEX jobs_by_environment ON jobs (environment_id);
    CREATE INDEX jobs_by_time_gate ON jobs (not_before) WHERE gate = 'time';
    CREATE INDEX jobs_by_mark ON jobs (mark, group_id) WHERE mark IS NOT NULL;
    CREATE TABLE groups (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        user TEXT NOT NULL,
        name TEXT,
        title TEXT NOT NULL,
        notify TEXT,
        notify_as INTEGER,
        quick_failures INTEGER,
        ended_at REAL,
        UNIQUE (user, name)
    );
    CREATE INDEX groups_by_end ON groups (ended_at);
    CREATE TABLE needs (
        id INTEGER PRIMARY KEY,
        batch_id INTEGER NOT NULL,
        on_job INTEGER,
        on_group INTEGER,
        any_end INTEGER NOT NULL,
        status TEXT NOT NULL
    );
    CREATE INDEX needs_by_batch ON needs (batch_id);
    CREATE INDEX needs_by_job ON needs (on_job);
    CREATE INDEX needs_by_group ON needs (on_group);
    CREATE TABLE notices (id INTEGER PRIMARY KEY AUTOINCREMENT, job_id INTEGER NOT NULL, notice TEXT NOT NULL);
    CREATE TABLE receipts (
        user TEXT NOT NULL, number INTEGER NOT NULL, token TEXT NOT NULL, reply TEXT NOT NULL,
        PRIMARY KEY (user, number)
    );
    CREATE INDEX receipts_by_token ON receipts (token);
    CREATE TABLE ledger (
        ended_at REAL NOT NULL, run_s REAL NOT NULL, user TEXT NOT NULL, kind TEXT NOT NULL, card TEXT,
        attempts REAL NOT NULL, failed REAL NOT NULL, gpu_s REAL NOT NULL, energy_wh REAL, wait_s REAL NOT NULL,
        throttled_s REAL
    );
    CREATE INDEX ledger_by_end ON ledger (ended_at);
    """,
    """
    ALTER TABLE jobs ADD COLUMN reason_code TEXT;
    ALTER TABLE jobs ADD COLUMN stands_for INTEGER;
    UPDATE jobs SET reason_code = (
        SELECT json_extract(decision, '$.code') FROM decisions
        WHERE job_id = jobs.id AND json_extract(decision, '$.text') = json_extract(reason, '$') ORDER BY id DESC
    ) WHERE reason IS NOT NULL;
    CREATE TABLE removed_jobs (
        id INTEGER PRIMARY KEY, user TEXT NOT NULL, state TEXT NOT NULL, group_id INTEGER, batch_id INTEGER,
        stands_for INTEGER, identity INTEGER, removed_at REAL NOT NULL, group_name TEXT, ended_at REAL,
        reason TEXT, reason_code TEXT, job TEXT NOT NULL, directory TEXT NOT NULL, attempt TEXT
    );
    CREATE INDEX removed_by_time ON removed_jobs (removed_at);
    CREATE INDEX removed_by_user ON removed_jobs (user);
    CREATE INDEX removed_by_state ON removed_jobs (state, user);
    CREATE INDEX removed_by_batch ON removed_jobs (batch_id);
    CREATE INDEX removed_by_identity ON removed_jobs (identity);
    CREATE INDEX removed_by_group ON removed_jobs (group_id, state) WHERE group_id IS NOT NULL;
    CREATE INDEX removed_by_group_name ON removed_jobs (user, group_name) WHERE group_name IS NOT NULL;
    CREATE TABLE code (batch_id INTEGER PRIMARY KEY, snapshot TEXT, changes TEXT);
    CREATE INDEX code_to_record ON code (batch_id) WHERE changes IS NULL;
    CREATE VIEW outcomes AS
        SELECT id, user, state, group_id, batch_id, stands_for, identity, CAST(NULL AS REAL) AS removed_at FROM jobs
        UNION ALL
        SELECT id, user, state, group_id, batch_id, stands_for, identity, removed_at FROM removed_jobs;
    """,
    """
    ALTER TABLE ledger ADD COLUMN energy_saved_wh REAL;
    ALTER TABLE ledger ADD COLUMN lost_to_limit_s REAL;
    ALTER TABLE ledger ADD COLUMN limited_s REAL;
    ALTER TABLE ledger ADD COLUMN limit_j REAL;
    """,
    """
    ALTER TABLE ledger ADD COLUMN project TEXT;
    ALTER TABLE ledger ADD COLUMN idle_s REAL;
    ALTER TABLE ledger ADD COLUMN outside_s REAL;
    ALTER TABLE ledger ADD COLUMN busy_s REAL;
    ALTER TABLE ledger ADD COLUMN longest_wait_s REAL;
    """,
    """
    ALTER TABLE jobs RENAME COLUMN stop_grace_s TO ending;
    ALTER TABLE jobs ADD COLUMN standing_order TEXT;
    UPDATE ledger SET busy_s = gpu_s WHERE busy_s IS NULL;
    """,
    "",  # see `scrub`
    """
    CREATE TABLE packs (batch_id INTEGER NOT NULL, pack TEXT NOT NULL, taken_at REAL NOT NULL, UNIQUE (batch_id, pack));
    INSERT INTO packs SELECT batch_id, snapshot, 0 FROM code WHERE snapshot IS NOT NULL;
    DELETE FROM code WHERE snapshot IS NOT NULL;
    """,
    """
    CREATE TABLE curves (
        job_id INTEGER NOT NULL, number INTEGER NOT NULL, name TEXT NOT NULL, points TEXT NOT NULL,
        UNIQUE (job_id, number, name)
    );
    ALTER TABLE groups ADD COLUMN warnings_sent INTEGER NOT NULL DEFAULT 0;
    DROP VIEW outcomes;
    CREATE VIEW outcomes AS
        SELECT id, user, state, reason_code, group_id, batch_id, stands_for, identity,
            CAST(NULL AS REAL) AS removed_at FROM jobs
        UNION ALL
        SELECT id, user, state, reason_code, group_id, batch_id, stands_for, identity, removed_at FROM removed_jobs;
    """,
    "ALTER TABLE needs ADD COLUMN until_ready INTEGER NOT NULL DEFAULT 0;",
    """
    ALTER TABLE groups ADD COLUMN max_gpu_hours REAL;
    ALTER TABLE groups ADD COLUMN submitted_gpu_hours REAL;
    ALTER TABLE groups ADD COLUMN used_gpu_s REAL NOT NULL DEFAULT 0;
    """,
    """
    ALTER TABLE needs RENAME TO old_needs;
    CREATE TABLE needs (
        id INTEGER PRIMARY KEY, batch_id INTEGER NOT NULL, for_job INTEGER, on_job INTEGER, on_group INTEGER,
        until TEXT NOT NULL, status TEXT NOT NULL
    );
    INSERT INTO needs SELECT id, batch_id, NULL, on_job, on_group,
        CASE WHEN until_ready THEN 'ready' WHEN any_end THEN 'end' ELSE 'success' END, status FROM old_needs;
    DROP TABLE old_needs;
    CREATE INDEX needs_by_batch ON needs (batch_id, for_job);
    CREATE INDEX needs_by_dependant ON needs (for_job) WHERE for_job IS NOT NULL;
    CREATE INDEX needs_by_job ON needs (on_job);
    CREATE INDEX needs_by_group ON needs (on_group);
    """,
    "CREATE TABLE unsent_rows (id INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL);",
)


CHECKED_UP_TO_BYTES = 16 << 20  # a larger one would slow the start, and is checked once damage has been met


def open_database(path: str) -> sqlite3.Connection:
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # it holds environments; the WAL copies this mode
    try:
        with contextlib.closing(open_to_read(path)) as untouched:
            version = refuse_newer(untouched, path)
            if os.path.getsize(path) <= CHECKED_UP_TO_BYTES or os.path.exists(damage_marker(path)):
                if (verdict := untouched.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(verdict.splitlines()[-1])
                Path(damage_marker(path)).unlink(missing_ok=True)
        database = sqlite3.connect(path)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute(f"PRAGMA journal_size_limit = {16 << 20}")
        database.execute("PRAGMA secure_delete = ON")
        migrate(database, version)
        erase(database, path, is_serving=False)
    except sqlite3.Error as error:
        if is_damage(error):
            raise damaged(path, error) from None
        raise GpucoError(f"Cannot open {path}: {error}. It is left as it is. Make room if the disk is full.") from None
    return database


def migrate(database: sqlite3.Connection, version: int) -> None:
    """Bring a database of that version to the current one: by all steps, or none."""
    if version < len(MIGRATIONS):
        with database:
            steps = "".join(MIGRATIONS[version:])
            database.executescript(f"BEGIN; {steps} PRAGMA user_version = {len(MIGRATIONS)};")
            if version:
                upgrade_documents(database, version)


def refuse_newer(database: sqlite3.Connection, path: str) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise GpucoError(f"{path} was written by a newer gpuco, and is left as it is. Upgrade gpuco.")
    return version


def is_damage(error: BaseException) -> bool:
    """Whether the error means a damaged file. SQLite's other errors are all subclasses."""
    return type(error) is sqlite3.DatabaseError


def damage_marker(path: str) -> str:
    return f"{path}.suspect"


def damaged(path: str, error: BaseException) -> GpucoError:
    with contextlib.suppress(OSError):
        Path(damage_marker(path)).touch()
    return GpucoError(
        f"{path} is damaged ({error}), and is left as it is. Running jobs go on. "
        "`gpuco agent --recover` renames it and saves what can be read."
    )


def open_to_read(path: str) -> sqlite3.Connection:
    """Open a read-only connection, for slow queries in another thread or process."""
    # `Path.as_uri` would load urllib.request, and with it OpenSSL, from Python 3.14 on.
    return sqlite3.connect(f"file://{quote(os.fsencode(path))}?mode=ro", uri=True, check_same_thread=False)
