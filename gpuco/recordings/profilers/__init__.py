"""Nsight Compute's and nvprof's exports, reduced to the study's two figures."""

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
class Profiled:
    counters: Counters
    kernels: int
    warnings: list[str]


def read_profile(path: str) -> Profiled:
    source = Source(path)
    lines = list(source.lines())
    text = "".join(lines)
    reader = nvprof if nvprof.recognises(text) else ncu
    kernels = reader.read(lines)
    if not kernels:
        raise InputError(f"{source.name} {ncu.why_empty(text)}")
    whole = [kernel for kernel in kernels if kernel.compute_pct is not None and kernel.memory_pct is not None]
    if not whole:
        lacking = [
            name
            for name, figure in zip(reader.METRICS[:2], ("compute_pct", "memory_pct"), strict=True)
            if all(getattr(kernel, figure) is None for kernel in kernels)
        ]
        raise InputError(
            f"{source.name} lacks {' and '.join(lacking or reader.METRICS[:2])}. Collect it with: {reader.COMMAND}"
        )
    warnings = list(source.warnings)
    if len(whole) < len(kernels):
        warnings.append(f"Left out {counted(len(kernels) - len(whole), 'kernel')} without both figures.")
    durations_s = [kernel.duration_s for kernel in whole if kernel.duration_s]
    if len(durations_s) < len(whole) > 1:
        rule = "those count as the median one" if durations_s else "each launch counts the same"
        warnings.append(f"Not every kernel has a duration, so {rule}. To weight them: {reader.COMMAND}")
    counters = _weighted(whole, statistics.median(durations_s) if durations_s else None)
    if counters.compute_pct <= counters.memory_pct and any(kernel.is_partial for kernel in whole):
        warnings.append(
            f"Only some functional units were collected; another may be busier. To be sure: {reader.COMMAND}"
        )
    return Profiled(counters, len(whole), warnings)


def _weighted(kernels: list[Kernel], usual_s: float | None) -> Counters:
    weights = [(kernel.duration_s or usual_s) if usual_s else kernel.launches for kernel in kernels]

    def mean(values: list[float | None]) -> float:
        return round(
            sum((value or 0.0) * weight for value, weight in zip(values, weights, strict=True)) / sum(weights), 6
        )

    return Counters(mean([kernel.compute_pct for kernel in kernels]), mean([kernel.memory_pct for kernel in kernels]))
