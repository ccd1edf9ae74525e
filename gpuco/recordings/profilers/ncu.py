"""Reads Nsight Compute's CSV: the details page or the raw page, in any locale.

It has never been tried with the profile of a real CUDA program.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gpuco.recordings.profilers.kernel import SECONDS_IN, Kernel, find_header, split_line
from gpuco.recordings.reading.cells import to_number

METRICS = (
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "gpu__time_duration.sum",
)
OPTIONS = ("--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none", "--metrics", ",".join(METRICS))
COMMAND = f"ncu {' '.join(OPTIONS)} --log-file ncu.csv YOUR_COMMAND"
NO_PERMISSION = (
    "the driver lets only administrators read performance counters (ERR_NVGPUCTRPERM). Run as root, or with "
    "CAP_SYS_ADMIN (CAP_PERFMON from driver 565), or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` "
    "in a file in /etc/modprobe.d and reboot. `gpuco profile` without --ncu needs no permission."
)

# By metric name, and by the labels of new and old versions
_SM = (METRICS[0], "compute (sm) throughput", "compute (sm) [%]", "sm [%]", "sol sm")
_DRAM = (METRICS[1], "dram__throughput.avg.pct_of_peak_sustained_elapsed", "dram throughput", "sol dram", "sol fb")
_DURATION = (METRICS[2], "duration")
_PIPE = re.compile(
    r"sm__(pipe_(fma|fmaheavy|alu|fp64|fp16|tensor\w*)_cycles_active|inst_executed_pipe_(lsu|xu|tex))\.avg\.pct_of_peak_sustained_(active|elapsed)"
)
_DIGITS = re.compile(r"\d[\d.,' ]*(e[-+]?\d+)?", re.IGNORECASE)

Metrics = dict[str, tuple[str, str]]  # value and unit, by name


def read(lines: Sequence[str]) -> list[Kernel]:
    launches: dict[object, Metrics] = {}
    for launch, name, value, unit in _entries(lines):
        metrics = launches.setdefault(launch, {})
        if _DIGITS.fullmatch(value) and (
            name in (*_DURATION, "invocations") or (unit in ("%", "") and _is_percentage(name))
        ):
            metrics[name] = (value, unit)
    decimal_mark = _decimal_mark(
        [value for m in launches.values() for name, (value, _) in m.items() if name not in _DURATION]
    )
    return [_kernel(metrics, decimal_mark) for metrics in launches.values()]


def why_empty(text: str) -> str:
    if "ERR_NVGPUCTRPERM" in text:
        return f"has no kernels: {NO_PERMISSION}"
    if said := re.search(r"==(ERROR|WARNING)== *(.*)", text):
        return f"has no kernels. ncu said: {said[2].strip()}"
    problem = "has no kernels in CSV" if text.strip() else "is empty"
    return f"{problem}. Export a report with `ncu --import REPORT --csv`, or run: {COMMAND}"


def _entries(lines: Sequence[str]) -> Iterator[tuple[object, str, str, str]]:
    """Yield the launch, metric name, value and unit of each measurement."""
    separator, table = ",", 0
    names: list[str] = []
    units: dict[str, str] = {}
    for line in lines:
        if header := find_header(line, ("id", "kernel name")) or find_header(line, ("invocations", "average")):
            (separator, names), units, table = header, {}, table + 1
            continue
        row = dict(zip(names, split_line(line, separator), strict=False))
        launch = (table, row.get("process id"), row.get("id"))
        if "average" in row and row.get("invocations", "").isdecimal():  # --print-summary per-kernel
            launch = (table, row.get("kernel name"), f"{row.get('block size')} {row.get('grid size')}")
            yield launch, row.get("metric name", "").lower(), row["average"], row.get("metric unit", "")
            yield launch, "invocations", row["invocations"], ""
        elif not re.fullmatch(r"\d[\d.,]*", row.get("id", "")):
            units = units or (row if row.get("id") == "" and any(row.values()) else {})
        elif "metric name" in names:
            yield launch, row.get("metric name", "").lower(), row.get("metric value", ""), row.get("metric unit", "")
        elif len(row) > len(names) / 2:
            yield from ((launch, name, value, units.get(name, "")) for name, value in row.items())
        elif len(row) > 1:
            yield launch, "", "", ""  # a truncated row still counts, as a kernel without metrics


def _is_percentage(name: str) -> bool:
    return name in _SM or name in _DRAM or bool(_PIPE.fullmatch(name))


def _decimal_mark(percentages: list[str]) -> str:
    """Find the decimal mark. Percentages show it, because they have no thousands separator."""
    return max(".,", key=lambda mark: sum(mark in value for value in percentages))


def _kernel(metrics: Metrics, decimal_mark: str) -> Kernel:
    def number(name: str) -> float | None:
        value = metrics[name][0]
        try:
            return to_number(value, prefer_thousands=decimal_mark not in value and name in _DURATION)
        except ValueError:
            return None

    def first(names: Sequence[str]) -> float | None:
        return next((number(name) for name in names if name in metrics), None)

    # SM throughput is that of the SM's busiest unit. Without it, the busiest collected pipe is used.
    pipes = [value for name in metrics if _PIPE.fullmatch(name) and (value := number(name)) is not None]
    shares = (first(_SM) if first(_SM) is not None else max(pipes, default=None), first(_DRAM))
    compute_pct, memory_pct = (share if share is not None and share < 1000 else None for share in shares)
    unit = next((metrics[name][1] for name in _DURATION if name in metrics), "")
    duration_s = (first(_DURATION) or 0) * (first(("invocations",)) or 1) * SECONDS_IN.get(unit.lower(), 1e-9)
    is_partial = first(_SM) is None and not all(
        any(pipe in name for name in metrics) for pipe in ("fma", "fp64", "tensor")
    )
    return Kernel(compute_pct, memory_pct, duration_s if 0 < duration_s < 1e9 else None, is_partial=is_partial)
