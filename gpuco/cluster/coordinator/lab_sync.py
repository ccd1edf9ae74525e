"""Keeps each node of a lab on the lab's rules, and lets a node go that has asked to leave."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3

from gpuco.cluster.coordinator.accounts_sync import AccountsSync
from gpuco.cluster.coordinator.lab_copies import remove_copies
from gpuco.cluster.coordinator.members import Member, OutOfReachError
from gpuco.cluster.coordinator.service import SEALED_RULES, Coordinator
from gpuco.common.errors import GpucoError
from gpuco.model.lab import LabRules
from gpuco.model.plain import from_plain
from gpuco.protocol import requests

EVERY_S = 2.0  # real time


async def keep_in_step(coordinator: Coordinator, accounts: AccountsSync, member: Member) -> None:
    while coordinator.members.get(member.name) is member:
        with contextlib.suppress(GpucoError, sqlite3.OperationalError):
            if not member.problem:
                is_leaving = await exchange_rules(coordinator, member)
                await remove_copies(coordinator.store, member)
                if is_leaving:
                    await _release_once_idle(coordinator, accounts, member)
        await asyncio.sleep(EVERY_S)


async def exchange_rules(coordinator: Coordinator, member: Member) -> bool:
    """Take new rules from the head's own node, or give them to another. Return whether the node is leaving."""
    ours = coordinator.rules and coordinator.rules.version
    reply = await member.ask(requests.SYNC_LAB, rules_version=ours)
    if reply["rules"] and reply["sealed_rules"]:
        coordinator.follow_rules(from_plain(LabRules, reply["rules"]), reply["sealed_rules"])
        others = (each for each in coordinator.reachable if each is not member)
        await asyncio.gather(*(_send_rules(coordinator, each) for each in others), return_exceptions=True)
    elif ours and reply["rules_version"] != ours:
        await _send_rules(coordinator, member)
    return reply["is_leaving"]


async def _send_rules(coordinator: Coordinator, member: Member) -> None:
    version = coordinator.rules and coordinator.rules.version
    await member.ask(requests.SYNC_LAB, rules_version=version, sealed_rules=coordinator.store.get_value(SEALED_RULES))


async def _release_once_idle(coordinator: Coordinator, accounts: AccountsSync, member: Member) -> None:
    attempts = (record.attempts[-1] for record in coordinator.store.jobs.running())
    is_in_use = any(member.name in (place.node for place in (*each.parts, each.handover) if place) for each in attempts)
    if not is_in_use and await accounts.sync(member):
        # A released node ends its link, which may be before its reply has passed. One that never got the request says
        # hello again, and is released then.
        with contextlib.suppress(OutOfReachError):
            await member.ask(requests.RELEASE_NODE)
        coordinator.members.pop(member.name, None)  # `cluster forget` may have come first
        coordinator.save_members()
