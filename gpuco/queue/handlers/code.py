"""Requests about the code that jobs run, and the giving of newer code to stored jobs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuco.client.snapshot.hook.packs import pack_path
from gpuco.client.submission import from_wire, to_wire
from gpuco.common.errors import GpucoError, InputError
from gpuco.integrations.slurm.script import script_text
from gpuco.model.job import Command, Job, KeptCode, fingerprint_of
from gpuco.protocol.replies.jobs import CodeStore
from gpuco.queue.code_store import make_store
from gpuco.queue.dependencies import earlier_runs
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.commands import JobCommand, SubmitContext
from gpuco.queue.handlers.findings import refuse_what_cannot_hold, with_findings
from gpuco.queue.store import Store
from gpuco.queue.store.records import JobRecord, NewJob

MAX_PACKS = 1000


@dataclass(frozen=True)
class Renewal:
    """The code as it is now, for stored jobs of one submission."""

    ids: tuple[int, ...]
    jobs: tuple[JobCommand, ...]
    code: KeptCode | None = None
    git_commit: str | None = None
    batch_script: str | None = None
    directory: str = ""
    code_seal: str | None = None  # for a lab's head


def open_code_store(caller: Caller) -> CodeStore:
    """Make the caller's store, which a user of a system agent cannot."""
    caller.require_submit_right()
    with contextlib.suppress(OSError):  # the caller finds that out as it writes, and says so
        make_store(caller.queue, _uid_of(caller), caller.peer.owner.gid)
    folder = caller.queue.home.code_of(_uid_of(caller))
    return {"folder": to_wire(folder), "is_live_by_default": caller.queue.node.config.jobs.live_code}


def check_code(caller: Caller, code: KeptCode) -> None:
    if len(code.packs) > MAX_PACKS or not all(pack.isascii() and pack.isalnum() for pack in code.packs):
        raise InputError("The request names no valid snapshot.")
    if not all(os.path.lexists(pack_path(caller.queue.home.code_of(_uid_of(caller)), pack)) for pack in code.packs):
        raise GpucoError("The snapshot of the code is gone. Repeat the command.")


def inherited_runs(caller: Caller, context: SubmitContext, code: KeptCode) -> tuple[tuple[float, float], ...]:
    """If a job passes its own code on, return when the jobs ran that it comes after, as their configs count too."""
    store, parent_id = caller.queue.store, context.environment.get("GPUCO_JOB_ID", "")
    parent = store.jobs.get(int(parent_id[:18])) if parent_id.isdecimal() else None
    if not (parent and parent.command.code == code):
        return ()
    return parent.command.earlier_runs or tuple(earlier_runs(store, parent.batch_id))


def _uid_of(caller: Caller) -> int:
    return caller.peer.owner.uid if caller.queue.node.has_users else os.geteuid()


def renewed_ids(renewals: Sequence[Renewal]) -> set[int]:
    return {job_id for renewal in renewals for job_id in renewal.ids}


def renew(caller: Caller, renewals: Sequence[Renewal], job_ids: Collection[int]) -> dict[int, bool]:
    """Give the new code to those of these jobs that are the caller's. Call it in a transaction.

    Return whether the code of each has changed.
    """
    store, renewed = caller.queue.store, {}
    for record, renewal, found in _matched(caller, renewals, job_ids):
        job, command = record.job, record.command
        refuse_what_cannot_hold(caller, job.request, [found.findings])
        bare = replace(job.request, in_container=False, card_choices=(), framework=None, stops_by_clock=False)
        request = with_findings(bare, found.findings)
        job = replace(job, request=request, fingerprint=fingerprint_of(found.files), inputs=found.inputs)
        command = replace(command, files=found.files, code=renewal.code, git_commit=renewal.git_commit)
        command = replace(command, code_seal=renewal.code_seal)
        if command.slurm and renewal.batch_script is not None:
            text = script_text(from_wire(renewal.batch_script), command.argv[command.slurm.script_position])
            command = replace(command, slurm=replace(command.slurm, script_text=text))
        _store_anew(store, record, job, replace(command, submitted_wall_at=caller.queue.clock.wall_time()))
        renewed[job.id] = _version_of(command) != _version_of(record.command)
    return renewed


def _version_of(command: Command) -> tuple[str | None, str | None]:
    return command.code.version if command.code else None, command.slurm.script_text if command.slurm else None


def renew_like(store: Store, twins: dict[int, NewJob]) -> None:
    """Give stored jobs the code of new ones that have the same commands."""
    for record in store.jobs.get_all(list(twins)):
        job, command = twins[record.job.id][:2]
        request = replace(
            record.job.request, framework=job.request.framework, stops_by_clock=job.request.stops_by_clock
        )
        own_job = replace(record.job, request=request, fingerprint=job.fingerprint, inputs=job.inputs)
        fields = {
            name: getattr(command, name)
            for name in ("files", "code", "code_seal", "git_commit", "submitted_wall_at", "slurm")
        }
        _store_anew(store, record, own_job, replace(record.command, **fields))


def _matched(
    caller: Caller, renewals: Sequence[Renewal], job_ids: Collection[int]
) -> Iterator[tuple[JobRecord, Renewal, JobCommand]]:
    for renewal in renewals:
        if renewal.code:
            check_code(caller, renewal.code)
        found = dict(zip(renewal.ids, renewal.jobs, strict=False))
        for record in caller.queue.store.jobs.get_all([job_id for job_id in found if job_id in job_ids]):
            if record.job.kind.user == caller.user:
                yield record, renewal, found[record.job.id]


def _store_anew(store: Store, record: JobRecord, job: Job, command: Command) -> None:
    store.jobs.update(job)
    store.jobs.set_command(job.id, command)
    if command.code:
        store.code.add_kept(record.batch_id, command.code)
