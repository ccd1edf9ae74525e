"""The parts of a request that submits jobs."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpuco.model.carryover import Carryover
from gpuco.model.checkout import Checkout
from gpuco.model.job import KeptCode, StandardInput
from gpuco.model.options import BatchOptions, CommandOptions
from gpuco.model.plain import Count
from gpuco.model.slurm import SlurmJob
from gpuco.queue.handlers import tethers
from gpuco.queue.handlers.findings import Findings


@dataclass(frozen=True)
class JobCommand:
    """One job's own part of a submission."""

    argv: tuple[str, ...]
    arguments: tuple[str, ...]
    program: str
    script: str
    files: dict[str, str]
    inputs: dict[str, str] = field(default_factory=dict)
    name: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    real_output: str | None = None
    findings: Findings = Findings()
    seal: str | None = None  # these two are for a lab's head, which gets the rest masked
    digest: str | None = None  # of the exact command, if it has a secret


@dataclass(frozen=True)
class SubmitContext:
    """What all of a submission's jobs inherit from the submitter's process."""

    directory: str
    umask: int
    limits: dict[str, int]
    cpus: tuple[int, ...]
    niceness: int
    environment: dict[str, str]
    own_variables: tuple[str, ...] = ()  # the names of those that --env has set
    git_commit: str | None = None
    checkout: Checkout | None = None
    stdin: StandardInput | None = None
    command_template: tuple[str, ...] = ()  # these two are a sweep's, with their placeholders
    name_template: str | None = None
    places: str | None = None  # for a lab: what a node must see to run the jobs, as `client/places.py` describes it


@dataclass(frozen=True)
class SubmitOptions(BatchOptions, CommandOptions):
    is_sweep: bool = False
    unused_parameters: tuple[str, ...] = ()  # that reach the jobs only as variables
    code: KeptCode | None = None
    earlier_runs: tuple[tuple[float, float], ...] = ()  # from a cluster, or from the job whose code it has
    origin: str | None = None  # a cluster's token, for which there is to be one job however often it is sent
    carryover: Carryover = Carryover()  # with `origin`: from the job's attempts before this hand-over
    runs_elsewhere: Count = 0  # with `origin` too
    slurm: SlurmJob | None = None
    ends_with: tethers.Program | None = None
    seal: str | None = None  # these two are for a lab's head
    code_seal: str | None = None
