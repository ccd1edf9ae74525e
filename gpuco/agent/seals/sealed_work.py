"""The seals of a job. Between them they hold all that decides what runs, and each names what it belongs to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gpuco.agent.seals.cipher import BadSealError, Seals
from gpuco.model.job import KeptCode, Request
from gpuco.model.lab import LabUser
from gpuco.model.plain import Count
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions

CLOCK_SLACK_S = 300.0  # by which two nodes' clocks may differ


@dataclass(frozen=True)
class Cards:
    gpus: Count | None = None
    all_gpus: bool = False
    on: tuple[Count, ...] = ()  # indices, on the node that the job is pinned to


@dataclass(frozen=True)
class SealedContext:
    submission: str  # random
    user: LabUser
    gid: Count
    at: float
    context: SubmitContext


@dataclass(frozen=True)
class SealedPlaces:
    """What a node must see to run the jobs. It is the same for like submissions, so a node can keep its answer."""

    user: LabUser
    typed_on: str
    text: str | None = None


@dataclass(frozen=True)
class SealedBatch:
    submission: str
    step: int  # of a pipeline
    places: str  # the digest of that seal
    cards: Cards
    resources: Request
    options: SubmitOptions  # without the code


@dataclass(frozen=True)
class Edits:
    """What a job asks for after its edits, and what the last of them was."""

    count: int
    cards: Cards
    resources: Request
    editor: LabUser
    last_fields: tuple[str, ...]
    name: str | None = None


@dataclass(frozen=True)
class SealedCommand:
    submission: str
    step: int
    position: int
    command: JobCommand
    edits: Edits | None = None

    @property
    def key(self) -> str:
        return f"{self.submission}.{self.step}.{self.position}"


@dataclass(frozen=True)
class SealedCode:
    """It is apart from the rest, since a `retry` or a later --skip-done gives stored jobs newer code."""

    user: LabUser
    directory: str
    at: float
    code: KeptCode | None = None  # None: they run live
    sizes: dict[str, int] = field(default_factory=dict)  # of all the packs that it is read from
    git_commit: str | None = None
    script: str | None = None  # these two are of an sbatch script
    script_text: str | None = None


@dataclass(frozen=True)
class SealedNotify:
    user: LabUser
    line: str


@dataclass(frozen=True)
class Work:
    """One job, from seals that have been checked against each other."""

    context: SealedContext
    batch: SealedBatch
    job: SealedCommand

    @property
    def cards(self) -> Cards:
        return (self.job.edits or self.batch).cards

    @property
    def resources(self) -> Request:
        return (self.job.edits or self.batch).resources

    def with_job(self, seals: Seals, seal: str) -> Work:
        return _checked(replace(self, job=seals.open(SealedCommand, seal)))

    def checked_code(self, code: SealedCode) -> SealedCode:
        """Refuse any code but its own, or what its user has submitted from the same directory since."""
        context = self.context
        is_theirs = (code.user, code.directory) == (context.user, context.context.directory)
        if not is_theirs or code.at < context.at - CLOCK_SLACK_S or code.script not in (None, self.job.command.script):
            raise BadSealError
        return code

    def options_with(self, code: SealedCode) -> SubmitOptions:
        options = replace(self.batch.options, code=code.code)
        if options.slurm and code.script_text is not None:
            return replace(options, slurm=replace(options.slurm, script_text=code.script_text))
        return options


def open_work(seals: Seals, context: str, batch: str, job: str) -> Work:
    opened = seals.open(SealedContext, context), seals.open(SealedBatch, batch), seals.open(SealedCommand, job)
    return _checked(Work(*opened))


def _checked(work: Work) -> Work:
    if not work.context.submission == work.batch.submission == work.job.submission or work.batch.step != work.job.step:
        raise BadSealError
    return work
