"""The JSON of `gpuco profile`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.jobs import HasClass, JobId


class _Counted(TypedDict, total=False):
    compute_pct: float
    """With `--ncu`: as in a [classification](#classification). ncu runs one kernel at a time, so power, memory, times
    and use are then null."""
    memory_pct: float
    """With `--ncu`: as in a classification."""


class Trial(HasClass, _Counted):
    id: JobId
    """The id of the job that ran the command."""
    class_confidence: float
    """How sure gpuco is of `class`, from 0 to 1."""
    class_source: str
    """Where `class` comes from: `counters` or `nvml`."""
    class_evidence: str
    """The evidence for `class`, in words."""
    power_w: float | None
    """What it drew."""
    utilization_pct: float | None
    """The mean utilisation of its card."""
    cpus_used: float | None
    """The mean number of CPUs that it kept busy."""
    peak_ram_mib: int | None
    """The most RAM that it used."""
    card_use: str | None
    """A sentence on whether it uses its card well."""
    peak_memory_mib: int | None
    """The most GPU memory that it used. Null unless it ended by itself, before `--time`."""
    run_s: float | None
    """Its run time. Null in the same case."""


class RunTogether(TypedDict):
    run_s: list[float]
    """The run times of A and B."""
    exit_codes: list[int]
    """Their exit codes."""
    slowdown: list[float] | None
    """Each one's run time, divided by its time alone. Null if either failed."""
    throughput: float | None
    """The sum of their times alone, divided by the time until both had ended. Above 1, running them together is faster.
    Null if either failed."""


class PairTimes(TypedDict):
    alone_s: list[float]
    """The run times of A and B, each alone. There is no cooldown between the runs, so a card that throttles makes the
    later ones a little slower."""
    one_card: RunTogether
    """Both at once, on one card."""
    two_cards: RunTogether | None
    """Both at once, each on its own card. Null if only one card could be used."""


class PairTrial(PairTimes):
    id: JobId
    """The id of the job that ran the commands."""
    gpus: list[int]
    """The indices of its cards."""
    warnings: list[str]
    """A sentence if other jobs ran on the node at the same time."""
