"""Decides which columns of a table are a GPU's. A name such as `temp` could be a processor's, or the room's.

A plain name, such as `temp` or `power_w`, counts only if something shows that it is a GPU's. To be sure, put `gpu` into
the name, or give `--gpus N`. Otherwise the first of these that applies decides:

- Beside the same reading under a GPU's name, such as `gpu_temp`, it does not count.
- Beside a model's columns, such as `loss`, a `temp` with no unit counts only between two columns of a GPU.
- Beside a column such as `gpu_index` or `gpu_uuid`, it counts.
- Beside another device's columns, such as `cpu_temp`, it counts only between two columns of a GPU.
- It counts if another column that is understood names a GPU, such as `sm_mhz`, or if the rows name one, such as
  `cuda:0`.
- It counts if the log has power, no frequency, and two of these: an index, a power limit, memory.
- In any other log it does not count.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpuco.recordings.reading import fields

# Words that only a GPU's column has. The last ones are DCGM's short names.
_OF_A_GPU = re.compile(
    r"gpu|nvidia|nvml|dcgm|cuda|vram|\b(smi|sm|fb|gfx|graphics|tensor|perfcap|perf cap|board power|memory controller"
    r"|g \d+|card \d+|fp \d\d|dram active|gr engine|mem copy|tmptr|smclk|smmax|gract|mcutl|fbusd|fbfre|fbttl"
    r"|eplmt|pmlmt|tenso|drama|dvcctr)\b"
)
_OF_SOMETHING_ELSE = re.compile(
    r"cpu|\b(processor|package|pkg|rapl|soc|ram|swap|system|sys|wall|psu|pdu|ups|plug|battery|batt|disk|drive|ssd|nvme"
    r"|motherboard|ambient|room|inlet|outdoor|humidity|pressure|coolant|water|motor|engine rpm|fps)\b"
)
# Beside these, a `temperature` may be a softmax's or a sampler's.
_OF_A_MODEL = re.compile(r"\b(loss|lr|learning rate|acc|accuracy|perplexity|ppl|reward|entropy|top [pk]|tokens)\b")
_OF_A_CARD_ROW = re.compile(r"(gpu|cuda)( (index|idx|id|uuid|num|number))?|pci bus id")
_CARD_IN_A_CELL = re.compile(
    r"\b(nvidia|geforce|quadro|radeon|[rg]tx ?[a-z]?\d{3,4}|tesla [a-z]\d+|[avh][12]00|gpu-[\da-f]{8}|cuda:\d|gpu ?\d)",
    re.IGNORECASE,
)
# Machines are often named after their cards, as gpu01 and a100-3 are.
_OF_A_MACHINE = re.compile(r"\b(host|hostname|node|nodename|machine|server|partition|queue)\b")
_MARKS_OF_A_CARD = ({"index"}, {"power_limit_w"}, {"used_mib", "free_mib", "total_mib"})


def names_a_card(names: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether most of these rows hold a GPU's model, UUID or number, such as `cuda:0`."""
    of_machine = {position for position, name in enumerate(names) if _OF_A_MACHINE.search(_words(name))}
    texts = [",".join(cell for position, cell in enumerate(row) if position not in of_machine) for row in rows]
    texts = [text for text in texts if re.search(r"\d", text)]
    return sum(bool(_CARD_IN_A_CELL.search(text)) for text in texts) > max(1, len(texts) / 2)


def is_a_gpus(name: str) -> bool:
    # nvidia-smi's `fan.speed` is a GPU's, but anyone may write `fan_speed`.
    return bool(("." in name and fields.is_reading(fields.column_of(name))) or _OF_A_GPU.search(_words(name)))


def doubtful_positions(names: Sequence[str], columns: Sequence[str | None], rows_name_a_card: bool) -> set[int]:
    """Return the positions of the readings that nothing shows to be a GPU's. `columns` has what each name means."""
    readings = {
        position: fields.base_of(column).partition("|")[0]
        for position, column in enumerate(columns)
        if column and fields.is_reading(column)
    }
    gpus = [position for position, name in enumerate(names) if is_a_gpus(name)]
    bare = set(readings).difference(gpus)
    # Beside `gpu_temp`, a plain `temp` is something else's, and so may the other plain names be.
    twins = {position for position in bare if readings[position] in map(readings.get, gpus)}
    others = twins | {
        position
        for position, name in enumerate(names)
        if position not in gpus and _OF_SOMETHING_ELSE.search(_words(name))
    }
    # A column that is not understood, such as `gpu_mem` or `num_gpus`, says nothing about its neighbours.
    gpus = [position for position in gpus if columns[position]]
    settings = {
        position
        for position in bare
        if re.fullmatch(r"temp|tmp|temperature", _words(names[position]))
        and any(_OF_A_MODEL.search(_words(name)) for name in names)
        and not _stands_among(position, gpus, others)
    }
    if any(
        column and not fields.is_reading(column) and _OF_A_CARD_ROW.fullmatch(_words(name))
        for name, column in zip(names, columns, strict=True)
    ):
        return twins | settings
    if not others:
        # A processor has a frequency, where a GPU has a clock.
        has_frequency = any("freq" in _words(names[position]) for position in bare)
        is_like_a_card = _describe_a_card({*readings.values(), *filter(None, columns)}) and not has_frequency
        return settings if gpus or rows_name_a_card or is_like_a_card else bare
    return {position for position in bare if not _stands_among(position, gpus, others)}


def _describe_a_card(columns: set[str]) -> bool:
    """Whether these have power, and two of an index, a power limit and memory. A host's log may have any one."""
    return "power_w" in columns and sum(bool(columns & marks) for marks in _MARKS_OF_A_CARD) >= 2


def _stands_among(position: int, gpus: Sequence[int], others: set[int]) -> bool:
    """Whether a GPU's columns are on both sides of this one, with no other device's in between."""
    before = max((other for other in gpus if other < position), default=None)
    after = min((other for other in gpus if other > position), default=None)
    return before is not None and after is not None and not others.intersection(range(before, after))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
