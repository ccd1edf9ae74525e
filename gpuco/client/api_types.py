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
    name: str
    state: State
    exit_code: int | None
    reason: str
    group: str | None
    parameters: dict[str, str]
    gpus: list[int] = field(repr=False)
    submitted_at: float = field(repr=False)
    started_at: float | None = field(repr=False)
    ended_at: float | None = field(repr=False)
    details: dict[str, Any] = field(repr=False)  # all that `gpuco show --json` prints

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
        """Those on which a running service listens for clients."""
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
    at: float
    topic: Literal["start", "why_now", "why_here", "note", "end"]
    job: JobId | None
    gpu: int | None  # for an event of a card
    state: State | None  # if the job's changed
    code: str
    text: str

    @staticmethod
    def from_view(view: Mapping[str, Any]) -> Event:
        return Event(**{each.name: view[each.name] for each in fields(Event)})


@dataclass(frozen=True)
class MetricEvent:
    """A value of a metric that a job has printed."""

    job: JobId
    name: str
    value: float | None  # None is NaN or infinity
    step: float  # the job's own count, or without one the number of this value
    t_s: float  # of the job's work


Reference = int | str | Job  # a string is what the command line takes: a range, a group or @
References = Reference | Iterable[Reference]
Command = str | Sequence[object]
