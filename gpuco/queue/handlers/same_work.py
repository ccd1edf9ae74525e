"""Finds the stored jobs that do the same work as new ones, for --skip-done.

Two jobs do the same work if they have the same user, command, directory, standard input and `--env`. The scripts and
configs that the command names must be the same too, as must the config folder of `@hydra.main`.

Imported modules do not count, but `--skip-done` tells you if they have changed. A trial by `gpuco profile` never counts
as the work. Nor does a job that has been removed.
"""

from __future__ import annotations

from gpuco.common.errors import InputError
from gpuco.common.units import counted, ranges_text
from gpuco.model.job import OPEN_STATES, JobState
from gpuco.protocol.reasons import because
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.code import renew_like
from gpuco.queue.service import QueueService
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.keys import has_same_inputs
from gpuco.queue.store.records import HELD_BY_GPUCO, GroupRecord, NewJob


def find(
    caller: Caller, new: list[NewJob], name: str | None, group: GroupRecord | None
) -> tuple[dict[int, JobState], dict[int, NewJob]]:
    """Return, by identity, the state of the stored jobs that make --skip-done leave one out.

    Also return those of them that gpuco has held, each with the new job whose code it is to run.
    """
    store, by_identity = caller.queue.store, {each.identity: each for each in new}
    twins = [twin for twin in store.jobs.with_identities(by_identity) if twin[2] in ("done", *OPEN_STATES)]
    stored = store.outcomes.jobs(twin[1] for twin in twins)
    held_ids = set(store.jobs.ids_where(f"id IN {LISTED} AND +{HELD_BY_GPUCO}", listed(stored)))
    ever_done = {twin[0] for twin in twins if twin[2] == "done" and stored[twin[1]].request.purpose != "trial"}
    twins = [
        twin for twin in twins if twin[1] in held_ids or has_same_inputs(stored[twin[1]], by_identity[twin[0]].job)
    ]
    done: dict[int, JobState] = {identity: state for identity, _, state, _ in twins if state == "done"}
    _tell_of_other_code(caller, [job_id for _, job_id, state, _ in twins if state == "done"], new[0])
    _tell_of_other_scripts(caller, len(ever_done - {twin[0] for twin in twins}))
    unended = [twin for twin in twins if twin[0] not in done]
    if name and (outside := [job_id for _, job_id, _, group_id in unended if not group or group_id != group.id]):
        raise InputError(
            f"The same work still runs or waits outside the group {name}, which could then succeed without it: "
            f"job {ranges_text(map(store.label, outside))}. Wait for that or cancel it, or leave out --group."
        )
    held = {job_id: by_identity[identity] for identity, job_id, _, _ in unended if job_id in held_ids}
    return {identity: "queued" if job_id in held else state for identity, job_id, state, _ in unended} | done, held


def _tell_of_other_scripts(caller: Caller, count: int) -> None:
    if count:
        caller.notices.append(
            f"{counted(count, 'job')} {'was' if count == 1 else 'were'} done with another version of the script or "
            "its configs, and so must run again."
        )


def _tell_of_other_code(caller: Caller, done_ids: list[int], new: NewJob) -> None:
    """Imported modules do not make work different, but the user should know that they have changed."""
    for record in caller.queue.store.jobs.get_all(sorted(done_ids)[-1:]):
        if record.command.code and new.command.code and record.command.code.version != new.command.code.version:
            job = caller.queue.store.label(record.job.id)
            caller.notices.append(
                f"job {job} counts as done, but ran other code than you have now: see `gpuco show {job} --diff now`."
            )


def release_with_new_code(queue: QueueService, held: dict[int, NewJob], now: float) -> None:
    """Release jobs that gpuco has held, with the code of these new ones, and count their sweep's failures anew."""
    if not held:
        return
    store = queue.store
    renew_like(store, held)
    tripped = store.jobs.ids_where(f"id IN {LISTED} AND +mark = 'tripped'", listed(held))
    for group_id in set(store.jobs.column_of("group_id", tripped).values()):
        store.groups.set_quick_failures(group_id, 0)
    queue.lifecycle.move(list(held), "queued", because("released"), now)


def replace_earlier_tries(store: Store, group: GroupRecord, new: list[NewJob]) -> list[NewJob]:
    """Replace the group's failed and cancelled jobs that had these commands, so that they no longer count."""
    twins = store.outcomes.with_identities(each.identity for each in new)
    replaced = {
        job_id: identity
        for identity, job_id, state, group_id in twins
        if group_id == group.id and state in ("failed", "cancelled")
    }
    places = store.outcomes.column_of("coalesce(stands_for, id)", replaced)
    earliest = {replaced[job_id]: places[job_id] for job_id in sorted(replaced, key=places.__getitem__, reverse=True)}
    store.groups.expel(replaced)
    store.jobs.unmark([i for i, mark in store.jobs.column_of("mark", replaced).items() if mark], because("replaced"))
    return [each._replace(stands_for=earliest.get(each.identity)) for each in new]
