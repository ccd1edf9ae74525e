"""The JSON of `gpuco classify`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.jobs import HasClass


class _FromFile(TypedDict, total=False):
    file: str
    """With several files: the one that this is about."""


class Classification(HasClass, _FromFile):
    compute_pct: float
    """The use of the busiest functional unit: the SM throughput, or without that the busiest pipe. Kernels are weighted
    by duration, and one of nvprof's levels counts as 10%. If it is above `memory_pct`, the class is `compute`, and
    otherwise `memory`."""
    memory_pct: float
    """The DRAM throughput, weighted in the same way."""
    kernels: int
    """The number of kernels that were counted."""
    warnings: list[str]
    """Notes on the data."""
