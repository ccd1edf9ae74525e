"""Gives stored jobs the code as it is now, for `retry` and `edit`.

`gpuco retry` gives your present code also to the sweep's held jobs, and to the dependants that come back. It reads an
sbatch script again, but keeps the `#SBATCH` options. It is refused if the job's script is gone. When an administrator
retries your job, it keeps the code that it had.
"""

from __future__ import annotations

import os

from gpuco.client.connection import REPLY_TIMEOUT_S, call
from gpuco.client.snapshot.inputs import local_text, read_current
from gpuco.client.snapshot.several import Snapshots
from gpuco.client.submission import Submission, from_wire, to_wire
from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_BATCH_SCRIPT_BYTES
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.common.paths import Home
    from gpuco.protocol.replies.jobs import Change, StoredBatch
    from gpuco.protocol.requests import Request


def call_with_current_code(
    home: Home, request: Request[list[Change]], may_lack_script: bool = False, **arguments: Any
) -> list[Change]:
    """Send a `retry` or an `edit`, with a new snapshot for each of the caller's jobs that it will apply to.

    With `may_lack_script`, a job whose sbatch script is gone keeps its stored copy.
    """
    if home.via:  # their code is on that node
        arguments |= {"may_lack_script": True} if may_lack_script else {}
        return call(home, request, REPLY_TIMEOUT_S, current_code=True, **arguments)
    chosen = {name: arguments[name] for name in ("jobs", "all_mine", "states") if name in arguments}
    with Snapshots(home) as snapshots:
        renewals = []
        for batch in call(home, requests.JOBS_CODE, is_retry=request == requests.RETRY, **chosen):
            stored_script = _stored_script_if_gone(batch) if may_lack_script else None
            submission = _submission_of(batch, request, stored_script)
            snapshot = snapshots.take(submission, {"snapshot": True})
            renewal = {"ids": [job["id"] for job in batch["jobs"]], "jobs": submission.jobs, "code": snapshot.code}
            renewal["directory"] = batch["directory"]
            renewal["git_commit"] = submission.request()["context"].get("git_commit")
            if stored_script:
                renewal["batch_script"] = stored_script
            elif script := batch["batch_script"]:
                path = os.path.join(submission.directory, local_text(script))
                remedy = "Put it back, or use `gpuco retry --same-code`."
                renewal["batch_script"] = to_wire(read_batch_script(path, remedy))
            renewals.append(renewal)
        return call(home, request, REPLY_TIMEOUT_S, renewals=renewals, **arguments)


def require_current_code(batch: StoredBatch, other_remedy: str = "") -> None:
    """Refuse jobs whose code came with `--host`, unless that of the same project has come again."""
    if batch["has_sent_code"]:
        from gpuco.client import host_call

        host_call.require_code_for(local_text(batch["directory"]), batch["label"], other_remedy)


def _stored_script_if_gone(batch: StoredBatch) -> str | None:
    script = batch["batch_script"]
    is_gone = script and read_current(os.path.join(local_text(batch["directory"]), local_text(script)), 1) is None
    return batch.get("stored_script") if is_gone else None


def _submission_of(batch: StoredBatch, request: str, stored_script: str | None) -> Submission:
    remedy = " `gpuco retry --same-code` runs the code that it had." if request == requests.RETRY else ""
    require_current_code(batch, remedy)
    environment = {from_wire(name): from_wire(value) for name, value in batch["environment"].items()}
    script = batch["batch_script"] and local_text(batch["batch_script"])
    try:
        submission = Submission(environment, local_text(batch["directory"]), checks_programs=False, script=script)
        submission.script_text = stored_script or batch["script_text"]
        for job in batch["jobs"]:
            parameters = {name: local_text(value) for name, value in job["parameters"].items()}
            submission.add(list(map(local_text, job["argv"])), None, parameters)
            if job["script"] and not stored_script and job["script"] not in submission.jobs[-1]["files"]:
                raise InputError(f"Its script {local_text(job['script'])} is gone.")
    except InputError as error:
        raise InputError(f"Job {batch['label']} cannot take the code as it is now. {error}{remedy}") from None
    return submission


def read_batch_script(path: str, remedy: str) -> bytes:
    if (content := read_current(path, MAX_BATCH_SCRIPT_BYTES + 1)) is None:
        raise InputError(f"Cannot read the job's script {path}. {remedy}")
    return content
