"""Takes jobs from the lab's head. What runs, and as whom, comes from their seals and never from the head's word."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from dataclasses import fields, replace

from gpuco.agent.handlers import member
from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import acting_for, lab_of
from gpuco.agent.seals.cipher import BadSealError
from gpuco.agent.seals.packs import sealed_sizes
from gpuco.agent.seals.sealed_work import Cards, SealedCode, Work, open_work
from gpuco.agent.seals.users import job_user, look_up
from gpuco.client.snapshot.transfer import checked_names
from gpuco.common.errors import GpucoError, InputError, NotAllowedError
from gpuco.model.job import LabCopy, Owner, Request
from gpuco.model.lab import HandoverFacts, Id, JobSeals
from gpuco.model.options import RequestOptions
from gpuco.model.plain import Count, Seconds
from gpuco.protocol.replies.lab import HandedOver
from gpuco.queue.code_store import make_store
from gpuco.queue.handlers import changes, edit, handed_over, submit
from gpuco.queue.handlers.caller import FromLab
from gpuco.queue.handlers.findings import Findings
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.records import JobRecord
from gpuco.server.access import Peer

# The other fields of a request only tell the scheduler about the job, and the head may set them.
USERS_FIELDS = {
    *(each.name for each in fields(RequestOptions)),
    *("fraction", "purpose", "attached", "is_worker", "requeue_at_reboot", "time_set_by", "uses_services"),
}
FILLED_BY_RULES = ("ram_mib", "project", "time_limit_s")
REFUSALS_KEPT_S, LOCK_RETRY_S = 600.0, 0.05  # real time
LOCK_TRIES = 40
NOBODY = Owner(-1, -1, ())


async def hand_over(
    head: NodeCaller, seals: JobSeals, facts: HandoverFacts, resources: Request, files: dict[str, str]
) -> HandedOver:
    """Queue the job, unless it first needs code. There is one job for a token, however often that is sent."""
    lab = lab_of(head)
    try:
        return await _hand_over(head, seals, facts, resources, files)
    except (GpucoError, OSError) as error:
        if (job_id := member.job_of_origin(head, facts.token)) is not None:
            return {"id": job_id, "sizes": {}, "offsets": {}}
        refusal = error if isinstance(error, GpucoError) else GpucoError(f"its store of code failed: {error.strerror}")
        if facts.token not in lab.refusals:
            lab.refusals[facts.token] = refusal
            asyncio.get_running_loop().call_later(REFUSALS_KEPT_S, lab.refusals.pop, facts.token)
        raise refusal from None


async def write_sealed_packs(
    head: NodeCaller, uid: Id, spans: dict[str, tuple[Id, ...]], pieces: tuple[str, ...]
) -> None:
    """Take pieces of the packs that a hand-over has asked for. Others are dropped: the next one asks again."""
    lab = lab_of(head)
    user, sizes = lab.awaited_packs.get(uid, (None, {}))
    if user and all(len(span) == 2 and sum(span) <= sizes.get(name, 0) for name, span in spans.items()):
        with contextlib.suppress(OSError, ValueError):
            checked_names(spans)
            await head.queue.ports.threads.run(functools.partial(lab.packs_of(user).write_sealed, spans, pieces))


def pass_edit_on(head: NodeCaller, job: Count, context: str, batch: str, seal: str) -> changes.Changes:
    """Give a running job its latest edit, as the user who made that."""
    lab, (record, copy) = lab_of(head), lab_copy(head, job)
    work = open_work(lab.seals, context, batch, seal)
    # The next edit has the same count if the head has failed to store the last one.
    if work.job.key != copy.key or not (edits := work.job.edits) or edits.count < copy.edits:
        raise BadSealError
    editor = acting_for(head, look_up(edits.editor, lab.node), FromLab(record.job.lab_id or 0))
    own_fields = tuple(edit.EDITABLE_WHILE_RUNNING.intersection(edits.last_fields) - {"max_running"})
    reply = edit.edit(editor, (str(job),), edits.resources, own_fields, name=edits.name)
    with head.queue.changing():
        head.queue.store.jobs.set_command(job, replace(record.command, lab_copy=replace(copy, edits=edits.count)))
    return reply


def cancel(
    head: NodeCaller, jobs: tuple[str, ...], grace_s: Seconds | None = None, hopeless: str | None = None
) -> changes.Changes:
    """Cancel jobs of the lab in their owners' names. The head knows who really did."""
    replies = []
    for job_id in head.job_ids(jobs):
        owner = acting_for(head, Peer(NOBODY, lab_copy(head, job_id)[0].job.kind.user), FromLab())
        replies += changes.cancel(owner, (str(job_id),), grace_s=grace_s, hopeless=hopeless)
    return replies


async def clean(head: NodeCaller, jobs: tuple[Count, ...]) -> None:
    """Remove the copies, with their logs, of jobs that have been removed from the lab's queue."""
    copies = head.queue.store.jobs.ids_where(f"id IN {LISTED} AND json_extract(job, '$.lab_id')", listed(jobs))
    if copies:
        await changes.clean(head, tuple(map(str, copies)))


