"""Write the cards' readings as nvidia-smi CSV, with every field that gpuco uses, until Ctrl-C.

It needs no agent. If one is running on simulated or replayed cards, those are recorded.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import itertools
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.values import positive, positive_duration_s, positive_seconds
from gpuco.common.errors import GpucoError, InputError, NoAgentError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.devices.backends import open_reader
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.model.plain import from_plain
from gpuco.protocol import requests
from gpuco.recordings.writer import HEADER, csv_row
from gpuco.settings.catalog import Catalog
from gpuco.settings.speed import clock_speed

EXAMPLES = """
gpuco record -o gpu.csv
gpuco record --duration 10m --interval 0.5 | gzip > gpu.csv.gz
"""

Round = list[tuple[GpuInfo, GpuSample]]


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="a new file, or an earlier recording to append to (default: standard output)",
    )
    add("--interval", type=positive_seconds, default=1.0, metavar="SECONDS", help="time between readings (default: 1)")
    add("--duration", type=positive_duration_s, metavar="DURATION", help="stop after this long")
    add("--count", type=positive(int, 1e12), metavar="N", help="stop after this many readings of each card")
    add("--backend", choices=("nvml", "mock"), help="default: the agent's, or the config's")


def run(options: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    read_round, speed = _source(Home(), options.backend)
    try:
        with _opened(options.output) as out, contextlib.suppress(KeyboardInterrupt):
            began, lost_before = time.monotonic(), set[int]()
            for number in itertools.count():
                due_s = number * options.interval
                if number == options.count or (options.duration and due_s >= options.duration):
                    break
                time.sleep(max(0.0, began + due_s / speed - time.monotonic()))
                cards = read_round()
                out.write("".join(csv_row(info, sample) + "\n" for info, sample in cards))
                out.flush()
                lost = {info.index for info, sample in cards if sample.lost}
                for index in sorted(lost - lost_before):
                    print_notice(f"GPU {index} cannot be read, so its readings are [N/A]. See `gpuco doctor`.")
                lost_before = lost
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GpucoError(
            f"Cannot write {options.output or 'the output'}: {error.strerror}. Check the path and the disk."
        ) from None


def _source(home: Home, backend: str | None) -> tuple[Callable[[], Round], float]:
    """Return a function that reads all cards once, and the speed of their clock."""
    with contextlib.suppress(NoAgentError):
        agent = call(home, requests.PING)
        if agent["backend"] != "nvml" and backend in (None, agent["backend"]):
            return lambda: [
                (from_plain(GpuInfo, c["info"]), from_plain(GpuSample, c["sample"]))
                for c in call(home, requests.SAMPLES)
            ], agent["speed"]
    catalog, speed, began_at = Catalog(home), clock_speed(), time.time()

    def clock() -> float:
        return began_at + (time.time() - began_at) * speed

    config = catalog.config()
    reader = open_reader(dataclasses.replace(config, backend=backend or config.backend), catalog, clock)  # type: ignore[arg-type]
    return lambda: reader.read(clock(), fall_back=False), speed


@contextlib.contextmanager
def _opened(path: str | None) -> Iterator[TextIO]:
    if path in (None, "-"):
        print(HEADER)
        yield sys.stdout
        return
    with open(str(path), "a+", encoding="utf-8", errors="replace") as file:
        if file.seekable() and file.tell():
            file.seek(0)
            if file.readline(2 * len(HEADER)) != HEADER + "\n":
                raise InputError(f"{path} exists and is not a gpuco recording. Choose another file.")
            file.seek(0, 2)
        else:
            print(HEADER, file=file)
        yield file
