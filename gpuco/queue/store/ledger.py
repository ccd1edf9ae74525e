"""The accounts, which outlast `gpuco clean`.

An attempt has a row for each of its cards. Its card time is in further rows, one for each span at a steady rate, so
that the part of it within any period is exact.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from gpuco.common.calendar import day_around
from gpuco.common.text import printable
from gpuco.model.job import Job
from gpuco.model.profile import Usage
from gpuco.queue.store.documents import Table, listed
from gpuco.queue.store.records import AttemptRecord
from gpuco.schedule.state.accounts import Span

KEYS = ("user", "kind", "card", "project")
_AT_THE_END = ("attempts", "failed", "wait_s")  # these count in the period in which the attempt ended
_OF_LIMITS = ("energy_saved_wh", "lost_to_limit_s", "limited_s", "limit_j")
_OVER_TIME = ("gpu_s", "idle_s", "outside_s", "busy_s", "energy_wh", "throttled_s", *_OF_LIMITS)
MEASURES = (*_AT_THE_END, *_OVER_TIME, "longest_wait_s")
SUMMED_UNTIL = "ledger summed until"
SENT_TO = "ledger sent to"  # the queue id of a lab's head, while the node is in that lab


class Entry(NamedTuple):
    ended_at: float
    run_s: float
    user: str
    kind: str
    card: str | None
    attempts: float  # its part of one
    failed: float
    gpu_s: float
    energy_wh: float | None
    wait_s: float
    throttled_s: float | None
    energy_saved_wh: float | None = None
    lost_to_limit_s: float | None = None
    limited_s: float | None = None
    limit_j: float | None = None  # the limit times `limited_s`, so that sums give its mean
    project: str | None = None
    idle_s: float | None = None  # this and the next are parts of `gpu_s`
    outside_s: float | None = None
    busy_s: float | None = None  # of the card, which two users can be charged for at once
    longest_wait_s: float | None = None


def entry_of(span: Span, until: float) -> Entry:
    run_s, gpu_s = max(0.0, until - span.since), span.charged_s(until)
    return Entry(until, run_s, span.user, printable(span.kind), span.card, 0, 0, gpu_s, None, 0, None)._replace(
        project=span.project,
        idle_s=gpu_s if span.is_idle else None,
        outside_s=gpu_s if span.job_id is None else None,
        busy_s=run_s * span.busy_share,
    )


def entries_of(job: Job, attempt: AttemptRecord, ended_at: float, usage: Usage, failed: bool) -> list[Entry]:
    cards: Iterable[str | None] = attempt.gpu_uuids or (None,)
    part, run_s = 1 / max(1, len(attempt.gpu_uuids)), max(0.0, ended_at - attempt.started_at)
    waited_s = attempt.started_at - job.submitted_at if attempt.waited_s is None else attempt.waited_s
    is_labs_part = job.lab_id is not None and bool(job.request.lease_s)  # its head counts the whole as one run
    of_a_run = 0.0 if is_labs_part else part
    return [
        Entry(
            ended_at,
            run_s,
            job.kind.user,
            printable(job.kind.title),
            card,
            attempts=of_a_run,
            failed=of_a_run * failed,
            gpu_s=0.0,  # its spans have that
            busy_s=0.0,
            energy_wh=usage.energy_wh and usage.energy_wh * part,
            wait_s=waited_s * of_a_run,
            throttled_s=usage.throttled_s,
            energy_saved_wh=usage.energy_saved_wh and usage.energy_saved_wh * part,
            lost_to_limit_s=usage.lost_to_limit_s and usage.lost_to_limit_s * part,
            limited_s=usage.limited_s and usage.limited_s * part,
            limit_j=usage.limited_s and usage.limited_s * part * (usage.limited_to_w or 0.0),
            project=job.request.project,
            longest_wait_s=None if is_labs_part else waited_s,
        )
        for card in cards
    ]


class Ledger(Table):
    def add(self, entries: Iterable[Entry]) -> None:
        self._insert(entries := list(entries))
        if self._value("SELECT 1 FROM meta WHERE key = ?", SENT_TO):
            self._sql_many("INSERT INTO unsent_rows (entry) VALUES (?)", ((listed(each),) for each in entries))

    def _insert(self, entries: Iterable[Entry]) -> None:
        self._sql_many(f"INSERT INTO ledger VALUES ({', '.join('?' * len(Entry._fields))})", entries)

    def sum_up_a_day(self, before: float) -> None:
        """Replace the oldest calendar day that is still in detail by its sums. Rows that began earlier stay."""
        done_until = self._value("SELECT CAST(value AS REAL) FROM meta WHERE key = ?", SUMMED_UNTIL) or 0.0
        if (first_at := self._value("SELECT min(ended_at) FROM ledger WHERE ended_at > ?", done_until)) is None:
            return
        since, until = day_around(first_at)
        if until > before:
            return
        day, period = "FROM ledger WHERE ended_at > ?1 AND ended_at <= ?2 AND ended_at - run_s >= ?1", (since, until)
        query = f"SELECT {', '.join(KEYS)}, {_sums('1', '1')} {day} GROUP BY {', '.join(KEYS)}"
        rows = self._sql(query, period).fetchall()
        self._sql(f"DELETE {day}", period)
        self._insert(Entry(until, until - since, **dict(zip((*KEYS, *MEASURES), row, strict=True))) for row in rows)
        self._sql("REPLACE INTO meta VALUES (?, ?)", (SUMMED_UNTIL, until))

    def totals(self, since: float, until: float, unstored: Iterable[Entry] = ()) -> list[dict[str, Any]]:
        """Return the sums of a period, by all the keys at once. A row that spans an edge is split there."""
        fields = ", ".join(f"json_extract(value, '$[{position}]')" for position in range(len(Entry._fields)))
        inside = "coalesce((min(ended_at, ?2) - max(ended_at - run_s, ?1)) / run_s, 1)"
        rows = self._sql(
            f"SELECT {', '.join(KEYS)}, {_sums('(ended_at <= ?2)', inside)} "
            f"FROM (SELECT * FROM ledger WHERE ended_at > ?1 UNION ALL SELECT {fields} FROM json_each(?3)) "
            f"WHERE ended_at > ?1 AND (ended_at - run_s < ?2 OR ended_at <= ?2) GROUP BY {', '.join(KEYS)}",
            (since, until, listed(unstored)),
        )
        return [dict(zip((*KEYS, *MEASURES), row, strict=True)) for row in rows]

    def began_at(self) -> float | None:
        """Return the start of the earliest row."""
        first_at: float | None = self._value("SELECT min(ended_at - run_s) FROM ledger")
        return first_at


def _sums(has_ended: str, inside: str) -> str:
    sums = [
        *(f"sum({name} * {has_ended})" for name in _AT_THE_END),
        *(f"sum({name} * {inside})" for name in _OVER_TIME),
    ]
    return ", ".join((*sums, f"max(longest_wait_s * {has_ended})"))
