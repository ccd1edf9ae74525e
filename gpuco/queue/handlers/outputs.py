"""Keeps two unfinished jobs from having one --output, since the later would empty what the earlier wrote."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from gpuco.client.output_file import OWN_FILE_REMEDY, is_device
from gpuco.common.errors import InputError
from gpuco.model.job import OPEN_STATES, Command, Owner
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.store.documents import LISTED, listed, load
from gpuco.queue.store.job_rows import in_states

_WRITES = f"{in_states(OPEN_STATES)} AND instr(command, 'output\":')"
# As `_file_of`. A job that an earlier release stored has no real path.
_FILE = (
    "replace(coalesce(json_extract(command, '$.real_output'),"
    " CASE WHEN json_extract(command, '$.output') LIKE '/%' THEN '' ELSE json_extract(command, '$.directory') || '/'"
    " END || json_extract(command, '$.output')), '{id}', ? || id)"
)


def check_new_outputs(caller: Caller, commands: list[Command], is_from_cluster: bool) -> None:
    if commands and (commands[0].output or commands[0].real_output):
        # A cluster keeps its own jobs apart, and one of them may come back while its last attempt is still being ended.
        among = "json_extract(job, '$.origin') IS NULL" if is_from_cluster else "1"
        _check(caller, dict(enumerate(commands, caller.queue.store.jobs.next_id())), among, OWN_FILE_REMEDY)


def check_retried_outputs(caller: Caller, now: float) -> None:
    """Check the jobs that have just been queued again, with the dependants that they have brought back."""
    jobs = caller.queue.store.jobs
    texts = jobs.column_of("command", jobs.ids_where(f"{_WRITES} AND ready_at = ?", now))
    commands = {job_id: load(Command, text) for job_id, text in texts.items()}
    _check(caller, commands, "1", "Retry it when the other has ended.")


def _check(caller: Caller, commands: Mapping[int, Command], among: str, remedy: str) -> None:
    store, writers = caller.queue.store, dict[str, Command]()
    for job_id, command in commands.items():
        if not (file := _file_of(command, store.label(job_id))):
            continue
        if (first := writers.setdefault(file, command)) is not command and not _may_share(first, command):
            raise InputError(f"Several of these jobs would write {command.output or first.output}. {remedy}")
    if not writers:
        return
    condition = f"{_WRITES} AND {among} AND {_FILE} IN {LISTED}"
    for job_id in store.jobs.ids_where(condition, store.id_prefix, listed(writers)):
        other = None if job_id in commands else store.jobs.get(job_id)
        if not other or not (ours := writers.get(file := _file_of(other.command, store.label(job_id)))):
            continue
        if _may_share(ours, other.command):
            continue
        if not (ours.owner and other.command.owner) or ours.owner.uid == other.command.owner.uid:
            raise InputError(f"Job {store.label(job_id)} writes {ours.output or file} too, and has not ended. {remedy}")
        # Otherwise anyone could probe for another's paths, or block them.
        if _may_write(ours.owner, file) and _may_write(other.command.owner, file):
            raise InputError(f"Another user's job writes {ours.output or file} too, and has not ended. {remedy}")


def _file_of(command: Command, label: int | str) -> str:
    """Return the file that the job's output goes to, or "" if there is none to keep apart."""
    file = command.real_output
    if file is None:
        file = os.path.join(command.directory, command.output) if command.output else ""
    return "" if is_device(file) else file.replace("{id}", str(label))


def _may_share(one: Command, other: Command) -> bool:
    """Whether both have the file from #SBATCH -o, which Slurm lets jobs share."""
    return not (one.output or other.output)


def _may_write(owner: Owner, file: str) -> bool:
    """Whether the user can reach and write the file, or make it, as the modes say."""
    rights = 0
    for path in (*reversed(Path(file).parents), Path(file)):
        try:
            status = path.stat()
        except (OSError, ValueError):
            break
        shift = 6 if status.st_uid == owner.uid else 3 if status.st_gid in (owner.gid, *owner.groups) else 0
        rights = status.st_mode >> shift if owner.uid else os.W_OK | os.X_OK
        if str(path) != file and not rights & os.X_OK:
            return False
    return bool(rights & os.W_OK)
