"""A job as the scheduler sees it, and the states it goes through."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from typing import Literal

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
KnownClass = Literal["compute", "memory", "light"]
JobClass = Literal["compute", "memory", "light", "unknown"]

# A trial is meant to be cut short by its time limit. An experiment is not the job as it usually runs.
Purpose = Literal["work", "trial", "experiment"]

NEXT_STATES: dict[JobState, tuple[JobState, ...]] = {
    "queued": ("running", "cancelled"),
    "running": ("done", "failed", "cancelled", "queued"),  # queued: its launch never happened
    "done": (),
    "failed": (),
    "cancelled": (),
}
OPEN_STATES = tuple(state for state, following in NEXT_STATES.items() if following)


@dataclass(frozen=True)
class Kind:
    """Jobs of one kind are expected to behave alike."""

    user: str
    directory: str
    program: str
    script: str = ""

    @property
    def label(self) -> str:
        return (self.script or self.program).rpartition("/")[2]

    @property
    def short_id(self) -> str:
        return f"{zlib.crc32(ascii((self.user, self.directory, self.program, self.script)).encode()):08x}"


@dataclass(frozen=True)
class Request:
    """What the user asked of the scheduler."""

    gpus: int = 1
    on: tuple[str, ...] = ()  # UUIDs of the cards to choose from; empty for any
    vram_mib: int | None = None
    declared_class: KnownClass | None = None
    exclusive: bool = False
    priority: int = 0
    time_limit_s: float | None = None
    purpose: Purpose = "work"


@dataclass(frozen=True)
class Job:
    id: int
    name: str
    kind: Kind
    submitted_at: float
    request: Request = Request()
    arguments: dict[str, str] = field(default_factory=dict)  # by name, without seeds
    fingerprint: str = ""  # of its script and config files


@dataclass(frozen=True)
class Command:
    """What to run. Bytes that are not UTF-8 are held as lone surrogates."""

    argv: tuple[str, ...]
    directory: str
    umask: int
    limits: dict[str, int]  # soft resource limits, by their names in `resource`
    cpus: tuple[int, ...]
    niceness: int
    program: str
    script: str
    files: dict[str, str]  # checksums of the script and of small files among the arguments, by path


def fingerprint_of(files: dict[str, str]) -> str:
    return " ".join(files.values())


EndCause = Literal["exited", "time_limit", "cancelled", "cannot_start", "never_launched", "reboot", "unsupervised"]


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended."""

    cause: EndCause
    ended_at: float
    exit_code: int | None = None  # 128 + N after signal N, as in a shell
    signal: str | None = None
    detail: str = ""
    leftovers: int = 0  # processes that outlived the job's main one and were ended
