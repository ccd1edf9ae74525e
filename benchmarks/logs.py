"""Times `analyze` on long logs, against pandas only reading them."""

from __future__ import annotations

import datetime
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import GPUCO, Result, compare

HEADER = (
    "timestamp, name, temperature.gpu, power.draw [W], clocks.current.sm [MHz], utilization.gpu [%], "
    "utilization.memory [%], memory.used [MiB]\n"
)
CARDS = 4


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (_write_log(Path(folder, f"{rows}.csv"), rows) for rows in (100_000, 1_000_000))
        pandas = [sys.executable, "-c", f"import pandas; pandas.read_csv({large!r})"]
        yield compare("analyze a million rows / pandas.read_csv", _analyze(large), pandas, target=6, repeats=3)
        yield compare(
            "analyze a million rows / a tenth of them", _analyze(large), _analyze(small), target=12, repeats=3
        )
        child = subprocess.Popen(_analyze(large), stdout=subprocess.DEVNULL)
        yield Result("analyze a million rows, MiB", os.wait4(child.pid, 0)[2].ru_maxrss / 1024, 500, "peak resident")


def _analyze(path: str) -> list[str]:
    return [GPUCO, "analyze", path, "--power-limit", "250", "--json"]


def _write_log(path: Path, rows: int) -> str:
    """Write a log that is hard to parse: units in the cells, noisy values, and alternating cards with no index."""
    noise, began = random.Random(0), datetime.datetime(2026, 1, 1)
    with path.open("w") as file:
        file.write(HEADER)
        for row in range(rows):
            second, card = divmod(row, CARDS)
            stamp = began + datetime.timedelta(seconds=second, milliseconds=4 * card + noise.randrange(3))
            busy = (second + 50 * card) % 300 < 240
            power_w, clock_mhz = noise.gauss(30 + 180 * busy, 5), 135 + busy * noise.randrange(1050, 1200)
            file.write(
                f"{stamp:%Y/%m/%d %H:%M:%S}.{stamp.microsecond // 1000:03}, NVIDIA TITAN V, {50 + 30 * busy + card}, "
                f"{power_w:.2f} W, {clock_mhz} MHz, "
                f"{busy * noise.randrange(80, 101)} %, {50 * busy} %, {8000 * busy} MiB\n"
            )
    return str(path)
