"""Checks that a job's memory leaves the card for an urgent job, and that the job then goes on."""

from __future__ import annotations

import time

from gpuco.client.connection import call
from gpuco.protocol import requests
from gpuco.selftest.bench import LARGE_MIB, Bench, Program
from gpuco.selftest.checks import needs
from gpuco.selftest.checks.basics import SEEN_AFTER_S
from gpuco.selftest.results import CheckError, require

SAMPLES_TO_DECIDE = 10


def kernels_suspended(bench: Bench) -> str:
    """A job's memory leaves the card and comes back, and its result is right."""
    job_id, seen = suspend_and_finish(bench, bench.kernels("memory", LARGE_MIB))
    return f"{seen}. {bench.result_of(job_id)}"


def suspend_and_finish(bench: Bench, program: Program) -> tuple[int, str]:
    """Run the program, with a suspension in its middle. Return its job's id, and what was seen."""
    needs.suspension(bench)
    bench.work_for(job_id := bench.submit(program, "--suspendable"), SEEN_AFTER_S)
    held_mib, before_mib = bench.show(job_id)["peak_memory_mib"] or 0, bench.used_mib()
    began_at = time.monotonic()
    urgent_id = bench.submit(bench.kernels("light"), "--priority", 1, "--exclusive")  # or it might share the card

    def is_suspended() -> bool:
        job = bench.running(job_id)
        for warning in job["warnings"]:
            require("suspen" not in warning["code"], warning["text"])
        return job["is_suspended"]

    def has_started() -> bool:
        if _why_not_lent(bench, urgent_id):
            bench.await_samples(SAMPLES_TO_DECIDE)
            if refusal := _why_not_lent(bench, urgent_id):
                raise CheckError(refusal)
        return is_suspended() and bool(bench.show(urgent_id)["started_at"])

    bench.until("the urgent job starts", has_started)
    waited_s = time.monotonic() - began_at
    bench.work_for(urgent_id, SEEN_AFTER_S)
    urgent_mib = bench.show(urgent_id)["peak_memory_mib"] or 0
    bench.until(
        f"the suspended job's {held_mib} MiB have left the card",
        lambda: bench.used_mib() - urgent_mib < before_mib - held_mib / 2,
    )
    bench.finish(urgent_id)
    bench.until("the first job is restored", lambda: not is_suspended())
    bench.work_for(job_id, 1.0)
    bench.finish(job_id)
    return job_id, f"{held_mib} MiB left the card and came back, and the urgent job started after {waited_s:.1f} s"


def _why_not_lent(bench: Bench, job_id: int) -> str | None:
    cards = call(bench.home, requests.WHY, job=str(job_id))["gpus"]
    return next((card["text"] for card in cards if card["code"] == "not_lent"), None)
