"""Replies about what has been learned."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.cards import Plain
from gpuco.protocol.replies.jobs import HasClass

Exported = Plain  # JobProfiles


class Pair(TypedDict):
    id: str
    """The id of the other kind of job."""
    name: str
    """Its name."""
    summed_speed: float
    """The sum of the two jobs' speeds on one card. Each has a speed of 1 when it is alone."""


class ProfileView(HasClass):
    id: str
    """The id of the kind of job."""
    name: str
    """The name of its script or program."""
    user: str
    """The user whose jobs these are."""
    directory: str
    """Their directory. In a repository, that of the first checkout that was seen."""
    other_directories: list[str]
    """The same folder in other worktrees and clones."""
    program: str
    """The program that they run."""
    script: str
    """Its script or subcommand. Empty if it has none."""
    class_confidence: float
    """How sure gpuco is of `class`, from 0 to 1."""
    runs: int
    """How many runs are remembered."""
    power_w: float | None
    """The median of what they drew on one card."""
    peak_memory_mib: int | None
    """The most GPU memory that any of them used on one card."""
    run_s: float | None
    """The expected run time of a job like the latest."""
    run_range_s: tuple[float, float] | None
    """The low and the high end of the range that should hold four runs in five."""
    utilization: float | None
    """The expected share of time for which such a job keeps its card busy, from 0 to 1."""
    cpus: float | None
    """The number of CPUs that it is expected to keep busy."""
    ram_mib: float | None
    """The RAM that it is expected to use."""
    pairs: list[Pair]
    """The kinds that it has shared a card with by time slicing, and those with which memory ran out."""
    mps_pairs: list[Pair]
    """The kinds that it has shared a card with under MPS."""
    harmless_arguments: list[str]
    """The arguments that were seen to leave its peak memory the same, and never to change it."""


class NodeProfile(TypedDict):
    contention: float
    """How much jobs on different cards slow each other. 1 is as in the study, and 0 is not at all."""
    contention_error: float
    """The standard error of that figure."""
    card_speeds: dict[str, float]
    """The speed of each model of card. The fastest has 1."""
    tree_kinds: int | None
    """How many kinds of job the model for new kinds was fitted on. Null if there is no such model yet."""


class PastJob(HasClass):
    job: Plain
    run_s: float
    peak_mib: int | None
    power_w: float | None
    setup_s: float | None
    utilization: float | None
    memory_utilization: float | None


class PastCard(TypedDict):
    uuid: str
    profile: Plain
    speed: float


class PastWork(TypedDict):
    jobs: list[PastJob]
    cards: list[PastCard]
    contention: float
