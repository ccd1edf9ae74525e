"""Opens the database and brings it to the current version. A released step is never edited: add one."""

from __future__ import annotations

import os
import sqlite3

from gpuco.client.errors import GpucoError

# Documents and users' text are stored as JSON, which can hold bytes that are not UTF-8.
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
)


def open_database(path: str) -> sqlite3.Connection:
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # it holds environments; the WAL copies this mode
    database = sqlite3.connect(path)
    try:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise GpucoError(f"{path} was written by a newer gpuco, and is left as it is. Upgrade gpuco.")
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            database.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
    except sqlite3.Error as error:
        raise GpucoError(
            f"Cannot open {path}: {error}. It is left as it is. Make room if the disk is full; "
            "if the file is damaged, move it away to start with an empty queue."
        ) from None
    return database
