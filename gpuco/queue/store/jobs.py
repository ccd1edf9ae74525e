"""Jobs and their attempts."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from gpuco.attempt.state import StandingOrder
from gpuco.attempt.verdict import Ending
from gpuco.model.job import ENDED_STATES, NEXT_STATES, OPEN_STATES, Command, Job, JobState, Kind
from gpuco.model.profile import Usage
from gpuco.protocol.reasons import AnyReason
from gpuco.queue.store.documents import LISTED, dump, dumper, listed, load
from gpuco.queue.store.job_rows import JobRows, in_states, load_job, load_reason
from gpuco.queue.store.keys import sweep_key_of
from gpuco.queue.store.records import AttemptRecord, JobRecord, Mark, NewJob

LATEST_JOBS = 5000
_READY = "state = 'queued' AND gate IS NULL"
_SET_REASON = "reason_code = ?, reason = ?"
_COLUMNS = (
    "id, job, group_id, state, command, batch_id, reason_code, reason, ended_at, ending, standing_order, usage,"
    " gate, mark, not_before"
)


class Jobs(JobRows):
    TABLE = "jobs"
    on_added: Callable[[Iterable[int]], None]  # it gets their sweep keys

    # Writing

    def next_id(self) -> int:
        return (self._value("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'") or 0) + 1

    def add(
        self,
        new: Sequence[NewJob],
        environment: dict[str, str],
        group: int | None,
        held: bool,
        not_before: float | None,
    ) -> list[int]:
        """Store one submission. Return its jobs' ids, which are consecutive."""
        first, first_id = new[0].job, self.next_id()
        # Most jobs share their request's object, whose id is much faster to hash than its fields.
        samples = {(each.job.kind, id(each.job.request)): each.job for each in new}
        sweep_keys = {sort: sweep_key_of(replace(job, group=group)) for sort, job in samples.items()}
        shared = (first.kind.user, "held" if held else "queued", self._environment_id(environment), group, first_id)
        timing = (first.submitted_at, not_before, not_before and "time")
        dump_job, dump_command = dumper(first), dumper(new[0].command)
        self._sql_many(
            "INSERT INTO jobs (id, job, command, strand, identity, stands_for, user, state, environment_id,"
            " group_id, batch_id, ready_at, not_before, gate) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (job_id, dump_job(job), dump_command(command), sweep_key, *keys, *shared, *timing)
                for job_id, (job, command, *keys) in enumerate(new, first_id)
                for sweep_key in [sweep_keys[job.kind, id(job.request)]]
            ),
        )
        self.on_added(sweep_keys.values())
        return list(range(first_id, first_id + len(new)))

    def update(self, job: Job) -> None:
        self._sql("UPDATE jobs SET job = ?, strand = ? WHERE id = ?", (dump(job), sweep_key_of(job), job.id))

    def set_command(self, job_id: int, command: Command) -> None:
        self._sql("UPDATE jobs SET command = ? WHERE id = ?", (dump(command), job_id))

    def set_max_running(self, group_id: int, most: int | None) -> None:
        """Set the limit on all the jobs of the group, since any of them may be retried."""
        for job in self.for_the_core(self.ids_where("group_id = ?", group_id)):
            if job.request.max_running != most:
                self.update(replace(job, request=replace(job.request, max_running=most)))

    def move(
        self, job_ids: Sequence[int], state: JobState, reason: AnyReason, at: float, mark: Mark | None = None
    ) -> None:
        sources = in_states(source for source, following in NEXT_STATES.items() if state in following)
        changes = "gate = NULL, ended_at = ?1"
        if state not in ENDED_STATES:
            ready_at = "coalesce(ready_at, ?1)" if state == "running" else "?1"  # a cluster's job may still wait
            ended_for_s = "coalesce(json_extract(job, '$.ended_for_s'), 0) + max(0, ?1 - ended_at)"
            job = f"CASE WHEN ended_at IS NULL THEN job ELSE json_set(job, '$.ended_for_s', {ended_for_s}) END"
            changes = f"job = {job}, ended_at = NULL, usage = NULL, ready_at = {ready_at}"
        changes += ", ending = NULL, standing_order = NULL"
        moved = self._sql(
            f"UPDATE jobs SET {changes}, state = ?, {_SET_REASON}, mark = ? WHERE id IN {LISTED} AND +{sources}",
            (at, state, reason.code, dump(reason.text), mark, listed(job_ids)),
        )
        if moved.rowcount != len(job_ids):
            raise RuntimeError(f"jobs {job_ids[:10]} cannot all become {state}")

    def set_ready_at(self, job_id: int, at: float) -> None:
        self._sql("UPDATE jobs SET ready_at = ? WHERE id = ?", (at, job_id))

    def set_result(self, job_id: int, ended_at: float, usage: Usage) -> None:
        self._sql("UPDATE jobs SET ended_at = ?, usage = ? WHERE id = ?", (ended_at, dump(usage), job_id))

    def add_ending(self, job_id: int, ending: Ending) -> None:
        """Add a reason to end a running job to the one that it has."""
        before = self.ending_of(job_id)
        self._sql(
            "UPDATE jobs SET ending = ? WHERE id = ?", (dump(before.joined_by(ending) if before else ending), job_id)
        )

    def direct(self, job_id: int, order: StandingOrder, ending: Ending | None) -> None:
        """Store what a running job is told. It writes nothing for a pause for heat, which ends with its agent."""
        order = order.then_run() if order.is_heat_pause else order
        self._sql(
            "UPDATE jobs SET standing_order = ?1, ending = ?2"
            " WHERE id = ?3 AND (standing_order IS NOT ?1 OR ending IS NOT ?2)",
            (None if order == StandingOrder() else dump(order), ending and dump(ending), job_id),
        )

    def set_gate(self, job_ids: Sequence[int], needs_pending: bool, now: float) -> None:
        gate = "CASE WHEN ?1 THEN 'needs' WHEN not_before > ?2 THEN 'time' END"
        self._sql(
            f"UPDATE jobs SET gate = {gate}, ready_at = ?2 WHERE id IN {LISTED} AND gate IS NOT {gate}",
            (needs_pending, now, listed(job_ids)),
        )

    def set_not_before(self, job_ids: Sequence[int], at: float) -> None:
        self._sql(f"UPDATE jobs SET not_before = ? WHERE id IN {LISTED}", (at, listed(job_ids)))

    def open_time_gates(self, now: float) -> None:
        self._sql("UPDATE jobs SET gate = NULL, ready_at = ?1 WHERE gate = 'time' AND not_before <= ?1", (now,))

    def set_mark(self, job_ids: Sequence[int], mark: Mark, reason: AnyReason | None = None) -> None:
        if reason:
            self.unmark(job_ids, reason)
        self._sql(f"UPDATE jobs SET mark = ? WHERE id IN {LISTED}", (mark, listed(job_ids)))

    def set_reason(self, job_ids: Sequence[int], reason: AnyReason) -> None:
        query = f"UPDATE jobs SET {_SET_REASON} WHERE id IN {LISTED}"
        self._sql(query, (reason.code, dump(reason.text), listed(job_ids)))

    def unmark(self, job_ids: Sequence[int], reason: AnyReason) -> None:
        query = f"UPDATE jobs SET mark = NULL, {_SET_REASON} WHERE id IN {LISTED}"
        self._sql(query, (reason.code, dump(reason.text), listed(job_ids)))

    def save_attempt(self, job_id: int, attempt: AttemptRecord) -> None:
        self._sql("REPLACE INTO attempts VALUES (?, ?, ?)", (job_id, attempt.number, dump(attempt)))

    def drop_attempt(self, job_id: int, number: int) -> None:
        self._sql("DELETE FROM attempts WHERE job_id = ? AND number = ?", (job_id, number))

    def delete(self, job_ids: Sequence[int]) -> None:
        ids = listed(job_ids)
        owned = self._sql(f"SELECT DISTINCT environment_id, batch_id, group_id FROM jobs WHERE id IN {LISTED}", (ids,))
        environments, batches, groups = list(zip(*owned, strict=True)) or ((), (), ())
        for table in ("attempts", "curves", "decisions", "notices"):
            self._sql(f"DELETE FROM {table} WHERE job_id IN {LISTED}", (ids,))
        self._sql(f"DELETE FROM needs WHERE for_job IN {LISTED}", (ids,))
        self._sql(f"DELETE FROM jobs WHERE id IN {LISTED}", (ids,))
        for table, key, column, values in (
            ("environments", "id", "environment_id", environments),
            ("needs", "batch_id", "batch_id", batches),
            ("groups", "id", "group_id", groups),
        ):
            unused = f"NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.{column} = {table}.{key})"
            self._sql(f"DELETE FROM {table} WHERE {key} IN {LISTED} AND {unused}", (listed(set(values)),))

    # Reading

    def get(self, job_id: int) -> JobRecord | None:
        return next(iter(self._records("id = ?", job_id)), None)

    def get_all(self, job_ids: Sequence[int]) -> list[JobRecord]:
        """Return the records in the order given, without those that are gone."""
        by_id = {record.job.id: record for record in self._records(f"id IN {LISTED}", listed(job_ids))}
        return [by_id[job_id] for job_id in job_ids if job_id in by_id]

    def ending_of(self, job_id: int) -> Ending | None:
        return load(Ending, text) if (text := self._value("SELECT ending FROM jobs WHERE id = ?", job_id)) else None

    def for_the_core(self, job_ids: Sequence[int]) -> list[Job]:
        rows = self._sql(f"SELECT id, job, group_id FROM jobs WHERE id IN {LISTED} ORDER BY id", (listed(job_ids),))
        return [load_job(*row) for row in rows]

    def kinds_in(self, user: str, directories: Iterable[str]) -> dict[Kind, list[int]]:
        """Return the ids of the user's jobs whose kinds have one of these directories, by kind.

        Of those that have ended it looks only at the latest, since there may be a million.
        """
        by_text: dict[str, list[int]] = {}
        # The whole kind is taken as text, since SQLite cannot return a path that is not UTF-8.
        query = f"SELECT id, json_extract(job, '$.kind') FROM jobs WHERE +user = ?1 AND {in_states(OPEN_STATES)}"
        query += " UNION SELECT id, json_extract(job, '$.kind') FROM jobs WHERE +user = ?1 AND id >= ?2"
        for job_id, text in self._sql(query, (user, self.next_id() - LATEST_JOBS)):
            by_text.setdefault(text, []).append(job_id)
        found, wanted = dict[Kind, list[int]](), set(directories)
        for text, job_ids in by_text.items():
            if (kind := load(Kind, text)).directory in wanted:
                found.setdefault(kind, []).extend(job_ids)
        return found

    def attempts_of(self, job_ids: Sequence[int]) -> list[tuple[int, int]]:
        """Return the job's id and the number of each attempt."""
        return self._sql(f"SELECT job_id, number FROM attempts WHERE job_id IN {LISTED}", (listed(job_ids),)).fetchall()

    def running(self) -> list[JobRecord]:
        return self._records("state = 'running'")

    def active_since(self, since: float) -> list[JobRecord]:
        active = "SELECT id FROM jobs WHERE state = 'running' UNION SELECT id FROM jobs WHERE ended_at >= ?"
        return self._records(f"id IN ({active})", since)

    def nodes_of_group(self, group_id: int) -> dict[str, int]:
        """Count the group's jobs by the node on which they last ran."""
        last = "SELECT json_extract(attempt, '$.handover.node') FROM attempts WHERE job_id = id ORDER BY number DESC"
        return dict(self._sql(f"SELECT ({last}), count(*) FROM jobs WHERE group_id = ? GROUP BY 1", (group_id,)))

    def open_counts(self) -> list[tuple[JobState, str, int]]:
        return self._sql(
            f"SELECT state, user, count(*) FROM jobs WHERE {in_states(OPEN_STATES)} GROUP BY 1, 2"
        ).fetchall()

    def oldest_ready_at(self) -> list[tuple[str, float]]:
        """Return, by user, since when the longest waiting job has been free to start."""
        return self._sql(f"SELECT user, min(ready_at) FROM jobs WHERE {_READY} GROUP BY 1").fetchall()

    def end_of_newest_but(self, count: int) -> float | None:
        query = "SELECT ended_at FROM jobs WHERE ended_at > 0 ORDER BY ended_at DESC LIMIT 1 OFFSET ?"
        at: float | None = self._value(query, count)
        return at

    def ready_sweep_keys(self) -> list[int]:
        """Return the sweep keys with a job ready. It hops through the index, so long sweeps cost nothing."""
        first = f"SELECT min(strand) FROM jobs INDEXED BY jobs_ready WHERE {_READY}"
        hops = f"{first} UNION ALL SELECT ({first} AND strand > hop) FROM hops WHERE hop IS NOT NULL"
        return self._column(f"WITH RECURSIVE hops (hop) AS ({hops}) SELECT hop FROM hops WHERE hop IS NOT NULL")

    def ready_ids(self, sweep_key: int, most: int) -> list[int]:
        query = f"SELECT id FROM jobs INDEXED BY jobs_ready WHERE strand = ? AND {_READY} ORDER BY id LIMIT ?"
        return self._column(query, sweep_key, most)

    def ready_arguments(self, sweep_key: int, above_id: int, most: int) -> list[tuple[int, dict[str, str], str]]:
        """Return the id, arguments and fingerprint of the sweep's next jobs."""
        query = (
            "SELECT id, json_extract(job, '$.arguments', '$.fingerprint') FROM jobs INDEXED BY jobs_ready"
            f" WHERE strand = ? AND {_READY} AND id > ? ORDER BY id LIMIT ?"
        )
        rows = self._sql(query, (sweep_key, above_id, most))
        return [(job_id, found[0] or {}, found[1]) for job_id, text in rows if (found := json.loads(text))]

    def ready_ids_between(self, sweep_key: int, above_id: int, below_id: int) -> list[int]:
        query = f"SELECT id FROM jobs INDEXED BY jobs_ready WHERE strand = ? AND {_READY} AND id > ? AND id < ?"
        return self._column(query, sweep_key, above_id, below_id)

    def next_time_gate(self) -> float | None:
        at: float | None = self._value("SELECT min(not_before) FROM jobs WHERE gate = 'time'")
        return at

    def environment(self, job_id: int) -> dict[str, str]:
        query = "SELECT variables FROM environments WHERE id = (SELECT environment_id FROM jobs WHERE id = ?)"
        variables: dict[str, str] = json.loads(self._value(query, job_id))
        return variables

    def _environment_id(self, environment: dict[str, str]) -> int | None:
        """Store the environment, unless an equal one is there already, and return its id."""
        variables = dump(environment)
        values = (zlib.crc32(variables.encode()), variables)
        known: int | None = self._value("SELECT id FROM environments WHERE checksum = ? AND variables = ?", *values)
        return known or self._sql("INSERT INTO environments VALUES (NULL, ?, ?)", values).lastrowid

    def _records(self, condition: str, *values: Any) -> list[JobRecord]:
        attempts: dict[int, list[AttemptRecord]] = {}
        query = f"SELECT job_id, attempt FROM jobs JOIN attempts ON job_id = id WHERE {condition} ORDER BY number"
        for job_id, attempt in self._sql(query, values):
            attempts.setdefault(job_id, []).append(load(AttemptRecord, attempt))
        rows = self._sql(f"SELECT {_COLUMNS} FROM jobs WHERE {condition} ORDER BY id", values)
        return [_record(tuple(attempts.get(row[0], ())), row) for row in rows]


def _record(attempts: tuple[AttemptRecord, ...], row: Sequence[Any]) -> JobRecord:
    job_id, job, group_id, state, command, batch_id, reason_code, reason, ended_at, ending, order, usage, *rest = row
    return JobRecord(
        load_job(job_id, job, group_id),
        state,
        load(Command, command),
        attempts,
        batch_id,
        load_reason(reason_code, reason),
        ended_at,
        load(Ending, ending) if ending else None,
        load(StandingOrder, order) if order else StandingOrder(),
        load(Usage, usage) if usage else None,
        *rest,
    )
