"""The keys by which jobs are found among very many, and by which the same work is known."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from gpuco.client.snapshot.hook.kinds import is_code
from gpuco.client.snapshot.inputs import input_key, local_text
from gpuco.model.job import Job
from gpuco.queue.store.documents import digest


def sweep_key_of(job: Job) -> int:
    """Return the key that is equal for jobs that differ only in their arguments. The core need not see them all."""
    return digest((job.kind, job.request, job.group if job.request.max_running else None))


def identity_of_origin(user: str, token: str) -> int:
    return digest(f"{user} {token}")


def identity_of(user: str, directory: str, argv: Sequence[str], variables: dict[str, str]) -> int:
    """Return the key that is equal for jobs with the same command. `variables` are what else they are given."""
    return digest((user, directory, argv, sorted(variables.items())))


def inputs_among(files: Mapping[str, str], directory: str) -> dict[str, str]:
    """Return the digests of the scripts and configs among a command's files, as `Job.inputs` has them."""
    paths = {os.path.normpath(os.path.join(directory, path)): digest for path, digest in files.items()}
    return {input_key(local_text(path)): digest for path, digest in paths.items() if is_code(path)}


def has_same_inputs(earlier: Job, new: Job) -> bool:
    """A file that only one of them has was made by a job, as a generated config is."""
    is_trial = earlier.request.purpose == "trial"
    return not is_trial and all(new.inputs.get(key, digest) == digest for key, digest in earlier.inputs.items())