def lab_copy(head: NodeCaller, job_id: int) -> tuple[JobRecord, LabCopy]:
    record = head.record(str(job_id))
    if not record.command.lab_copy:
        raise NotAllowedError(f"Job {job_id} did not come from the lab.")
    return record, record.command.lab_copy


async def _hand_over(
    head: NodeCaller, seals: JobSeals, facts: HandoverFacts, request: Request, files: dict[str, str]
) -> HandedOver:
    lab, agent = lab_of(head), head.queue
    work = open_work(lab.seals, seals.context, seals.batch, seals.job)
    user, code = work.context.user, work.checked_code(lab.seals.open(SealedCode, seals.code))
    peer = job_user(user, lab.node, work.context.gid)
    is_its_place = work.batch.places == lab.seals.digest(user, seals.places)
    has_that_part = facts.part < work.resources.nodes + work.resources.servers
    is_named_well = facts.job_id and facts.token.isascii() and facts.token.isalnum()
    if not (is_its_place and has_that_part and is_named_well and work.resources.node in (None, lab.node.name)):
        raise BadSealError
    if (job_id := member.job_of_origin(head, facts.token)) is not None:
        return {"id": job_id, "sizes": {}, "offsets": {}}
    if lack := (await lab.places.lacks([seals.places]))[0]:
        raise GpucoError(lack)
    with contextlib.ExitStack() as stack:
        if code.sizes:
            make_store(agent, user.uid, peer.owner.gid)
            await _keep_from_deletion(stack, head, code)
            install = functools.partial(lab.packs_of(user).install, code.sizes, peer.owner.gid)
            if offsets := await agent.ports.threads.run(install):
                sizes = sealed_sizes({name: code.sizes[name] for name in offsets})
                lab.awaited_packs[user.uid] = user, lab.awaited_packs.get(user.uid, (user, {}))[1] | sizes
                return {"id": None, "sizes": sizes, "offsets": offsets}
            lab.awaited_packs.pop(user.uid, None)
        if refusal := lab.refusals.get(facts.token):
            raise refusal
        if lab.is_leaving:  # its bid was from before that, and the head may be about to let it go
            raise GpucoError("it is leaving the lab")
        return {"id": _submit(head, peer, work, code, facts, request, files), "sizes": {}, "offsets": {}}


async def _keep_from_deletion(stack: contextlib.ExitStack, head: NodeCaller, code: SealedCode) -> None:
    """The store's user can hold its lock for ever, and the head places no other job until it has an answer."""
    for _ in range(LOCK_TRIES):
        with contextlib.suppress(BlockingIOError):
            return stack.enter_context(lab_of(head).packs_of(code.user).kept_from_deletion())
        await asyncio.sleep(LOCK_RETRY_S)
    raise GpucoError("another process has locked its user's store of code")


def _submit(
    head: NodeCaller,
    peer: Peer,
    work: Work,
    code: SealedCode,
    facts: HandoverFacts,
    request: Request,
    files: dict[str, str],
) -> int:
    lab, whole, edits = lab_of(head), work.resources, work.job.edits
    if request.project not in (None, whole.project, *head.queue.node.config.projects):
        raise InputError("The job's project is no longer in the lab's config. Give it another with `gpuco edit`.")
    cards, is_server = work.cards, facts.part >= whole.nodes
    if whole.is_gang and cards.all_gpus:  # as many as the smallest of its nodes has
        cards = Cards(request.gpus)
    gpus = whole.gpus if cards.gpus is None else cards.gpus
    resources = _with_heads_word(handed_over.request_of_part(replace(whole, gpus=gpus), facts.part), request)
    copy = LabCopy(work.job.key, edits.count if edits else 0, facts.part, whole.nodes, whole.servers, gpus)
    name = edits.name if edits else None
    named = {*work.job.command.files, *work.job.command.argv}  # a retry may have found more of them, and none other
    files = {path: digest for path, digest in files.items() if path in named}
    command = replace(work.job.command, files=files, findings=Findings())  # the request has what was found
    context = replace(work.context.context, git_commit=code.git_commit)
    cards = Cards(0) if is_server else cards
    reply = submit.submit(
        acting_for(head, peer, FromLab(facts.job_id, copy, name, facts.waited_s, facts.shares_users_card)),
        (handed_over.command_on_node(command, facts, whole),),
        handed_over.context_on_node(context, facts, lab.node.name, head.queue.home.chosen),
        cards.gpus,
        cards.all_gpus,
        cards.on,
        resources,
        handed_over.options_on_node(work.options_with(code), facts, whole),
    )
    return int(reply["ids"][0])


def _with_heads_word(sealed: Request, heads: Request) -> Request:
    """Return what the user asked for, with what the lab's rules and the job's earlier runs have added."""
    own = {name: getattr(sealed, name) for name in USERS_FIELDS}
    own |= {name: getattr(heads, name) for name in FILLED_BY_RULES if own[name] is None}
    if heads.time_set_by != "admin":  # an extension ends with its owner's retry
        own["time_set_by"] = heads.time_set_by
    if not heads.stop_early:  # as after a retry of a run that was stopped early
        own["stop_early"] = None
    request = replace(heads, **own, on=())
    return request.alone if heads.exclusive else request
