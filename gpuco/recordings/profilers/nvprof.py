"""Reads the utilisation levels of nvprof, such as `Low (3)`, from text or CSV.

Each level counts as PERCENT_PER_LEVEL%, which is only approximate.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from gpuco.recordings.profilers.kernel import SECONDS_IN, Kernel, find_header, split_line

UNITS = tuple(
    f"{unit}_fu_utilization"
    for unit in ("single_precision", "double_precision", "half_precision", "tensor_precision", "tensor_int", "special")
)
DRAM = "dram_utilization"
METRICS = (UNITS[0], DRAM)
COMMAND = f"(nvprof YOUR_COMMAND; nvprof --metrics {','.join((*UNITS[:4], UNITS[5], DRAM))} YOUR_COMMAND) 2> nvprof.txt"
PERCENT_PER_LEVEL = 10.0

_LEVEL = re.compile(r"(?:Idle|Low|Mid|High|Max) \((\d{1,2})\)", re.IGNORECASE)
_TEXT_METRIC = re.compile(r"\s*(\d{1,12})\s+(\w+_utilization)\s")
_TIME = r"(\d+\.?\d*)(ns|us|ms|s)"
_TEXT_TIME = re.compile(rf"\s*(?:GPU activities:)?\s*[\d.]+%\s+{_TIME}\s+\d+(?:\s+[\d.]+[num]?s){{3}}\s+(.+)")


def recognises(text: str) -> bool:
    return "_utilization" in text.lower() and bool(_LEVEL.search(text))


def read(lines: Sequence[str]) -> list[Kernel]:
    tally = _Tally()
    kernel, header = "", None
    for number, line in enumerate(lines):
        if found := find_header(line, ("kernel",)) or find_header(line, ("time", "calls", "name")):
            header = found
        elif line.strip().startswith("Kernel:"):
            kernel = line.partition(":")[2].strip()
        elif metric := _TEXT_METRIC.match(line):
            tally.add_level(kernel, metric[2], line, metric[1])
        elif timed := _TEXT_TIME.match(line):
            tally.durations_s[timed[3].strip()] = float(timed[1]) * SECONDS_IN[timed[2]]
        elif header:
            tally.add_row(dict(zip(header[1], split_line(line, header[0]), strict=False)), number)
    return tally.kernels()


class _Tally:
    def __init__(self) -> None:
        self.levels: dict[str, dict[str, float]] = defaultdict(dict)
        self.launches: dict[str, int] = {}
        self.durations_s: dict[str, float] = {}

    def add_level(self, kernel: str, metric: str, text: str, launches: str) -> None:
        if levels := _LEVEL.findall(text):
            self.levels[kernel][metric.lower()] = PERCENT_PER_LEVEL * int(levels[-1])  # the average comes last
            self.launches[kernel] = max(1, int(launches)) if launches.isdecimal() else 1

    def add_row(self, row: dict[str, str], line: int) -> None:
        if "metric name" in row and "kernel" in row:
            self.add_level(row["kernel"], row["metric name"], row.get("avg", ""), row.get("invocations", ""))
        elif "calls" in row and re.fullmatch(r"\d+([.,]\d+)?", row.get("time", "")):
            self.durations_s[row.get("name", "")] = float(row["time"].replace(",", "."))  # all in one unit
        else:  # --print-gpu-trace: a row for each launch
            for name, cell in row.items():
                self.add_level(f"launch {line}", name, cell, "")

    def kernels(self) -> list[Kernel]:
        return [
            Kernel(
                max((levels[unit] for unit in UNITS if unit in levels), default=None),
                levels.get(DRAM),
                self.durations_s.get(kernel),
                self.launches[kernel],
                is_partial=not set(UNITS[:3]) <= set(levels),
            )
            for kernel, levels in self.levels.items()
        ]
