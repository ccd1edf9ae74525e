"""The JSON of `gpuco replay`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.recordings.replay import ReplayEvent


class Replay(TypedDict):
    policy: str
    """The name of the policy."""
    decisions: list[ReplayEvent]
    """What it would have decided, card by card, with a hot job waiting whenever a busy period ends."""
    warnings: list[str]
    """Notes on the data. The first says that a recorded card does not react to decisions."""
