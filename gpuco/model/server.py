"""A server that runs outside gpuco, and whose cards gpuco may borrow while it is idle."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpuco.model.plain import Seconds

LoanPhase = Literal["freeing", "lent", "restoring", "returned"]


@dataclass(frozen=True)
class Server:
    process: str  # text in the command line of its processes, or of their ancestors
    free: str  # these two are lines of shell
    restore: str
    idle_s: Seconds = 300.0
