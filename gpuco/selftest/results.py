"""How a check can end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["passed", "failed", "skipped"]


class CheckError(Exception):
    """The check has failed."""


class NotOfferedError(Exception):
    """This machine cannot offer what the check needs, so it is skipped."""


@dataclass(frozen=True)
class Result:
    name: str
    """The check's name, as `--only` takes it."""
    title: str
    """What it checks, in words."""
    outcome: Outcome
    """How it ended. It is `skipped` if the machine cannot offer it, or the test could not get that far."""
    detail: str
    """What was seen, or why it was skipped."""
    seconds: float
    """How long it took."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise CheckError(otherwise)


def skip_unless(condition: object, reason: str) -> None:
    if not condition:
        raise NotOfferedError(reason)
