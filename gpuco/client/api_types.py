"""The types of `gpuco.Client`'s arguments and results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

JobId = Any  # a number; in a cluster or a lab, text such as "c12"
State = Literal["queued", "held", "running", "paused", "done", "failed", "cancelled"]


@dataclass(frozen=True)
class Job:
    """A job as it was when it was asked for. Times are epoch seconds."""

    id: JobId
    """A number. In a cluster or a lab it is text, such as `"c12"`."""
    name: str
    """Its name in listings."""
    state: State
    """`queued`, `held`, `running`, `paused`, `done`, `failed` or `cancelled`."""
    exit_code: int | None
    """Its program's exit code, once it has one."""
    reason: str
    """Why it is in that state, in words."""
    group: str | None
    """Its group or sweep."""
    parameters: dict[str, str]
    """Its values of a sweep's parameters."""
    gpus: list[int] = field(repr=False)
    """The numbers of its cards."""
    submitted_at: float = field(repr=False)
    """When it was submitted."""
    started_at: float | None = field(repr=False)
    """When it started."""
    ended_at: float | None = field(repr=False)
    """When it ended."""
    details: dict[str, Any] = field(repr=False)
    """All that `gpuco show --json` prints."""

    @property
    def ok(self) -> bool:
        """Whether it has succeeded. A run that --stop-early stopped is no failure."""
        return self.state == "done" or self.details["reason_code"] == "stopped_early"

    @property
    def metrics(self) -> dict[str, float | None]:
        """The last value of each metric that it has printed."""
        return dict(self.details["metrics"])

    @property
    def ports(self) -> list[int]:
        """The ports on which a running service listens for clients."""
        return list(self.details["ports"])

    @property
    def is_ready(self) -> bool:
        """Whether it is a service that can take clients."""
        return bool(self.details["is_ready"])

    @staticmethod
    def from_view(view: Mapping[str, Any]) -> Job:
        return Job(**{each.name: view[each.name] for each in fields(Job) if each.name != "details"}, details=dict(view))


@dataclass(frozen=True)
class Event:
    """A decision, as `gpuco why` tells it."""

    id: int
    """Give it to `events` as `after`, to go on from here."""
    at: float
    """Its time, in epoch seconds."""
    topic: Literal["start", "why_now", "why_here", "note", "end"]
    """`start`, `why_now`, `why_here`, `note` or `end`."""
    job: JobId | None
    """The job that it is about."""
    gpu: int | None
    """The card, for an event of a card."""
    state: State | None
    """The job's new state, if that changed."""
    code: str
    """The reason's code."""
    text: str
    """The reason, in words."""

    @staticmethod
    def from_view(view: Mapping[str, Any]) -> Event:
        return Event(**{each.name: view[each.name] for each in fields(Event)})


@dataclass(frozen=True)
class MetricEvent:
    """A value of a metric that a job has printed."""

    job: JobId
    """The job's id."""
    name: str
    """The metric's name."""
    value: float | None
    """None means NaN or infinity."""
    step: float
    """The job's own count, or without one the number of this value."""
    t_s: float
    """Seconds of the job's work. They start again at a retry."""


Reference = int | str | Job  # a string is what the command line takes: a range, a group or @
References = Reference | Iterable[Reference]
Command = str | Sequence[object]
