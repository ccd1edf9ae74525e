"""Runs a notification for the lab's head, which can neither read its line nor run anything as its user."""

from __future__ import annotations

import asyncio
import re
from pathlib import Path

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.seals.cipher import BadSealError
from gpuco.agent.seals.sealed_work import SealedBatch, SealedContext, SealedNotify, SealedPlaces
from gpuco.agent.seals.users import job_user
from gpuco.common.errors import GpucoError
from gpuco.model.job import Command, Job, Kind, Owner
from gpuco.protocol.replies.lab import NoticeSent
from gpuco.queue.notifier import has_run, journal_name
from gpuco.queue.notify_line import line_for
from gpuco.queue.store.records import JobRecord

VARIABLES = {
    f"GPUCO_{name}"
    for name in ("JOB_ID", "JOB_NAME", "STATE", "EXIT_CODE", "MESSAGE", "WARNING", "GROUP", "VERDICT", "LEVEL")
}
TOKENS_KEPT = 200


async def send_notice(
    head: NodeCaller, token: str, context: str, batch: str, places: str, line: str, variables: dict[str, str]
) -> NoticeSent:
    """Run it once for this token, also if the head hangs up meanwhile, or asks again."""
    lab, agent = lab_of(head), head.queue
    sealed, notify = lab.seals.open(SealedContext, context), lab.seals.open(SealedNotify, line)
    its_batch, user = lab.seals.open(SealedBatch, batch), sealed.user
    belongs = (its_batch.submission, its_batch.places, notify.user) == (
        sealed.submission,
        lab.seals.digest(user, places),
        user,
    )
    if not (belongs and variables.keys() <= VARIABLES and re.fullmatch(r"[a-z0-9-]{1,60}", token)):
        raise BadSealError
    owner = job_user(user, lab.node, sealed.gid).owner
    log_path = agent.home.notify_log_of(name := f"lab-{token}")
    is_where_typed = lab.seals.open(SealedPlaces, places).typed_on == lab.node.name
    if not is_where_typed and (lack := (await lab.places.lacks([places]))[0]):
        raise GpucoError(lack)
    if name not in lab.notices:
        told = {key: lab.seals.with_excerpts(text, user.__eq__).replace("\0", "") for key, text in variables.items()}
        environment = sealed.context.environment | told
        _remember(head, name)
        lab.notices[name] = asyncio.ensure_future(
            _run(head, name, _record(sealed, owner), notify.line, environment, log_path)
        )
        lab.notices[name].add_done_callback(lambda _: lab.notices.pop(name))
    return {"problem": await asyncio.shield(lab.notices[name]), "log": log_path}


async def _run(
    head: NodeCaller, name: str, record: JobRecord, target: str, environment: dict[str, str], log_path: str
) -> str | None:
    supervisors = head.queue.supervisors
    if await has_run(supervisors.launcher, journal_name(name)):
        return None
    return await supervisors.run_line(record, f"notice-{name}", *line_for(target, environment), log_path)


def _remember(head: NodeCaller, name: str) -> None:
    """Keep its journal across restarts, and drop that and the log of the oldest."""
    agent = head.queue
    if name not in (names := [*agent.store.notices.of_lab()]):
        names.append(name)
        with agent.store.transaction:
            agent.store.notices.set_of_lab(names[-TOKENS_KEPT:])
        for old in names[:-TOKENS_KEPT]:
            agent.supervisors.launcher.remove(journal_name(old))
            Path(agent.home.notify_log_of(old)).unlink(missing_ok=True)


def _record(sealed: SealedContext, owner: Owner) -> JobRecord:
    """Return a job that stands for the submission, which may never have had one on this node."""
    context = sealed.context
    command = Command(
        argv=(),
        directory=context.directory,
        umask=context.umask,
        limits=context.limits,
        cpus=(),
        niceness=context.niceness,
        program="",
        script="",
        files={},
        owner=owner,
    )
    job = Job(0, "", Kind(sealed.user.name, context.directory, ""), sealed.at)
    return JobRecord(job, "done", command, (), 0, None, None)
