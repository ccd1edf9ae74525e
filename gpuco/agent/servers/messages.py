"""What an agent and a loan's keeper tell each other. A keeper outlives an upgrade, so a key can only be added."""

from __future__ import annotations

from typing import Any, TypedDict

from gpuco.model.server import LoanPhase


class Terms(TypedDict, total=False):
    """A keeper is first sent them all, and later any that have changed."""

    free: str  # only for a loan's first keeper
    restore: str
    uid: int  # who runs those
    timeout_s: float
    pattern: dict[str, Any]  # a `recognition.Pattern`
    borrowers: list[int]  # each job is named before it is launched
    is_wanted_back: bool
    may_give_up: bool  # the server may be gone for good, so a `restore` that fails is not tried for ever
    has_its_memory: bool  # a sample has just shown that; it holds for one step
    asked_at: float


class KeeperFacts(TypedDict, total=False):
    phase: LoanPhase
    problem: str | None
    failed_restores: int
    answered: float  # the `asked_at` up to which it has obeyed; not in the journal
    keeper: str  # these two are a `process_id`
    command: str


def process_id(boot_id: str, pid: int, started_ticks: int) -> str:
    """Return what tells a process from every other, in any boot."""
    return f"{pid} {started_ticks} {boot_id}"
