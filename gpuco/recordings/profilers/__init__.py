"""Reduces an Nsight Compute or nvprof export to two percentages: compute and memory utilisation.

Kernels are weighted by their duration. The busiest functional unit is then compared with DRAM.
"""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from gpuco.common.errors import InputError
from gpuco.common.units import counted
from gpuco.model.gpu import Counters
from gpuco.recordings.profilers import ncu, nvprof
from gpuco.recordings.profilers.kernel import Kernel
from gpuco.recordings.reading.source import Source


@dataclass(frozen=True)
class ProfileSummary:
    counters: Counters
    kernels: int
    warnings: list[str]


def read_profile(path: str) -> ProfileSummary:
    source = Source(path)
    lines = list(source.lines())
    text = "".join(lines)
    reader = nvprof if nvprof.recognises(text) else ncu
    kernels = reader.read(lines)
    if not kernels:
        raise InputError(f"{source.name} {ncu.why_empty(text)}")
    complete = [kernel for kernel in kernels if kernel.compute_pct is not None and kernel.memory_pct is not None]
    if not complete:
        missing = [
            name
            for name, figure in zip(reader.METRICS[:2], ("compute_pct", "memory_pct"), strict=True)
            if all(getattr(kernel, figure) is None for kernel in kernels)
        ]
        raise InputError(
            f"{source.name} lacks {' and '.join(missing or reader.METRICS[:2])}. Collect it with: {reader.COMMAND}"
        )
    warnings = list(source.warnings)
    if len(complete) < len(kernels):
        warnings.append(f"Ignored {counted(len(kernels) - len(complete), 'kernel')} with a missing metric.")
    durations_s = [kernel.duration_s for kernel in complete if kernel.duration_s]
    if len(durations_s) < len(complete) > 1:
        rule = "the median is used for the rest" if durations_s else "each launch counts the same"
        warnings.append(f"Not every kernel has a duration, so {rule}. To weight them: {reader.COMMAND}")
    counters = _weighted(complete, statistics.median(durations_s) if durations_s else None)
    if counters.compute_pct <= counters.memory_pct and any(kernel.is_partial for kernel in complete):
        warnings.append(
            f"Only some functional units were collected; another may be busier. To be sure: {reader.COMMAND}"
        )
    return ProfileSummary(counters, len(complete), warnings)


def _weighted(kernels: list[Kernel], median_s: float | None) -> Counters:
    weights = [(kernel.duration_s or median_s) if median_s else kernel.launches for kernel in kernels]

    def mean(values: list[float | None]) -> float:
        return round(
            sum((value or 0.0) * weight for value, weight in zip(values, weights, strict=True)) / sum(weights), 6
        )

    return Counters(mean([kernel.compute_pct for kernel in kernels]), mean([kernel.memory_pct for kernel in kernels]))
