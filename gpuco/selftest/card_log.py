"""Logs the card during the test, and checks that `gpuco replay` can read that log."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from gpuco.recordings.writer import HEADER
from gpuco.selftest.agent import GPUCO
from gpuco.selftest.bench import Bench
from gpuco.selftest.results import skip_unless

LOG_NAME = "nvidia-smi.csv"
FIELDS = ",".join(field.partition(" [")[0] for field in HEADER.split(", ") if field != "uuid")
END_TIMEOUT_S = 10.0


def log_path(bench: Bench) -> Path:
    return Path(bench.home.state_dir, LOG_NAME)


@contextlib.contextmanager
def logging_card(bench: Bench) -> Iterator[None]:
    """Have nvidia-smi log the card meanwhile, if it is there. On the mock, gpuco writes the same format."""
    if bench.is_mock:
        argv = [*GPUCO, "record"]
    elif shutil.which("nvidia-smi"):
        fields = FIELDS.replace("clocks_event_reasons", "clocks_throttle_reasons")  # every driver knows the old name
        board = bench.info.mig_parent or bench.info.uuid
        argv = ["nvidia-smi", f"--id={board}", f"--query-gpu={fields}", "--format=csv", "--loop=1"]
    else:
        yield
        return
    with log_path(bench).open("w") as file:
        logger = subprocess.Popen(argv, env=bench.agent.environment, cwd="/", stdout=file, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        logger.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):  # the clean-up kills it
            logger.wait(END_TIMEOUT_S)


def replay(bench: Bench) -> str:
    """`gpuco replay` can read nvidia-smi's log of the test. It does not run with `--only`."""
    skip_unless(log_path(bench).exists(), "nvidia-smi is not on the PATH")
    skip_unless(bench.idle.temperature_c is not None, "the card reports no temperature")
    bench.agent.run("replay", log_path(bench))
    return f"{len(log_path(bench).read_bytes().splitlines()) - 1} rows"
