"""Checks that a job waits for a process which gpuco did not start, and that the process is left alone."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Iterator

from gpuco.agent.gpus.card_locks import CardLocks
from gpuco.client.programs.variables import VISIBLE
from gpuco.selftest.bench import STEP_LINE, TAKEN, Bench
from gpuco.selftest.checks import needs
from gpuco.selftest.results import require, skip_unless

OUTSIDER_MIB = 1280  # over outside.small_mib, so that it counts also on a card that reports no utilisation


def outside_process(bench: Bench) -> str:
    """A job waits for a process outside the queue, and that process gets no signal."""
    skip_unless(bench.idle.used_mib is not None or bench.idle.utilization_pct is not None, "the card shows no use")
    needs.room(bench)
    bench.give_way(TAKEN)
    bench.await_idle_card()
    directory, argv = bench.new_directory(), bench.kernels("compute", OUTSIDER_MIB).argv
    log, environment = directory / "log", bench.agent.environment | {VISIBLE: bench.info.uuid}
    with _card_lock(bench), log.open("w") as file:
        outsider = subprocess.Popen(argv, env=environment, cwd=directory, stdout=file, stderr=file)
        bench.until("it works", lambda: STEP_LINE.search(log.read_text()) or outsider.poll() is not None)
    require(outsider.poll() is None, f"it ended early: {log.read_text().strip()[-200:]}")
    bench.until("it is seen", lambda: bench.card()["reason_code"].startswith("outside"))
    waiting = bench.show(job_id := bench.enqueue(bench.kernels("light").with_options("--steps=1")))
    require(waiting["state"] == "queued", "a job started beside it")
    (directory / "go").touch()
    bench.until("it has ended", lambda: outsider.poll() is not None)
    require(outsider.returncode == 0, f"it ended with status {outsider.returncode}")
    bench.succeeded(job_id)
    return f"a job waited for it: {waiting['reason']}"


@contextlib.contextmanager
def _card_lock(bench: Bench) -> Iterator[None]:
    """Keep other agents off the card. No agent does that for a process which is not its job."""
    locks = CardLocks(bench.agent.config.mock.machine if bench.is_mock else "")

    def has_lock() -> bool:
        bench.give_way()
        return not locks.take([bench.info.uuid])

    bench.until("no other agent has the card", has_lock)
    try:
        yield
    finally:
        locks.keep_only(())
