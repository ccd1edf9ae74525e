"""`nvidia-smi -q -x`, once or in a loop. Each <gpu> is parsed by itself, so a cut file keeps the whole ones."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from gpuco.recordings.reading.fields import REASON_BITS
from gpuco.recordings.reading.table_builder import TableBuilder

_POWER = ("gpu_power_readings", "power_readings")
PATHS = {
    "uuid": ["uuid"],
    "name": ["product_name"],
    "fan.speed": ["fan_speed"],
    "temperature.gpu": ["temperature/gpu_temp"],
    "temperature.gpu.tlimit": ["temperature/gpu_temp_tlimit"],
    "temperature.target": ["temperature/gpu_target_temperature"],
    "temperature.max_operating": ["temperature/gpu_temp_max_gpu_threshold"],
    "power.draw": [f"{group}/power_draw" for group in _POWER],
    "power.draw.average": ["gpu_power_readings/average_power_draw"],
    "power.draw.instant": ["gpu_power_readings/instant_power_draw"],
    "enforced.power.limit": ["gpu_power_readings/current_power_limit", "power_readings/enforced_power_limit"],
    "clocks.sm": ["clocks/sm_clock"],
    "utilization.gpu": ["utilization/gpu_util"],
    "utilization.memory": ["utilization/memory_util"],
    "memory.used": ["fb_memory_usage/used"],
    "memory.free": ["fb_memory_usage/free"],
    "memory.total": ["fb_memory_usage/total"],
    **{
        f"clocks_event_reasons.{flag}": [
            f"clocks_{word}_reasons/clocks_{word}_reason_{flag}" for word in ("event", "throttle")
        ]
        for flag in REASON_BITS
    },
}
_LANDMARK = re.compile(r"(<gpu\s+id\b|</gpu\s*>|<timestamp>[^<]*)")


def recognises(lines: Sequence[str]) -> bool:
    return any("<nvidia_smi_log" in line or "<gpu id=" in line for line in lines)


def read(lines: Iterable[str], builder: TableBuilder) -> None:
    builder.set_fields(["timestamp", "pci.bus_id", *PATHS])
    stamp, began = "", 0
    element: list[str] = []
    for number, line in enumerate(lines, 1):
        for position, piece in enumerate(_LANDMARK.split(line)):
            is_landmark = position % 2
            if is_landmark and piece.startswith("<gpu"):
                builder.skip("cut short", *[began] * bool(element))
                element, began = [piece], number
            elif is_landmark and piece.startswith("<timestamp>"):
                stamp = piece.removeprefix("<timestamp>")
                element += ["<timestamp>"] * bool(element)
            elif element:
                element.append(piece)
                if is_landmark:
                    _add("".join(element), stamp, began, builder)
                    element = []
    builder.skip("cut short", *[began] * bool(element))


def _add(text: str, stamp: str, line: int, builder: TableBuilder) -> None:
    try:
        # Process names are not always escaped, and are not needed.
        card = ElementTree.fromstring(re.sub(r"<processes>.*</processes>", "", text, flags=re.DOTALL))
    except ElementTree.ParseError:
        builder.skip("that begin a <gpu> which is not valid XML", line)
        return
    cells = [next(filter(None, map(card.findtext, paths)), "") for paths in PATHS.values()]
    builder.add([stamp, card.get("id", ""), *cells], line)
