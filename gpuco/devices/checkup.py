"""Checks which sensors each card has, and says what gpuco does without the missing ones."""

from __future__ import annotations

import time
from dataclasses import dataclass

from gpuco.common.pids import is_in_this_namespace
from gpuco.common.units import memory_text
from gpuco.devices.card_processes import PID_MAX
from gpuco.devices.card_reader import CardReader
from gpuco.devices.gpm import MIN_GAP_S
from gpuco.model.config import Sensor
from gpuco.model.gpu import GpuInfo, GpuSample

IF_MISSING: dict[Sensor, str] = {
    "temperature": "placement ignores heat, the hard limit is not checked, and cooldowns run their full length",
    "thresholds": "the GPU profile's limits are used, or else 83 °C and no hard limit",
    "power": "no watts or energy; compute and memory jobs are distinguished only by GPM or --class",
    "power_limit": "the GPU profile's limit is used; without one, classes need GPM or --class",
    "clock": "throttling is known from the clock reasons alone",
    "clock_reasons": "throttling is inferred from a clock that falls near the throttle point",
    "fan": "nothing depends on it",
    "utilization": "jobs are not profiled; use --class",
    "memory": "--vram cannot be checked",
    "processes": "jobs are not profiled, and outside use is inferred from memory and utilisation",
    "process_utilization": "an outside process counts as active when its card is",
    "counters": "jobs are classified by comparing power with memory activity",
    "topology": "all cards count as equally far apart",
}
LISTED_AFTER_EXIT_S = 1.0  # NVML goes on listing a process while the driver frees its memory
FOREIGN_PIDS = (
    "gpuco seems to run in a container, where NVML shows the host's pids. It then learns only from a job that is alone "
    "on its card, and cannot share, pause or suspend. Start the container with --pid=host."
)


@dataclass(frozen=True)
class Finding:
    sensor: Sensor
    """The sensor."""
    reading: str | None
    """What it reads now, in words. Null if it cannot be read."""
    without_it: str | None
    """If it cannot be read: what gpuco does without it."""


def check_sensors(reader: CardReader) -> list[tuple[GpuInfo, list[Finding]]]:
    """Read every card's sensors. A card that cannot be used has no findings."""
    reader.read(0.0)
    time.sleep(MIN_GAP_S)  # counters are the difference of two samples
    cards = reader.read(0.0, fall_back=False)
    has_activity = reader.ask_all(
        lambda uuid: bool((sensors := reader.adapter.sensors(uuid)) and sensors.reports_process_activity())
    )
    findings = {
        info.uuid: _findings(info, sample, has_activity[info.uuid], len(cards))
        for info, sample in cards
        if not sample.lost and info.uuid in has_activity
    }
    return [(info, findings.get(info.uuid, [])) for info, _ in cards]


def check_pids(reader: CardReader) -> list[str]:
    """Return a warning if NVML lists a pid that cannot be seen from here.

    A pid namespace alone is no evidence, since newer drivers translate pids into the caller's.
    """

    def unseen() -> set[int]:
        listed = {process.pid for _, sample in reader.read(0.0) for process in sample.processes or ()}
        return {pid for pid in listed if 0 < pid <= PID_MAX and not is_in_this_namespace(pid)}

    if not (suspects := unseen()):
        return []
    time.sleep(LISTED_AFTER_EXIT_S)
    return [FOREIGN_PIDS] if suspects & unseen() else []


def _findings(info: GpuInfo, sample: GpuSample, has_process_activity: bool, card_count: int) -> list[Finding]:
    def shown(value: float | None, unit: str) -> str | None:
        return None if value is None else f"{value:.0f}{unit}"

    limits = {"throttles at": sample.throttle_c, "hard limit": sample.hard_limit_c}
    memory = None
    if sample.free_mib is not None and info.capacity_mib is not None:
        memory = f"{memory_text(sample.free_mib)} free of {memory_text(info.capacity_mib)}"
        if info.unified_memory:
            memory += " (the host's)"
    knows_topology = info.distances or info.numa_node is not None
    readings: dict[Sensor, str | None] = {
        "temperature": shown(sample.temperature_c, " °C"),
        "thresholds": ", ".join(f"{name} {limit_c:.0f} °C" for name, limit_c in limits.items() if limit_c) or None,
        "power": shown(sample.power_w, " W"),
        "power_limit": shown(sample.power_limit_w, " W"),
        "clock": shown(sample.sm_clock_mhz, " MHz"),
        "clock_reasons": None if sample.clock_reasons is None else hex(sample.clock_reasons),
        "fan": shown(sample.fan_pct, "%"),
        "utilization": shown(sample.utilization_pct, "%"),
        "memory": memory,
        "processes": None if sample.processes is None else f"{len(sample.processes)} listed",
        "process_utilization": "available" if has_process_activity else None,
        "counters": "GPM" if sample.counters else None,
        "topology": "one card" if card_count == 1 else "available" if knows_topology else None,
    }
    return [Finding(sensor, reading, None if reading else IF_MISSING[sensor]) for sensor, reading in readings.items()]
