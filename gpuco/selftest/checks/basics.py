"""Checks of one job: that it runs, what the agent learns of it, and how it can end."""

from __future__ import annotations

import os
import signal

from gpuco.client.connection import answers, call
from gpuco.devices.nvml import WSL_DEVICE
from gpuco.protocol import requests
from gpuco.selftest.bench import LARGE_MIB, SMALL_MIB, Bench, Program
from gpuco.selftest.checks import needs
from gpuco.selftest.results import require, skip_unless

CLASS_RUN_S = 20.0
SEEN_AFTER_S = 3.0  # by then the agent has sampled the job with all its memory
PEAK_TOLERANCE_MIB = 64
TIMES_TOO_MUCH = 16  # more than the whole board has, even for the smallest MIG instance


def cuda_work(bench: Bench) -> str:
    """Kernels run, and their result is right.

    It also shows later checks how the driver lists a job.
    """
    bench.work_for(job_id := bench.submit(bench.kernels("memory")), SEEN_AFTER_S)
    bench.listed_process = next(iter(bench.processes()), None)
    bench.finish(job_id)
    result = bench.result_of(job_id)
    bench.has_run_cuda = True
    return result


def traced_process(bench: Bench) -> str:
    """The pid that NVML lists is traced to its job."""
    needs.visible_pids(bench)
    require(bench.listed_process and bench.listed_process.job_id, "the pid that NVML lists was not traced to its job")
    return "the pid that NVML lists was traced to its job"


def kernels_class(job_class: str, bench: Bench) -> str:
    """A job whose kernels are of this class gets that class."""
    return has_class(bench, bench.kernels(job_class, LARGE_MIB), job_class)


def has_class(bench: Bench, program: Program, job_class: str) -> str:
    needs.sensors_for_class(bench, job_class)
    needs.room(bench)
    bench.work_for(job_id := bench.submit(program), CLASS_RUN_S)
    job = bench.finish(job_id)
    seen = f"{job['class']}, by {job['class_source']}: {job['class_evidence']}"
    require(job["class"] == job_class, f"it should be {job_class}, but is {seen}")
    return seen


def peak_memory(bench: Bench) -> str:
    """A job's peak memory is what it allocated plus a context, and grows with the allocation."""
    needs.memory_by_process(bench)
    needs.room(bench)
    peaks_mib = []
    for mib in (SMALL_MIB, LARGE_MIB):
        bench.work_for(job_id := bench.submit(bench.kernels("light", mib)), SEEN_AFTER_S)
        peaks_mib.append(bench.finish(job_id)["peak_memory_mib"] or 0)
    small_mib, large_mib = peaks_mib
    seen = f"{small_mib} and {large_mib} MiB, for {SMALL_MIB} and {LARGE_MIB} MiB allocated"
    require(LARGE_MIB <= large_mib <= LARGE_MIB + needs.MAX_CONTEXT_MIB, seen)
    require(abs(large_mib - small_mib - (LARGE_MIB - SMALL_MIB)) <= PEAK_TOLERANCE_MIB, seen)
    return seen


def out_of_memory(bench: Bench) -> str:
    """A job that really runs out of GPU memory is given that cause."""
    skip_unless(capacity_mib := bench.info.capacity_mib or 0, "the card reports no memory")
    skip_unless(not (bench.info.unified_memory or os.path.exists(WSL_DEVICE)), "it would use up the host's RAM")
    job = bench.ended(bench.submit(bench.kernels("light", TIMES_TOO_MUCH * capacity_mib)))
    require(job["likely_cause"] == "gpu_memory", bench.ending(job))
    return job["reason"]


def cancel(bench: Bench) -> str:
    """After a cancel, the card is idle again and the memory is free."""
    needs.room(bench)
    bench.work_for(job_id := bench.submit(bench.kernels("compute", LARGE_MIB)), SEEN_AFTER_S)
    before_mib = bench.card()["used_mib"]
    bench.agent.run("cancel", job_id)
    require(bench.ended(job_id)["state"] == "cancelled", "it did not end as cancelled")
    return card_comes_free(bench, job_id, before_mib)


def card_comes_free(bench: Bench, job_id: int, used_with_job_mib: int | None) -> str:
    """Wait until the card is idle, and until most of the ended job's memory has left it."""
    bench.await_idle_card()
    held_mib = bench.show(job_id)["peak_memory_mib"]
    if bench.info.unified_memory or bench.info.has_ownerless_use or not (held_mib and used_with_job_mib):
        return "the card is idle again"  # its memory says nothing of the job
    bench.until("the job's memory is free", lambda: bench.used_mib() < used_with_job_mib - held_mib / 2)
    return "the card is idle again, and the memory is free"


def restart(bench: Bench) -> str:
    """After a SIGKILL, the next agent adopts the job and gets its exit code."""
    bench.work_for(job_id := bench.submit(bench.kernels("memory")), 0)
    os.kill(call(bench.home, requests.PING)["pid"], signal.SIGKILL)
    bench.until("the agent has gone", lambda: not answers(bench.home))
    bench.agent.start()
    require(bench.card()["jobs"] == [job_id], "the job was not adopted")
    require(len(bench.finish(job_id)["attempts"]) == 1, "the job ran twice")
    return "the new agent adopted the job, and got its exit code"
