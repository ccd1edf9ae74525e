"""Requests about what has been learned of the caller's kinds of job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpuco.common.errors import InputError
from gpuco.learn.command_kind import identify_again
from gpuco.learn.kinds import RUNS_KEPT
from gpuco.model.job import Kind
from gpuco.model.plain import Seconds, to_plain
from gpuco.model.profile import JobProfile, JobProfiles, Run
from gpuco.protocol.replies.profiles import Exported, ProfileView
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.housekeeping import MAX_KINDS
from gpuco.queue.views.profile import profile_view
from gpuco.schedule import events


def list_all(caller: Caller) -> list[ProfileView]:
    knowledge, repositories = caller.queue.node.knowledge, caller.queue.store.repositories.of(caller.user)
    return [profile_view(kind, knowledge, repositories) for kind in _kinds(caller, ())]


def export(caller: Caller, names: tuple[str, ...] = (), since: Seconds = 0.0) -> Exported:
    def runs_of(kind: Kind) -> tuple[Run, ...]:
        return tuple(run for run in caller.queue.node.knowledge.runs_of(kind) if run.ended_at >= since)

    profiles = (JobProfile(kind.directory, kind.program, kind.script, runs_of(kind)) for kind in _kinds(caller, names))
    return dict(to_plain(JobProfiles(profile=tuple(profile for profile in profiles if profile.run))))


def merge(caller: Caller, profiles: JobProfiles) -> list[str]:
    """Add the runs that are new, so that importing a file twice changes nothing."""
    caller.require_submit_right()
    if len(profiles.profile) > MAX_KINDS:
        raise InputError(f"At most {MAX_KINDS:,} profiles are kept for a user. Import fewer.")
    imported: dict[Kind, list[Run]] = {}
    repositories = caller.queue.store.repositories.of(caller.user)
    for profile in profiles.profile:
        for run in profile.run[-10 * RUNS_KEPT :]:  # an earlier release's export may hold secrets
            as_written = Kind(caller.user, profile.directory, profile.program, profile.script)
            kind, _, arguments = identify_again(as_written, run.arguments)
            imported.setdefault(repositories.kind_of(kind), []).append(replace(run, arguments=arguments))
    merged: dict[Kind, Sequence[Run]] = {}
    for kind, runs in imported.items():
        known = caller.queue.node.knowledge.runs_of(kind)
        merged[kind] = sorted([*known, *(run for run in runs if run not in known)], key=lambda run: run.ended_at)
    return replace_runs(caller, merged)


def forget(caller: Caller, names: tuple[str, ...] = ()) -> list[str]:
    return replace_runs(caller, dict.fromkeys(_kinds(caller, names), ()))


def replace_runs(caller: Caller, runs: dict[Kind, Sequence[Run]]) -> list[str]:
    queue = caller.queue
    with queue.store.transaction:
        for kind, its_runs in runs.items():
            queue.store.learned.replace_runs(kind, its_runs)
    queue.feed(*(events.ProfileEdited(kind, tuple(its_runs)) for kind, its_runs in runs.items()))
    return [kind.label for kind in runs]


def _kinds(caller: Caller, names: tuple[str, ...]) -> list[Kind]:
    """Find the caller's kinds by id or name. No names means all."""
    mine = [kind for kind in caller.queue.node.knowledge.histories if kind.user == caller.user]
    chosen = []
    for name in names:
        matches = [kind for kind in mine if name in (kind.short_id, kind.label, kind.script)]
        if not matches:
            raise InputError(f"There is no learned profile {name!r}. `gpuco profiles` lists them.")
        if len(matches) > 1:
            choices = ", ".join(f"{kind.short_id} (in {kind.directory})" for kind in matches)
            raise InputError(f"{name!r} fits several profiles. Give an id: {choices}.")
        chosen += matches
    return chosen if names else sorted(mine, key=lambda kind: (kind.directory, kind.label))
