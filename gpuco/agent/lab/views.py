"""Answers the head's questions about jobs. Commands are masked, and what comes from a log is sealed for its owner."""

from __future__ import annotations

from collections.abc import AsyncIterator

from gpuco.agent.handlers import jobs as job_requests
from gpuco.agent.handlers import status as status_requests
from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.model.lab import LabUser
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.runs import JobError, StatusPart
from gpuco.queue.handlers.status import StatusQuery


def show(head: NodeCaller, job: str) -> JobView:
    record, whole = head.record(job), job_requests.show(head, job)
    view, job_id = head.views.of(record), record.job.id
    view["error"], view["stacks"] = _sealed(head, job_id, whole["error"]), _sealed(head, job_id, whole["stacks"])
    view["last_lines"] = whole["last_lines"] and [_sealed(head, job_id, line) or "" for line in whole["last_lines"]]
    return view


async def errors(head: NodeCaller, jobs: tuple[int, ...]) -> list[JobError]:
    found = await status_requests.errors(head, jobs)
    return [each | {"error": _sealed(head, int(each["id"]), each["error"])} for each in found]


async def status(head: NodeCaller, query: StatusQuery) -> AsyncIterator[list[StatusPart]]:
    async for parts in status_requests.status(head, query):
        for run in (run for part in parts for run in part.get("runs", ()) if run.get("error")):
            run["error"] = _sealed(head, int(run["id"]), run["error"])
        yield parts


def _sealed(head: NodeCaller, job_id: int, text: str | None) -> str | None:
    if not (text and (record := head.queue.store.jobs.get(job_id)) and (owner := record.command.owner)):
        return None
    return lab_of(head).seals.excerpt(LabUser(record.job.kind.user, owner.uid), text)
