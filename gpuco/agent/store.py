"""Reads and writes the agent's state. Callers group their writes with `transaction`."""

from __future__ import annotations

import json
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gpuco.agent.clock import Anchor
from gpuco.agent.records import AttemptRecord, DecisionRecord, JobRecord
from gpuco.learn.kinds import RUNS_KEPT
from gpuco.learn.knowledge import Knowledge
from gpuco.learn.slowdown import Slowdowns
from gpuco.learn.tree import RunTimeTree
from gpuco.model.job import NEXT_STATES, OPEN_STATES, Command, Job, JobState, Kind
from gpuco.model.plain import from_plain, to_plain
from gpuco.model.profile import Habits, Run, Usage

T = TypeVar("T")
_OPEN = f"state IN {OPEN_STATES!r}"


def _dump(value: object) -> str:
    return json.dumps(to_plain(value), separators=(",", ":"))


def _load(cls: type[T], text: str) -> T:
    return from_plain(cls, json.loads(text))


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self._sql = self.database.execute

    @property
    def transaction(self) -> sqlite3.Connection:
        return self.database

    # Jobs

    def add_job(self, job: Job, command: Command, environment: dict[str, str]) -> Job:
        """Returns the job with its id."""
        row = self._sql(
            "INSERT INTO jobs (user, state, job, command, environment_id) VALUES (?, 'queued', ?, ?, ?)",
            (job.kind.user, _dump(job), _dump(command), self._environment_id(environment)),
        )
        return replace(job, id=row.lastrowid or 0)

    def update_job(self, job: Job) -> None:
        self._sql("UPDATE jobs SET job = ? WHERE id = ?", (_dump(job), job.id))

    def move(self, job_id: int, state: JobState, reason: str) -> None:
        sources = [source for source, following in NEXT_STATES.items() if state in following]
        moved = self._sql(
            f"UPDATE jobs SET state = ?, reason = ? WHERE id = ? AND state IN ({', '.join('?' * len(sources))})",
            (state, _dump(reason), job_id, *sources),
        )
        if moved.rowcount != 1:
            raise RuntimeError(f"job {job_id} cannot become {state}")

    def set_result(self, job_id: int, ended_at: float, usage: Usage) -> None:
        self._sql("UPDATE jobs SET ended_at = ?, usage = ? WHERE id = ?", (ended_at, _dump(usage), job_id))

    def set_stopping(self, job_id: int, grace_s: float, reason: str) -> None:
        self._sql("UPDATE jobs SET stop_grace_s = ?, reason = ? WHERE id = ?", (grace_s, _dump(reason), job_id))

    def save_attempt(self, job_id: int, attempt: AttemptRecord) -> None:
        self._sql("REPLACE INTO attempts VALUES (?, ?, ?)", (job_id, attempt.number, _dump(attempt)))

    def drop_attempt(self, job_id: int, number: int) -> None:
        self._sql("DELETE FROM attempts WHERE job_id = ? AND number = ?", (job_id, number))

    def job(self, job_id: int) -> JobRecord | None:
        return next(iter(self._jobs("id = ?", job_id)), None)

    def jobs(self, ended_too: bool = False) -> list[JobRecord]:
        return self._jobs("1" if ended_too else _OPEN)

    def jobs_active_since(self, since: float) -> list[JobRecord]:
        return self._jobs("(state = 'running' OR ended_at >= ?)", since)

    def state_of(self, job_id: int) -> JobState | None:
        row = self._sql("SELECT state FROM jobs WHERE id = ?", (job_id,)).fetchone()
        return row[0] if row else None

    def last_id_of(self, user: str) -> int | None:
        last_id: int | None = self._sql("SELECT max(id) FROM jobs WHERE user = ?", (user,)).fetchone()[0]
        return last_id

    def ids_of(self, user: str, states: Sequence[JobState]) -> list[int]:
        marks = ", ".join("?" * len(states))
        rows = self._sql(f"SELECT id FROM jobs WHERE user = ? AND state IN ({marks}) ORDER BY id", (user, *states))
        return [job_id for (job_id,) in rows]

    def environment(self, job_id: int) -> dict[str, str]:
        query = "SELECT variables FROM environments WHERE id = (SELECT environment_id FROM jobs WHERE id = ?)"
        variables: dict[str, str] = json.loads(self._sql(query, (job_id,)).fetchone()[0])
        return variables

    def _environment_id(self, environment: dict[str, str]) -> int | None:
        """The jobs of a sweep share one copy."""
        variables = _dump(environment)
        values = (zlib.crc32(variables.encode()), variables)
        row = self._sql("SELECT id FROM environments WHERE checksum = ? AND variables = ?", values).fetchone()
        return row[0] if row else self._sql("INSERT INTO environments VALUES (NULL, ?, ?)", values).lastrowid

    def _jobs(self, condition: str, *values: Any) -> list[JobRecord]:
        attempts: dict[int, list[AttemptRecord]] = {}
        query = f"SELECT job_id, attempt FROM jobs JOIN attempts ON job_id = id WHERE {condition} ORDER BY number"
        for job_id, attempt in self._sql(query, values):
            attempts.setdefault(job_id, []).append(_load(AttemptRecord, attempt))
        columns = "id, state, job, command, stop_grace_s, ended_at, reason, usage"
        query = f"SELECT {columns} FROM jobs WHERE {condition} ORDER BY id"
        return [
            JobRecord(
                job=from_plain(Job, json.loads(job) | {"id": job_id}),
                state=state,
                command=_load(Command, command),
                attempts=tuple(attempts.get(job_id, ())),
                stop_grace_s=stop_grace_s,
                ended_at=ended_at,
                reason=reason and json.loads(reason),
                usage=usage and _load(Usage, usage),
            )
            for job_id, state, job, command, stop_grace_s, ended_at, reason, usage in self._sql(query, values)
        ]

    # Decisions

    def add_decision(self, at: float, job_id: int | None, decision: DecisionRecord) -> None:
        self._sql("INSERT INTO decisions (at, job_id, decision) VALUES (?, ?, ?)", (at, job_id, _dump(decision)))

    def decisions_on(self, job_id: int) -> list[dict[str, Any]]:
        return self._decisions("job_id = ? ORDER BY id", job_id)

    def decisions_on_cards(self, since: float) -> list[dict[str, Any]]:
        return self._decisions("job_id IS NULL AND at >= ? ORDER BY id", since)

    def latest_decisions(self, after_id: int, most: int) -> list[dict[str, Any]]:
        return self._decisions("id > ? ORDER BY id DESC LIMIT ?", after_id, most)[::-1]

    def _decisions(self, condition: str, *values: float) -> list[dict[str, Any]]:
        rows = self._sql(f"SELECT id, at, job_id, decision FROM decisions WHERE {condition}", values)
        return [{"id": id_, "at": at, "job": job_id, "gpu": None} | json.loads(text) for id_, at, job_id, text in rows]

    # What has been learned

    def add_run(self, kind: Kind, run: Run) -> None:
        key = _dump(kind)
        self._sql("INSERT INTO runs (kind, run) VALUES (?, ?)", (key, _dump(run)))
        surplus = "SELECT id FROM runs WHERE kind = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
        self._sql(f"DELETE FROM runs WHERE id IN ({surplus})", (key, RUNS_KEPT))

    def replace_runs(self, kind: Kind, runs: Iterable[Run]) -> None:
        self._sql("DELETE FROM runs WHERE kind = ?", (_dump(kind),))
        for run in runs:
            self.add_run(kind, run)

    def runs(self) -> dict[Kind, list[Run]]:
        by_kind: dict[Kind, list[Run]] = {}
        for kind, run in self._sql("SELECT kind, run FROM runs ORDER BY id"):
            by_kind.setdefault(_load(Kind, kind), []).append(_load(Run, run))
        return by_kind

    def save_habits(self, uuid: str, habits: Habits) -> None:
        upsert = (
            "INSERT INTO cards (uuid, habits) VALUES (?, ?) ON CONFLICT (uuid) DO UPDATE SET habits = excluded.habits"
        )
        self._sql(upsert, (uuid, _dump(habits)))

    def habits(self) -> dict[str, Habits]:
        return {uuid: _load(Habits, habits) for uuid, habits in self._sql("SELECT uuid, habits FROM cards")}

    def knowledge(self) -> Knowledge:
        slowdowns, tree = self.recall("slowdowns"), self.recall("tree")
        return Knowledge(
            self.runs(), slowdowns and from_plain(Slowdowns, slowdowns), tree and from_plain(RunTimeTree, tree)
        )

    # Single values

    def keep(self, key: str, value: object) -> None:
        self._sql("REPLACE INTO meta VALUES (?, ?)", (key, _dump(value)))

    def recall(self, key: str) -> Any:
        row = self._sql("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def anchor(self) -> Anchor | None:
        return from_plain(Anchor, anchor) if (anchor := self.recall("clock")) else None

    def latest_time(self) -> float:
        decided = self._sql("SELECT at FROM decisions ORDER BY id DESC LIMIT 1").fetchone()
        submitted = self._sql("SELECT job FROM jobs ORDER BY id DESC LIMIT 1").fetchone()
        return max(decided[0] if decided else 0.0, _load(Job, submitted[0]).submitted_at if submitted else 0.0)
