"""Turns --after and its like into what a new batch waits for."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_DEPENDENCIES, MAX_SWEEP_JOBS
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.commands import SubmitOptions
from gpuco.queue.handlers.services import hint_at_readiness
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import SUCCEEDED
from gpuco.queue.store.records import NewJob, Prerequisite, Until

MAX_PAIRS = MAX_SWEEP_JOBS + MAX_DEPENDENCIES


def of_batch(caller: Caller, options: SubmitOptions, new: Sequence[NewJob]) -> list[Prerequisite]:
    given: dict[Until, tuple[str, ...]] = {
        "success": options.after,
        "end": options.after_any,
        "failure": options.after_failure,
        "start": options.after_start,
    }
    found = [each for until, references in given.items() for each in _named(caller, references, until)]
    hint_at_readiness(caller, (each.on_job for each in found if each.on_job and each.until == "success"))
    for reference in options.after_each:
        for each in counterparts_of(caller, reference, new):
            found.append(each)
            if len(found) > MAX_PAIRS:
                raise InputError(f"--after-each would make over {MAX_PAIRS:,} pairs of jobs. Use --after instead.")
    return found


def _named(caller: Caller, references: tuple[str, ...], until: Until) -> list[Prerequisite]:
    named: list[Prerequisite] = []
    for word in (word for reference in references for word in caller.with_names_resolved((reference,))):
        if group_id := caller.known_group_id(word):
            named.append(Prerequisite(None, group_id, until))
            continue
        job_ids = caller.job_ids([word], removed_since=caller.queue.clock.now())
        groups = set(caller.queue.store.outcomes.column_of("group_id", job_ids).values())
        if word == "@" and len(job_ids) > 1 and None not in groups:
            named.append(Prerequisite(None, groups.pop(), until))
        else:
            named += [Prerequisite(job_id, None, until) for job_id in job_ids]
        if len(named) > MAX_DEPENDENCIES:
            raise InputError(f"A job can wait for at most {MAX_DEPENDENCIES:,} others by id. Name their group instead.")
    return named


def counterparts_of(caller: Caller, reference: str, new: Sequence[NewJob]) -> Iterator[Prerequisite]:
    """Pair each new job with those that it waits for.

    With `--after-each`, a job waits for those that agree with it in every parameter that both have. If there is none,
    it waits for the whole group, as under Slurm. A removed job, or one of another user, agrees with every job.
    """
    whole = _named(caller, (reference,), "success")
    own_names = {name for each in new for name in each.command.parameters}
    by_names = defaultdict[tuple[str, ...], defaultdict[tuple[str, ...], list[int]]](lambda: defaultdict(list))
    for job_id, parameters in _parameters(caller, whole).items():
        names = tuple(sorted(own_names & parameters.keys()))
        by_names[names][_values(parameters, names)].append(job_id)
    unrelated = by_names.pop((), {(): []})[()]
    if not by_names:
        yield from whole
        return
    yield from (Prerequisite(job_id, None, "success") for job_id in unrelated)
    for position, each in enumerate(new):
        matches = (by_values.get(_values(each.command.parameters, names), ()) for names, by_values in by_names.items())
        own = [Prerequisite(job_id, None, "success") for job_ids in matches for job_id in job_ids]
        yield from (prerequisite._replace(position=position) for prerequisite in own or whole)


def _parameters(caller: Caller, whole: Sequence[Prerequisite]) -> dict[int, dict[str, str]]:
    """Return those of each job that matters. A removed job has none, and another user's are private."""
    store = caller.queue.store
    job_ids = [each.on_job for each in whole if each.on_job]
    for group_id in (each.on_group for each in whole if each.on_group):
        job_ids += store.outcomes.ids_where("group_id = ?", group_id)
    failed = store.outcomes.ids_where(f"id IN {LISTED} AND removed_at IS NOT NULL AND NOT {SUCCEEDED}", listed(job_ids))
    users = store.jobs.column_of("user", job_ids)
    texts = store.jobs.column_of("json_extract(command, '$.parameters')", job_ids)
    return {job_id: {} for job_id in failed} | {
        job_id: json.loads(text) if text and caller.viewer in (None, users[job_id]) else {}
        for job_id, text in texts.items()
    }


def _values(parameters: Mapping[str, str], names: Sequence[str]) -> tuple[str, ...]:
    """Return the values without leading zeros, since 01 and 1 are one index of an array."""
    values = (parameters.get(name, "") for name in names)
    return tuple(value.lstrip("0") or "0" if value.isdecimal() else value for value in values)
