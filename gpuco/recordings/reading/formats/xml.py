"""Reads `nvidia-smi -q -x`, once or in a loop.

Of a file that was cut short, each complete `<gpu>` is used.
"""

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
_KEY_TAG = re.compile(r"(<gpu\s+id\b|</gpu\s*>|<timestamp>[^<]*)")


def recognises(lines: Sequence[str]) -> bool:
    return any("<nvidia_smi_log" in line or "<gpu id=" in line for line in lines)


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    builder.set_fields(["timestamp", "pci.bus_id", *PATHS])
    timestamp, start_line = "", 0
    element: list[str] = []
    for number, line in enumerate(lines, 1):
        for position, piece in enumerate(_KEY_TAG.split(line)):
            is_key_tag = position % 2
            if is_key_tag and piece.startswith("<gpu"):
                if element:
                    builder.lose("with missing data", start_line)
                element, start_line = [piece], number
            elif is_key_tag and piece.startswith("<timestamp>"):
                timestamp = piece.removeprefix("<timestamp>")
                if element:
                    element.append("<timestamp>")
            elif element:
                element.append(piece)
                if is_key_tag:
                    _add("".join(element), timestamp, start_line, builder)
                    element = []
    if element:
        builder.lose("with missing data", start_line)


def _add(text: str, timestamp: str, line: int, builder: TableBuilder) -> None:
    try:
        # Process names are not always escaped, and are not needed.
        card = ElementTree.fromstring(re.sub(r"<processes>.*</processes>", "", text, flags=re.DOTALL))
    except ElementTree.ParseError:
        builder.lose("where a <gpu> element with invalid XML starts", line)
        return
    cells = [next(filter(None, map(card.findtext, paths)), "") for paths in PATHS.values()]
    builder.add([timestamp, card.get("id", ""), *cells], line)
