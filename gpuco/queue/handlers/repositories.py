"""Notes the repositories that jobs come from, and moves what is known of a kind when it joins another."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace

from gpuco.learn.knowledge import Knowledge
from gpuco.learn.repositories import Repositories
from gpuco.model.checkout import Checkout
from gpuco.model.job import Kind
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.commands import SubmitContext
from gpuco.queue.service import QueueService
from gpuco.schedule import events

ASKED_AT_ONCE = 50  # directories; each new repository costs its client a few calls of git


def note_checkout(caller: Caller, directory: str, checkout: Checkout | None) -> Repositories:
    """Store which repository the directory is in, and return what gives its jobs their kinds."""
    if not (checkout and checkout.marks):
        return Repositories()
    before = caller.queue.store.repositories.of(caller.user)
    after, moved = before.with_checkout(directory, checkout)
    if after is not before:
        _store(caller.queue, caller.user, before, after, moved)
    return after


def unplaced_directories(caller: Caller, context: SubmitContext) -> list[str]:
    """Return the directories with a history that may be in the submission's repository. Only the client can look.

    An earlier release has left them, or an import. They may never be submitted from again.
    """
    if not context.checkout:
        return []
    unplaced = caller.queue.store.repositories.of(caller.user).unplaced(_directories_with_history(caller))
    return [directory for directory in unplaced if directory.endswith(context.checkout.folder)][:ASKED_AT_ONCE]


def place_directories(caller: Caller, checkouts: dict[str, Checkout | None]) -> None:
    """Take the client's answer about those directories."""
    caller.require_submit_right()
    after = before = caller.queue.store.repositories.of(caller.user)
    with_history, moved = _directories_with_history(caller), dict[str, str]()
    answered = before.unplaced(with_history & checkouts.keys())[:ASKED_AT_ONCE]
    for directory in answered:
        if (checkout := checkouts[directory]) and checkout.marks:
            after, its_moved = after.with_checkout(directory, checkout)
            moved |= its_moved
            if after.directories_like(directory)[0] not in with_history:  # so its profiles keep their ids
                after, _ = after.with_checkout(directory, replace(checkout, known_as=directory))
    _store(caller.queue, caller.user, before, after.with_outside(answered), moved)


def _directories_with_history(caller: Caller) -> set[str]:
    return {kind.directory for kind in caller.queue.node.knowledge.histories if kind.user == caller.user}


def _store(queue: QueueService, user: str, before: Repositories, after: Repositories, moved: Mapping[str, str]) -> None:
    """Store the repositories, and in the same transaction give jobs and profiles the kinds that now follow."""

    def new_kind(kind: Kind) -> Kind:
        return after.kind_of(replace(kind, directory=moved.get(kind.directory, kind.directory)))

    store, knowledge = queue.store, queue.node.knowledge
    jobs = store.jobs.kinds_in(user, {*moved, *after.directories_changed_since(before)})
    kinds = dict.fromkeys([*(kind for kind in knowledge.histories if kind.user == user), *jobs])
    renames = {kind: new for kind in kinds if (new := new_kind(kind)) != kind}
    changed = store.jobs.for_the_core([job_id for kind in renames for job_id in jobs.get(kind, ())])
    changed = [replace(job, kind=renames[job.kind]) for job in changed]
    with store.transaction:
        store.repositories.save(user, after)
        for job in changed:
            store.jobs.update(job)
        if renames:
            _store_knowledge(queue, renames)
    if renames:
        queue.feed(events.KindsRenamed(renames))
    for job in changed:
        if store.jobs.state_of(job.id) == "running":
            queue.apply_running_edit(job)


def _store_knowledge(queue: QueueService, renames: Mapping[Kind, Kind]) -> None:
    """Rename the kinds in a copy, since the core must not get ahead of the store."""
    store, known = queue.store, queue.node.knowledge
    kinds = dict.fromkeys([*renames, *renames.values()])
    runs = {kind: known.runs_of(kind) for kind in kinds if kind in known.histories}
    renamed = Knowledge(runs, copy.deepcopy(known.slowdowns), known.tree, known.users, known.unsuspendable)
    renamed.rename(renames)
    for kind in kinds:
        store.learned.replace_runs(kind, renamed.runs_of(kind))
    store.save_renamed(renamed, {old.short_id: new.short_id for old, new in renames.items()})
