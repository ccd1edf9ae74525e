"""Nsight Compute's and nvprof's exports, reduced to the study's two figures."""

from __future__ import annotations

from dataclasses import dataclass

from gpuco.client.errors import InputError
from gpuco.model.gpu import Counters
from gpuco.model.units import counted
from gpuco.recordings.profilers import ncu, nvprof
from gpuco.recordings.profilers.kernel import Kernel
from gpuco.recordings.source import Source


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
    timed = all(kernel.duration_s for kernel in whole)
    if not timed and len(whole) > 1:
        warnings.append(
            f"Not every kernel has a duration, so each launch counts the same. To weight them: {reader.COMMAND}"
        )
    return Profiled(_weighted(whole, timed), len(whole), warnings)


def _weighted(kernels: list[Kernel], timed: bool) -> Counters:
    weights = [(kernel.duration_s or 0.0) if timed else kernel.launches for kernel in kernels]

    def mean(values: list[float | None]) -> float:
        return round(
            sum((value or 0.0) * weight for value, weight in zip(values, weights, strict=True)) / sum(weights), 6
        )

    return Counters(mean([kernel.compute_pct for kernel in kernels]), mean([kernel.memory_pct for kernel in kernels]))
