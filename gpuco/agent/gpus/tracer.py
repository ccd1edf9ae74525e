"""Traces each process on a card to the job that it descends from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from gpuco.model.gpu import GpuSample
from gpuco.supervisor import processes


class Tracer:
    def __init__(self) -> None:
        self._known: dict[int, int] = {}  # job by pid: NVML can list a process after /proc has dropped it

    def trace(self, sample: GpuSample, roots: Mapping[int, int]) -> GpuSample:
        """Set the job of each process in the sample. `roots` gives the job of each supervisor's pid."""
        if sample.processes is None:
            return sample
        jobs = {p.pid: self._known.get(p.pid) or _job_of(p.pid, roots) for p in sample.processes}
        self._known = {pid: job_id for pid, job_id in jobs.items() if job_id and job_id in roots.values()}
        return replace(sample, processes=tuple(replace(p, job_id=self._known.get(p.pid)) for p in sample.processes))


def _job_of(pid: int, roots: Mapping[int, int]) -> int | None:
    while pid not in roots:
        process = processes.look_up(pid) if roots else None
        if process is None:
            return None
        pid = process.parent
    return roots[pid]
