"""Builds the queue as people read it: in the order that it will run, a sweep in one row, and a few pages at most."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from gpuco.common.text import printable
from gpuco.common.units import tally_text
from gpuco.model.job import OPEN_STATES, WAITING_STATES
from gpuco.protocol.replies.live import Overview, Row
from gpuco.protocol.rows import job_row, short_names
from gpuco.protocol.troubles import OUT_OF_REACH
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.records import GroupRecord, JobRecord
from gpuco.queue.views.group_troubles import group_troubles
from gpuco.queue.views.job import JobViews

RECENT_S = 24 * 3600.0
ENDED_SEARCHED = 5000
_PUBLIC = (
    "id || ' ' || state || ' ' || user || ' ' || "
    "coalesce(json_extract(job, '$.public_name'), json_extract(job, '$.name'))"
    " || ' ' || coalesce((SELECT coalesce(name, 'g' || groups.id) FROM groups WHERE groups.id = group_id), '')"
)
# They are searched as they are listed, or a lab's head could find out a secret by one letter after another.
_PARAMETERS = "CASE json_type(command, '$.masked') WHEN 'object' THEN '$.masked.parameters' ELSE '$.parameters' END"
_PRIVATE = (
    "json_extract(job, '$.name') || ' ' || "
    f"coalesce((SELECT group_concat(key || '=' || value, ' ') FROM json_each(command, {_PARAMETERS})), '')"
)
_STOPPED_EARLY = "state = 'cancelled' AND +reason_code IS 'stopped_early'"
_IN_ORDER_OF_INTEREST = (  # the first member that is found stands for its group
    *(f"state = '{state}'" for state in (*WAITING_STATES, "failed")),
    "state = 'cancelled' AND +reason_code IS NOT 'stopped_early'",
    "state = 'done'",
    _STOPPED_EARLY,
)


class OverviewBuilder:
    def __init__(self, views: JobViews, most: int) -> None:
        self._node, self._store, self._views, self._most = views.node, views.store, views, most
        self._in_order = views.in_order()

    def build(self, text: str = "", unfolded: Collection[str] = (), ended_rows: int = 0) -> Overview:
        """List the jobs that match the text, or else the queue, with these groups unfolded."""
        rows = self._matching(text) if text.strip() else self._rows(unfolded, ended_rows)
        counts = {state: self._store.jobs.count_where("state = ?", state) for state in OPEN_STATES}
        return {"now": self._node.now, "rows": rows, "counts": counts}

    def _rows(self, unfolded: Collection[str], ended_rows: int) -> list[Row]:
        jobs = self._store.jobs
        entries = [
            *((job.group, job.id) for job in self._in_order),
            *((None, job_id) for job_id in self._oldest("group_id IS NULL")),
            *((group.id, 0) for group in self._store.groups.unended(self._most)),
        ]
        keys = list(dict.fromkeys((group, 0 if group else job_id) for group, job_id in entries))[: self._most]
        dependency_failed = "mark = 'stranded' AND +ended_at > ?"
        ended_ids = jobs.ids_where(dependency_failed, self._node.now - RECENT_S, most=self._most)
        ended_ids += self._latest_ended(ENDED_SEARCHED) if ended_rows else []
        groups = jobs.column_of("group_id", ended_ids)
        ended = dict.fromkeys((groups[job_id], 0 if groups[job_id] else job_id) for job_id in ended_ids)
        keys += [key for key in ended if key not in keys][: ended_rows or self._most]
        single = {record.job.id: record for record in jobs.get_all([job_id for _, job_id in keys])}
        rows: list[Row] = []
        for group_id, job_id in keys:
            if group := self._store.groups.get(group_id) if group_id else None:
                rows += self._group_rows(group, group.key in unfolded)
            elif job_id in single:
                rows.append(self._job_row(single[job_id]))
        return rows

    def _matching(self, text: str) -> list[Row]:
        """Return the jobs in whose id, state, user, name, group or parameters all the words are found."""
        jobs, words = self._store.jobs, printable(text).lower().split()[:8]
        searched = f"lower({_PUBLIC} || ' ' || CASE WHEN user = coalesce(?, user) THEN {_PRIVATE} ELSE '' END)"
        matches = " AND ".join([f"instr({searched}, ?)"] * len(words))
        values = [value for word in words for value in (self._views.viewer, word)]

        def among(job_ids: list[int]) -> list[int]:
            found = set(jobs.ids_where(f"id IN {LISTED} AND {matches}", listed(job_ids), *values))
            return [job_id for job_id in job_ids if job_id in found]

        job_ids = among([job.id for job in self._in_order]) + self._oldest(matches, *values, order="user, id")
        job_ids += among(self._latest_ended(ENDED_SEARCHED))
        return list(map(self._job_row, jobs.get_all(list(dict.fromkeys(job_ids))[: self._most])))

    def _oldest(self, condition: str, *values: object, order: str = "id") -> list[int]:
        where = self._store.jobs.ids_where
        return [
            job_id
            for state in WAITING_STATES
            for job_id in where(f"state = ? AND {condition}", state, *values, order=order, most=self._most)
        ]

    def _latest_ended(self, most: int) -> list[int]:
        return self._store.jobs.ids_where("ended_at > ?", self._node.now - RECENT_S, order="ended_at DESC", most=most)

    def _group_rows(self, group: GroupRecord, unfolded: bool) -> Iterator[Row]:
        jobs, counts = self._store.jobs, self._store.outcomes.counts(group.id)
        ahead = [job.id for job in self._in_order if job.group == group.id]
        members = ahead[: None if unfolded else 1]
        for condition in _IN_ORDER_OF_INTEREST if unfolded or not ahead else ():
            members += jobs.ids_where(f"group_id = ? AND {condition}", group.id, most=self._most if unfolded else 1)
        members = list(dict.fromkeys(members))
        if unfolded:  # failures must not drown among thousands that wait
            failed = jobs.ids_where("group_id = ? AND state = 'failed'", group.id, most=self._most // 4)
            members = list(dict.fromkeys([*members[: self._most - len(failed)], *failed]))
        views = list(map(self._views.of, records := jobs.get_all(members if unfolded else members[:1])))
        cards = (self._views.cards_of(record.job.id) for record in records)
        rows = list(map(job_row, views, cards, short_names(views)))
        if not rows:
            return
        running = counts["running"]
        is_plain = running or rows[0]["reason_code"] in ("finished", "cancelled", "stopped_early")
        detail = "" if is_plain else f"; {rows[0]['reason']}"
        stopped = jobs.count_where(f"group_id = ? AND {_STOPPED_EARLY}", group.id) if counts["cancelled"] else 0
        tally = [
            tally_text(counts | {"cancelled": counts["cancelled"] - stopped}),
            stopped and f"{stopped:,} stopped early",
        ]
        summary, troubles, is_out_of_reach = group_troubles(self._views, group)
        code = rows[0]["reason_code"]
        yield rows[0] | {
            "key": group.key,
            "id": None,
            "name": f"{group.title if self._views.may_see(group.user) else rows[0]['name']} ×{sum(counts.values()):,}",
            "gpus": sorted({card for job_id in ahead for card in self._views.cards_of(job_id)}),
            "progress": (counts["done"] + stopped) / sum(counts.values()),
            "run_s": None,
            "metrics": {},
            "end_at": self._end_of(ahead, counts["queued"] + counts["running"]) if rows[0]["end_at"] else None,
            "reason": summary + ", ".join(part for part in tally if part) + detail,
            "reason_code": "on_node" if code in OUT_OF_REACH and not is_out_of_reach else code,
            "troubles": troubles,
            "counts": counts,
            "unfolded": unfolded,
        }
        yield from (row | {"member": True} for row in rows if unfolded)

    def _end_of(self, planned_ids: list[int], jobs_left: int) -> float | None:
        """Estimate when a group ends. The jobs beyond the plan are taken to go at the pace of those in it."""
        spans = [span for job_id in planned_ids if (span := self._views.planned_span(job_id))]
        if not spans:
            return None
        start_at = max(self._node.now, min(start_at for start_at, _ in spans))
        return start_at + (max(end_at for _, end_at in spans) - start_at) * max(1.0, jobs_left / len(spans))

    def _job_row(self, record: JobRecord) -> Row:
        return job_row(self._views.of(record), self._views.cards_of(record.job.id))
