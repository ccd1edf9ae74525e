"""Formats samples as the CSV that `nvidia-smi --query-gpu` would print."""

from __future__ import annotations

import datetime
import re

from gpuco.model.gpu import GpuInfo, GpuSample

# Field, the sample's reading, its unit and its format
_READINGS = (
    ("temperature.gpu", "temperature_c", "", ".0f"),
    ("power.draw", "power_w", "W", ".2f"),
    ("power.limit", "power_limit_w", "W", ".2f"),
    ("clocks.current.sm", "sm_clock_mhz", "MHz", ".0f"),
    ("clocks_event_reasons.active", "clock_reasons", "", "#018x"),
    ("fan.speed", "fan_pct", "%", ".0f"),
    ("utilization.gpu", "utilization_pct", "%", ".0f"),
    ("utilization.memory", "memory_utilization_pct", "%", ".0f"),
    ("memory.used", "used_mib", "MiB", ".0f"),
    ("memory.free", "free_mib", "MiB", ".0f"),
)
HEADER = ", ".join(
    ["timestamp", "index", "uuid", "name", *(f"{name} [{unit}]" if unit else name for name, _, unit, _ in _READINGS)]
)


def csv_row(info: GpuInfo, sample: GpuSample) -> str:
    timestamp = datetime.datetime.fromtimestamp(sample.at).strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]
    # nvidia-smi quotes nothing, so a name must hold no separator, and must not start like a formula.
    name = re.sub(r"[^\w ()./+-]", " ", info.name).lstrip(" +-")
    cells = [timestamp, str(info.index), info.uuid, name]
    for _, reading, unit, form in _READINGS:
        value = getattr(sample, reading)
        cells.append("[N/A]" if value is None else f"{value:{form}} {unit}".rstrip())
    return ", ".join(cells)
