"""Replies between a lab's head and its nodes' root agents. The head cannot open a seal, or make one."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.cards import Plain


class NodeInLab(TypedDict):
    is_leaving: bool
    rules_version: float | None
    # The next two come from the head's own node, and only if the coordinator's are out of date.
    rules: Plain | None
    sealed_rules: str | None


class HandedOver(TypedDict):
    id: int | None  # None if it first needs code
    sizes: dict[str, int]  # these two are of the sealed packs that it needs
    offsets: dict[str, int]


class NoticeSent(TypedDict):
    problem: str | None
    log: str


class SealedJob(TypedDict):
    id: int
    job: str
    code: str


class SealedBatch(TypedDict):
    context: str
    batch: str
    jobs: list[SealedJob]


class LogPlace(TypedDict):
    node: str
    job: str
    attempt: int
