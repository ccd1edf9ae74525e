"""Sums up the warnings of waste among a group's jobs, for the one row that stands for them."""

from __future__ import annotations

from typing import NamedTuple

from gpuco.common.units import ranges_text
from gpuco.protocol.replies.jobs import CodedText
from gpuco.protocol.rows import TROUBLE_NAMES, troubles_of
from gpuco.protocol.troubles import OUT_OF_REACH, TROUBLES
from gpuco.queue.store.records import GroupRecord
from gpuco.queue.views.job import JobViews

RANGES_LISTED = 3
# On a cluster's head, the warnings are in what the job's node last told.
_ENDED_NOT_FINITE = """EXISTS (
    SELECT 1 FROM attempts, json_each(CASE WHEN instr(attempt, 'not_finite') THEN coalesce(
        json_extract(json_extract(attempt, '$.handover.view'), '$.warnings'), json_extract(attempt, '$.warnings')
    ) END) AS warning
    WHERE job_id = jobs.id AND json_extract(warning.value, '$.code') = 'not_finite'
    AND number = (SELECT max(number) FROM attempts WHERE job_id = jobs.id)
)"""


class GroupTroubles(NamedTuple):
    summary: str  # the start of its reason, as in "2 stalled; "
    troubles: list[CodedText]  # for each code, its jobs with the first one's evidence
    is_out_of_reach: bool  # all that run are


def group_troubles(views: JobViews, group: GroupRecord) -> GroupTroubles:
    """Look at the jobs that run, and at those that pass for done although their loss went NaN."""
    store, job_ids, evidence = views.store, {code: list[int]() for code in TROUBLES}, dict[str, str]()
    running = store.jobs.ids_where("group_id = ? AND state = 'running'", group.id)
    is_spoiled = f"group_id = ? AND state = 'done' AND {_ENDED_NOT_FINITE}"
    spoiled = store.jobs.ids_where(is_spoiled, group.id) if views.may_see(group.user) else []
    unreachable = 0
    for record in store.jobs.get_all(running + spoiled[:1]):
        unreachable += (view := views.of(record))["reason_code"] in OUT_OF_REACH
        for trouble in troubles_of(view):
            job_ids[trouble["code"]].append(record.job.id)
            evidence.setdefault(trouble["code"], trouble["text"])
    job_ids["not_finite"] += spoiled[1:]
    troubles: list[CodedText] = []
    for code in (code for code in TROUBLES if code in evidence):
        first, *others = map(store.label, job_ids[code])
        also = f" (also {ranges_text(others, RANGES_LISTED)})" if others else ""
        troubles.append({"code": code, "text": f"job {first}{also}: {evidence[code]}"})
    counts = [f"{unreachable:,} on a node that is out of reach"] if unreachable else []
    counts += (f"{len(job_ids[each['code']]):,} {TROUBLE_NAMES[each['code']]}" for each in troubles)
    return GroupTroubles(f"{', '.join(counts)}; " if counts else "", troubles, 0 < len(running) == unreachable)
