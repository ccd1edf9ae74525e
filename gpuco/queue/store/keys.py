"""The two keys by which jobs are found among very many."""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.model.job import Job
from gpuco.queue.store.documents import digest


def sweep_key_of(job: Job) -> int:
    """Return the key that is equal for jobs that differ only in their arguments. The core need not see them all."""
    return digest((job.kind, job.request, job.group if job.request.max_running else None))


def identity_of_origin(user: str, token: str) -> int:
    return digest(f"{user} {token}")


def identity_of(user: str, directory: str, argv: Sequence[str], variables: dict[str, str]) -> int:
    """Return the key that is equal for jobs that do the same work. `variables` are parameters not in the command."""
    return digest((user, directory, argv, sorted(variables.items())))
