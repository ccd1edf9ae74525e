"""Shares what is learned of the user's jobs between nodes that have the same model of card."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3

from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.common.errors import GpucoError
from gpuco.model.job import Kind
from gpuco.model.plain import from_plain, to_plain
from gpuco.model.profile import JobProfile, JobProfiles, Run
from gpuco.protocol import requests
from gpuco.schedule import events

EVERY_S = 2.0  # real time
SLACK_S = 60.0  # a run is dated by its end, which its agent hears of a moment later


async def share_profiles(coordinator: Coordinator, user: str) -> None:
    while True:
        await asyncio.sleep(EVERY_S)
        for member in coordinator.reachable:
            with contextlib.suppress(GpucoError, sqlite3.OperationalError):
                is_new, now = member.profiles_read_at is None, coordinator.clock.now() - member.clock_lead_s
                since = (
                    0.0
                    if member.profiles_read_at is None
                    else member.profiles_read_at - SLACK_S * coordinator.clock.speed
                )
                new_runs = _store_runs(
                    coordinator,
                    user,
                    from_plain(JobProfiles, await member.ask(requests.EXPORT_PROFILES, since=max(0.0, since))),
                )
                if is_new:
                    await _send_runs(
                        member,
                        {kind: list(history.runs) for kind, history in coordinator.node.knowledge.histories.items()},
                    )
                member.profiles_read_at = now
                for other in (other for other in coordinator.reachable if new_runs and other is not member):
                    await _send_runs(other, new_runs)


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


async def _send_runs(member: Member, runs: dict[Kind, list[Run]]) -> None:
    models = {"", *(card["name"] for card in member.cards)}  # a run without a card holds anywhere
    profiles = [
        JobProfile(kind.directory, kind.program, kind.script, fitting)
        for kind, its in runs.items()
        if (fitting := tuple(run for run in its if run.gpu_name in models))
    ]
    for first in range(0, len(profiles), 100):
        await member.ask(
            requests.IMPORT_PROFILES, profiles=to_plain(JobProfiles(profile=tuple(profiles[first : first + 100])))
        )
