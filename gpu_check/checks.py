"""The checks. Each returns what it saw, or raises CheckError."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable
from functools import partial

from gpu_check.bench import Bench, require

CLASS_RUN_S = 20.0
LARGE_MIB, MAX_CONTEXT_MIB = 1024, 1536


def has_its_class(job_class: str, bench: Bench) -> str:
    job = bench.done(bench.submit(bench.work_command(job_class, LARGE_MIB, CLASS_RUN_S)))
    seen = f"{job['class']}, by {job['class_source']}: {job['class_evidence']}"
    require(job["class"] == job_class, seen)
    return seen


def peak_memory(bench: Bench) -> str:
    peaks_mib = []
    for mib in (LARGE_MIB // 4, LARGE_MIB):
        bench.at_work(job_id := bench.submit(bench.work_command("light", mib)))
        bench.until("its memory is seen", partial(_has_reached, bench, job_id, mib))
        peaks_mib.append(bench.done(job_id)["peak_memory_mib"])
    seen = f"{peaks_mib[0]} and {peaks_mib[1]} MiB, for {LARGE_MIB // 4} and {LARGE_MIB} MiB allocated"
    require(LARGE_MIB <= peaks_mib[1] <= LARGE_MIB + MAX_CONTEXT_MIB, seen)
    require(abs(peaks_mib[1] - peaks_mib[0] - LARGE_MIB * 3 // 4) <= 64, seen)
    return seen


def _has_reached(bench: Bench, job_id: int, mib: int) -> bool:
    """Whether a sample has been taken since the job's memory was allocated. Its context alone may be as large."""
    time.sleep(2 / bench.speed)
    return bool(bench.show(job_id)["peak_memory_mib"] >= mib)


def sharing(bench: Bench) -> str:
    job_ids = [bench.submit(bench.work_command("light"), "--gpus", 0.4) for _ in range(2)]
    peaks_mib = [bench.at_work(job_id)["peak_memory_mib"] for job_id in job_ids]
    require(bench.card_now()["jobs"] == job_ids, "they were not on the card together")
    for job_id in job_ids:
        bench.done(job_id)
    return "both ran at once, with {} and {} MiB".format(*peaks_mib)


def out_of_memory(bench: Bench) -> str:
    require(bench.card["capacity_mib"] and not bench.card["has_unified_memory"], "not tried: it would use up the RAM")
    job = bench.ended(bench.submit(bench.work_command("light", 2 * bench.card["capacity_mib"], 30)))
    require(job["likely_cause"] == "gpu_memory", f"{job['reason']}; {job['error']}")
    return str(job["reason"])


def cancel(bench: Bench) -> str:
    bench.at_work(job_id := bench.submit(bench.work_command("compute", LARGE_MIB)))
    began_at = time.monotonic()
    bench.gpuco("cancel", job_id)
    require(bench.ended(job_id)["state"] == "cancelled", "it did not end as cancelled")
    card = bench.until("the card is idle", lambda: card if (card := bench.card_now())["state"] == "idle" else None)
    require((card["used_mib"] or 0) < (bench.card["used_mib"] or 0) + LARGE_MIB / 2, f"{card['used_mib']} MiB stayed")
    return f"the card was free after {time.monotonic() - began_at:.1f} s"


def outside_process(bench: Bench) -> str:
    environment = bench.environment | {"CUDA_VISIBLE_DEVICES": bench.card["uuid"]}
    with subprocess.Popen(bench.work_command("compute"), env=environment, stdout=subprocess.DEVNULL) as outsider:
        try:
            bench.until("it is seen", lambda: bench.card_now()["reason_code"].startswith("outside"))
            job_id = bench.submit(bench.work_command("light", seconds=1))
            waits = bench.show(job_id)
            require(waits["state"] == "queued", "a job started beside it")
            require(outsider.poll() is None, "it did not survive")
        finally:
            outsider.kill()
    bench.done(job_id)
    return f"a job waited for it: {waits['reason']}"


def restart(bench: Bench) -> str:
    bench.at_work(job_id := bench.submit(bench.work_command("memory")))
    os.kill(before := bench.json("ping")["pid"], signal.SIGKILL)
    bench.until("the agent has gone", lambda: not bench.gpuco("ping", "--json", may_fail=True))
    bench.gpuco("agent", "--detach")
    require(bench.json("ping")["pid"] != before and bench.card_now()["jobs"] == [job_id], "the job was not adopted")
    require(len(bench.done(job_id)["attempts"]) == 1, "the job ran twice")
    return "the new agent adopted the job, and got its exit code"


def suspension(bench: Bench) -> str:
    require(bench.card["can_suspend"], "not tried: it needs driver 570 or newer, and no MIG, WSL or unified memory")
    bench.at_work(long_id := bench.submit(bench.work_command("memory", LARGE_MIB), "--suspendable"))
    bench.until("its memory is seen", partial(_has_reached, bench, long_id, LARGE_MIB))
    began_at, urgent_id = time.monotonic(), bench.submit(bench.work_command("light"), "--priority", 1)

    def has_started() -> bool:
        for warning in bench.show(long_id)["warnings"]:
            require("suspen" not in warning["code"], warning["text"])
        return bool(bench.show(urgent_id)["started_at"])

    bench.until("the urgent job starts", has_started)
    waited_s, urgent_mib = time.monotonic() - began_at, bench.at_work(urgent_id)["peak_memory_mib"]
    require(bench.show(long_id)["is_suspended"], "the first job was not suspended")
    left_mib = bench.card_now()["used_mib"] - (bench.card["used_mib"] or 0) - urgent_mib
    require(left_mib < LARGE_MIB / 2, f"{left_mib} MiB of the suspended job stayed on the card")
    bench.done(urgent_id)
    bench.until("the first job is restored", lambda: not bench.show(long_id)["is_suspended"])
    bench.done(long_id)
    return f"the urgent job started after {waited_s:.1f} s. {bench.gpuco('logs', long_id).splitlines()[-1]}"


CHECKS: dict[str, Callable[[Bench], str]] = {
    "A compute-bound job": partial(has_its_class, "compute"),
    "A memory-bound job": partial(has_its_class, "memory"),
    "A light job": partial(has_its_class, "light"),
    "Peak memory": peak_memory,
    "Two jobs share": sharing,
    "Out of memory": out_of_memory,
    "Cancel": cancel,
    "An outside process": outside_process,
    "A restart of the agent": restart,
    "Suspension": suspension,
}
