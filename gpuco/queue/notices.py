"""Stores notifications. A --notify command gets its facts in variables, so that none can become shell code.

- `GPUCO_MESSAGE`: What happened, in one line.
- `GPUCO_STATE`: `done`, `failed`, `cancelled` or `held`. For a warning it is `running`.
- `GPUCO_JOB_NAME`: The name of the job, or of the group.
- `GPUCO_JOB_ID`: The job's id, in a message about one job.
- `GPUCO_EXIT_CODE`: The job's exit code. It is empty if there is none.
- `GPUCO_GROUP`: The group, in a message about a whole group.
- `GPUCO_WARNING`: The code of a warning: `stalled` or `not_finite`. `notify.jobs` also gets `idle_warning` and
  `reservation_warning`.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.common.text import printable
from gpuco.common.units import tally_text
from gpuco.model.job import Job
from gpuco.protocol.reasons import AnyReason
from gpuco.protocol.rows import LONGEST_NAME
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.records import GroupRecord, JobRecord

WARNINGS_OF_A_GROUP = 10  # until it has ended


def of_jobs(store: Store, ended_ids: Sequence[int]) -> None:
    wanted = store.jobs.ids_where(f"id IN {LISTED} AND json_type(command, '$.notify') = 'text'", listed(ended_ids))
    for record in store.jobs.get_all(wanted) if wanted else ():
        job, outcome = record.job, record.attempts[-1].outcome if record.attempts else None
        variables = {
            "GPUCO_JOB_ID": str(store.label(job.id)),
            "GPUCO_JOB_NAME": job.name,
            "GPUCO_STATE": record.state,
            "GPUCO_EXIT_CODE": "" if outcome is None or outcome.exit_code is None else str(outcome.exit_code),
            "GPUCO_MESSAGE": printable(f"{_subject(store, record)}: {record.reason and record.reason.text}"),
        }
        store.notices.add(job.id, record.command.notify or "", variables)


def of_hold(store: Store, job_id: int) -> None:
    """Tell of a job that is held for its code. Of a sweep, only the first is told of."""
    (record,) = store.jobs.get_all([job_id])
    if record.command.notify:
        of_jobs(store, [job_id])
        return
    group = store.groups.get(record.job.group or 0)
    if group and record.reason and store.jobs.count_where("mark = 'code' AND group_id = ?", group.id) == 1:
        of_group(store, group, f"job {store.label(job_id)} is {record.reason.text}")


def of_held_jobs(store: Store, group: GroupRecord, job_ids: Sequence[int], reason: AnyReason) -> None:
    """Tell once that the rest of a group is held: through its own --notify, or else its first job's."""
    if group.notify:
        of_group(store, group, held_because=f"the rest is {reason.text}")
    else:
        of_jobs(store, job_ids[:1])


def of_warning(store: Store, job: Job, line: str, warning: AnyReason, more: str = "") -> None:
    (record,) = store.jobs.get_all([job.id])
    message = printable(f"{_subject(store, record)}: {warning.text}{more}")
    variables = {"GPUCO_JOB_ID": str(store.label(job.id)), "GPUCO_JOB_NAME": job.name, "GPUCO_STATE": "running"}
    store.notices.add(job.id, line, variables | {"GPUCO_WARNING": warning.code, "GPUCO_MESSAGE": message})


def of_trouble(store: Store, job_id: int, warning: AnyReason) -> None:
    """Tell a running job's own --notify, or its group's, of a warning. Of a sweep, only the first few are told of."""
    (record,) = store.jobs.get_all([job_id])
    group = store.groups.get(record.job.group or 0)
    if record.command.notify:
        of_warning(store, record.job, record.command.notify, warning)
    elif group and group.notify and (count := store.groups.count_warning(group.id)) <= WARNINGS_OF_A_GROUP:
        is_last = count == WARNINGS_OF_A_GROUP
        of_warning(
            store, record.job, group.notify, warning, f". For more of {group.label}, see `gpuco status`" * is_last
        )


def of_group(store: Store, group: GroupRecord, held_because: str | None = None) -> None:
    if not (group.notify and group.notify_as):
        return
    counts = store.outcomes.tally(group.id)
    stopped = counts.pop("stopped_early")
    unsuccessful = "failed" if counts["failed"] else "cancelled" if counts["cancelled"] else None
    noted = "group_id = ? AND state = 'done' AND reason_code = 'finished' AND reason != '\"finished\"'"
    not_finite = store.jobs.count_where(noted, group.id)
    remarks = (stopped and f"{stopped} stopped early", not_finite and f"{not_finite} with a loss that is not finite")
    summary = held_because or ", ".join(str(part) for part in (tally_text(counts), *remarks) if part)
    variables = {
        "GPUCO_GROUP": group.label,
        "GPUCO_JOB_NAME": group.title,
        "GPUCO_STATE": "held" if held_because else unsuccessful or "done",
        "GPUCO_MESSAGE": printable(f"Group {group.label} ({group.title}): {summary}"),
    }
    # The job that it was to run as may have been removed before the group was retried.
    job_ids = store.jobs.ids_where("id = ?", group.notify_as) or store.jobs.ids_where("group_id = ?", group.id, most=1)
    store.notices.add(job_ids[0], group.notify, variables)


def _subject(store: Store, record: JobRecord) -> str:
    """Name the job with its parameters. Secrets among them are masked."""
    parameters = (record.command.masked or record.command).parameters
    name = " ".join((record.job.name, *(f"{name}={value}" for name, value in parameters.items())))
    return f"Job {store.label(record.job.id)} ({name[:LONGEST_NAME]}{'…' * bool(name[LONGEST_NAME:])})"
