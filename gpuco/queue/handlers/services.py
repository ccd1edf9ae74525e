"""Checks the services that a submission names."""

from __future__ import annotations

from collections.abc import Iterable

from gpuco.common.errors import InputError
from gpuco.model.job import OPEN_STATES
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import in_states

MAX_SERVICES = 100


def services_named(caller: Caller, references: tuple[str, ...]) -> tuple[int, ...]:
    """Return the jobs of --after-ready."""
    if not references:
        return ()
    store = caller.queue.store
    if store.id_prefix:
        raise InputError(
            "--after-ready does not work in a cluster's or a lab's queue. Submit the --service and this job on one "
            "node, without --cluster or --node."
        )
    job_ids = caller.job_ids(caller.with_names_resolved(references), removed_since=caller.queue.clock.now())
    if not job_ids:
        raise InputError("--after-ready names a group that has no jobs. Give the id of a --service.")
    if len(job_ids) > MAX_SERVICES:
        raise InputError(f"A job can wait for at most {MAX_SERVICES} services. Name fewer with --after-ready.")
    for job_id, job in sorted(store.outcomes.jobs(job_ids).items()):
        if not job.request.is_service:
            raise InputError(
                f"Job {job_id} is no service, so it is never ready. Use --after {job_id} to wait for its success, "
                "or submit it with --service."
            )
    return tuple(job_ids)


def hint_at_readiness(caller: Caller, job_ids: Iterable[int]) -> None:
    """Tell one who waits for a service's success that this may never come."""
    store, is_service = caller.queue.store, "json_extract(job, '$.request.is_service')"
    condition = f"id IN {LISTED} AND +{in_states(OPEN_STATES)} AND {is_service}"
    for job_id in store.jobs.ids_where(condition, listed(job_ids), most=1):
        remedy = "" if store.id_prefix else f" To start once it is ready, give --after-ready {job_id} instead."
        caller.tell(f"job {store.label(job_id)} is a service, and --after waits until it has exited.{remedy}")
