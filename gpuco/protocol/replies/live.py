"""Replies for `top`, and for `queue` on a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from gpuco.model.job import JobState
from gpuco.protocol.replies.cards import CardIndex, CardView, Columns
from gpuco.protocol.replies.jobs import CodedText, Decision, HasClass, JobId, ShownState
from gpuco.protocol.replies.keys import Time
from gpuco.protocol.replies.node import AgentView


class _GroupRow(TypedDict, total=False):
    counts: dict[JobState, int]
    unfolded: bool
    member: bool  # a job in an unfolded group


class Row(HasClass, _GroupRow):
    """A job, or a group, which has no id."""

    key: str
    id: JobId | None
    group: str | None
    user: str
    name: str
    state: ShownState
    reason: str
    reason_code: str
    troubles: list[CodedText]  # its warnings of waste, the gravest first; of a group, one for each code
    metrics: dict[str, float | None]
    origin: bool  # it came from a cluster
    gpus: Sequence[CardIndex]
    progress: float | None
    run_s: float | None
    wait_s: float
    start_at: Time[float | None]
    start_low_at: Time[float | None]
    start_high_at: Time[float | None]
    end_at: Time[float | None]


class Overview(TypedDict):
    now: Time[float]
    rows: list[Row]
    counts: dict[JobState, int]


class Bar(HasClass):
    id: JobId
    gpus: Sequence[CardIndex]
    start_at: Time[float]
    end_at: Time[float]


class Lanes(TypedDict):
    since: Time[float]
    until: Time[float]
    bars: list[Bar]


class NodeFrame(TypedDict):
    cards: list[CardView]
    queue: Overview
    lanes: Lanes
    history: dict[str, Columns]  # by UUID


class Host(TypedDict):
    cpu_pct: float
    ram_used_mib: int
    ram_mib: int


class Frame(TypedDict, total=False):
    """The parts of the live view that have changed."""

    agent: AgentView
    host: Host
    cards: list[CardView]
    queue: Overview
    lanes: Lanes
    history: dict[str, Columns]
    decisions: list[Decision]
    # `top` adds these to frames of its own.
    now: Time[float]
    notice: str
    stale_since: Time[float | None]
