"""Requests by which a client sends the head a snapshot, or fetches one."""

from __future__ import annotations

from typing import Annotated, Any

from gpuco.cluster.coordinator import code
from gpuco.cluster.handlers.requests import Caller
from gpuco.model.lab import Id
from gpuco.model.plain import Between

Bytes = Annotated[int, Between(0, 1 << 50)]
Spans = dict[str, tuple[Bytes, ...]]


async def offer_packs(caller: Caller, packs: tuple[str, ...], sizes: dict[str, Bytes]) -> dict[str, int]:
    wanted: dict[str, int] = await code.at_head(caller.queue, caller.peer.owner.uid, "offer", packs, sizes)
    return wanted


async def write_packs(caller: Caller, spans: Spans, pieces: tuple[str, ...]) -> None:
    await code.at_head(caller.queue, caller.peer.owner.uid, "write", spans, pieces)


async def pack_sizes(caller: Caller, packs: tuple[str, ...], node: str | None = None) -> dict[str, int]:
    sizes: dict[str, int] = await _from(caller, node, "sizes", packs)
    return sizes


async def read_packs(caller: Caller, spans: Spans, node: str | None = None, uid: Id | None = None) -> list[str]:
    """In a lab they are sealed, and the caller's agent names their owner once it has checked the caller's right."""
    if uid is not None and caller.queue.is_lab:
        return list(await code.at_head(caller.queue, uid, "read", spans))
    return list(await _from(caller, node, "read", spans))


async def _from(caller: Caller, node: str | None, step: str, what: Any) -> Any:
    if node is None:
        return await code.at_head(caller.queue, caller.peer.owner.uid, step, what)
    member = caller.queue.member(node)
    return await code.on_node(member, step, await code.store_on(member), what)
