"""Copies a job's code from the head's store to the node that it goes to."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from gpuco.client.snapshot import transfer
from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.common.errors import GpucoError, InputError
from gpuco.protocol import requests

STEP_TIMEOUT_S = 30.0


async def copy_to(coordinator: Coordinator, member: Member, packs: Sequence[str]) -> None:
    """Send the packs that the node lacks. It keeps them for long enough to get the job that needs them."""
    sizes, store = await at_head(coordinator, os.geteuid(), "sizes", packs), await store_on(member)
    for _ in range(transfer.TRIES):
        if not (wanted := await on_node(member, "offer", store, packs, sizes)):
            return
        for spans in transfer.messages(sizes, wanted):
            await on_node(member, "write", store, spans, await at_head(coordinator, os.geteuid(), "read", spans))
    raise GpucoError("it does not keep the code that it is sent")


async def store_on(member: Member) -> str:
    return (await member.ask(requests.OPEN_CODE_STORE))["folder"]


async def at_head(coordinator: Coordinator, uid: int, step: str, *arguments: Any) -> Any:
    """Call a method of `PackExchange` on the head's store of that user's code."""
    result, problem = await coordinator.packs.carry_out(step, coordinator.home.code_of(uid), *arguments)
    if problem:
        raise InputError(f"The head's store of code failed: {problem}. See {coordinator.home.code} there.")
    return result


async def on_node(member: Member, step: str, store: str, *arguments: Any) -> Any:
    result, problem = await member.on_host("exchange_packs", step, store, *arguments, timeout_s=STEP_TIMEOUT_S)
    if problem:
        raise InputError(f"The store of code on {member.name} failed: {problem}. See {store} there.")
    return result
