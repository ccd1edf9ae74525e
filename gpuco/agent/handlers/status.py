"""Adds to `status` what only a node knows: the errors in its logs, and what is wrong with it and its cards."""

from __future__ import annotations

import asyncio
import itertools
import weakref
from collections.abc import AsyncIterator

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.handlers.jobs import show
from gpuco.agent.service import Agent
from gpuco.agent.views.cards import card_views
from gpuco.agent.views.servers import server_views
from gpuco.common.errors import NoSuchJobError
from gpuco.protocol.reasons import CARD_ALERTS, CARD_PROBLEMS, because
from gpuco.protocol.replies.runs import BlockedJobs, JobError, NodeProblem, PackedRun, StatusPart
from gpuco.queue.handlers.status import StatusQuery, blocked_jobs, note_look, period_of, status_parts
from gpuco.schedule.blockers import blockers_of

ERRORS_KEPT = 5000
MOST_SUBQUEUES = 1000  # that are checked for blockers; the agent does nothing else meanwhile

# By job and the time of its end. Searching a long log takes as long as all the rest of a `status`.
_errors: weakref.WeakKeyDictionary[Agent, dict[tuple[int, float], str | None]] = weakref.WeakKeyDictionary()


async def status(caller: NodeCaller, query: StatusQuery) -> AsyncIterator[list[StatusPart]]:
    async def add_errors(runs: list[PackedRun]) -> None:
        for run in runs:
            run["error"] = await _error_of(caller, int(run["id"]), run["ended_at"] or 0.0)

    period = period_of(caller, query)
    async for parts in status_parts(caller, query, period, add_errors):
        yield parts
    note_look(caller, query, period)
    yield [{"problems": _problems(caller.queue), "blocked": _blocked(caller, query.from_clusters_too)}]


async def errors(caller: NodeCaller, jobs: tuple[int, ...]) -> list[JobError]:
    """Give a cluster the errors that ended these jobs, but none of a job that is gone or another user's."""
    store = caller.queue.store.jobs
    users, ends_at = store.column_of("user", jobs), store.column_of("ended_at", jobs)
    own = [job_id for job_id, user in users.items() if caller.viewer in (None, user) and ends_at[job_id]]
    return [{"id": job_id, "error": await _error_of(caller, job_id, ends_at[job_id])} for job_id in own]


async def _error_of(caller: NodeCaller, job_id: int, ended_at: float) -> str | None:
    known, key = _errors.setdefault(caller.queue, {}), (job_id, ended_at)
    if key not in known:
        await asyncio.sleep(0)
        if len(known) >= ERRORS_KEPT:
            del known[next(iter(known))]
        try:
            known[key] = show(caller, str(job_id))["error"]
        except NoSuchJobError:  # it was removed meanwhile
            return None
    return known[key]


def _blocked(caller: NodeCaller, from_clusters_too: bool) -> list[BlockedJobs]:
    snapshot = caller.queue.core.cycle.snapshot
    subqueues = (
        [job for job in entry.jobs if from_clusters_too or not job.origin]
        for entry in snapshot.line.entries.values()
        if entry.jobs[0].kind.user == caller.user
    )
    asked = ((jobs, blockers_of(snapshot, jobs[0])) for jobs in itertools.islice(subqueues, MOST_SUBQUEUES) if jobs)
    return blocked_jobs(caller, ((jobs, blockers.reason()) for jobs, blockers in asked if blockers))


def _problems(agent: Agent) -> list[NodeProblem]:
    drain, gpus = agent.node.drain, dict[tuple[str, str], list[int]]()
    if problem := agent.problem():
        gpus["node_problem", problem] = []
    if drain.whole_node:
        gpus["node_drained", because("node_drained", note=drain.reasons.get("")).text] = []
    gpus |= {(reason.code, reason.text): [] for reason in agent.node.gone_card_reasons}
    for server in server_views(agent.node, agent.loans):
        if server["problem"] or server["state"] == "lent":  # whoever uses the server is without it
            code = "server_problem" if server["problem"] else "server_lent"
            gpus[code, f"the server {server['name']} {server['text']}"] = server["gpus"]
    for card in card_views(agent.core):
        found = [(each["code"], each["text"]) for each in card["alerts"] if each["code"] in CARD_ALERTS]
        is_with_its_node = drain.whole_node and card["reason_code"] in ("drained", "draining")
        if card["reason_code"] in CARD_PROBLEMS and not is_with_its_node:
            found.append((card["reason_code"], card["reason"]))
        for key in found:
            gpus.setdefault(key, []).append(int(card["index"]))
    return [{"code": code, "text": text, "node": None, "gpus": its} for (code, text), its in gpus.items()]
