"""Shares what is learned of the user's jobs between nodes that have the same model of card."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.common.errors import GpucoError
from gpuco.common.users import user_name
from gpuco.model.job import Kind
from gpuco.model.lab import Viewer
from gpuco.model.plain import from_plain, to_plain
from gpuco.model.profile import JobProfile, JobProfiles, Run
from gpuco.protocol import requests
from gpuco.schedule import events

EVERY_S = 2.0  # real time
SLACK_S = 60.0  # a run is dated by its end, which its agent hears of a moment later


async def share_profiles(coordinator: Coordinator) -> None:
    while True:
        await asyncio.sleep(EVERY_S)
        known = {kind.user for kind in coordinator.node.knowledge.histories}
        for member in coordinator.reachable:
            for user in _users_to_ask(coordinator, member, known):
                with contextlib.suppress(GpucoError, sqlite3.OperationalError):
                    await _share(coordinator, member, user)


def _users_to_ask(coordinator: Coordinator, member: Member, known: set[str]) -> list[str]:
    """A lab has too many users to ask every node about each, so it asks about those whose jobs have ended there."""
    ended = {job_id: user for job_id, user in member.handed_to.items() if job_id not in coordinator.bound}
    member.handed_to = {job_id: user for job_id, user in member.handed_to.items() if job_id not in ended}
    if not coordinator.is_lab:
        return [user_name(os.getuid())]
    return sorted({*ended.values(), *(known - member.profiles_read_at.keys())})


async def _share(coordinator: Coordinator, member: Member, user: str) -> None:
    read_at, now = member.profiles_read_at.get(user), coordinator.clock.now() - member.clock_lead_s
    since = 0.0 if read_at is None else max(0.0, read_at - SLACK_S * coordinator.clock.speed)
    exported = await member.ask_for(Viewer(user), requests.EXPORT_PROFILES, since=since)
    new_runs = _store_runs(coordinator, user, from_plain(JobProfiles, exported))
    member.profiles_read_at[user] = now
    if read_at is None:
        histories = coordinator.node.knowledge.histories
        await _send_runs(member, user, {kind: list(its.runs) for kind, its in histories.items() if kind.user == user})
    for other in (other for other in coordinator.reachable if new_runs and other is not member):
        with contextlib.suppress(GpucoError):
            await _send_runs(other, user, new_runs)


def _store_runs(coordinator: Coordinator, user: str, exported: JobProfiles) -> dict[Kind, list[Run]]:
    """Store a node's runs, and return those that were new."""
    new_runs: dict[Kind, list[Run]] = {}
    repositories = coordinator.store.repositories.of(user)
    for profile in exported.profile:
        kind = repositories.kind_of(Kind(user, profile.directory, profile.program, profile.script))
        known = coordinator.node.knowledge.runs_of(kind)
        runs = sorted([*known, *(run for run in profile.run if run not in known)], key=lambda run: run.ended_at)
        if len(runs) > len(known):
            with coordinator.store.transaction:
                coordinator.store.learned.replace_runs(kind, runs)
            coordinator.feed(events.ProfileEdited(kind, tuple(runs)))
            kept = coordinator.node.knowledge.runs_of(kind)
            new_runs.setdefault(kind, []).extend(run for run in kept if run not in known)
    return new_runs


async def _send_runs(member: Member, user: str, runs: dict[Kind, list[Run]]) -> None:
    models = {"", *(card["name"] for card in member.cards)}  # a run without a card holds anywhere
    profiles = [
        JobProfile(kind.directory, kind.program, kind.script, fitting)
        for kind, its in runs.items()
        if (fitting := tuple(run for run in its if run.gpu_name in models))
    ]
    for first in range(0, len(profiles), 100):
        await member.ask_for(
            Viewer(user),
            requests.IMPORT_PROFILES,
            profiles=to_plain(JobProfiles(profile=tuple(profiles[first : first + 100]))),
        )
