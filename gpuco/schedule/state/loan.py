"""The loan of an outside server's cards."""

from __future__ import annotations

from typing import NamedTuple

from gpuco.model.server import LoanPhase


class Loan(NamedTuple):
    phase: LoanPhase
    gpus: tuple[str, ...]
    since: float  # in this phase, and without a job on its cards
    held_mib: int = 0  # by the server, before
    was_used: bool = False
    problem: str | None = None
