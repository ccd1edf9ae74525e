"""Recognises the column names and units of people's own scripts, DCGM and GPU-Z.

A name counts only if all of its words are understood, so `cpu_temp` and `Memory Temperature` are left alone. A unit in
the name is converted. Without one, nvidia-smi's unit is assumed. The log can have a row for each card, or all cards
side by side. A note says how each column was taken, and `--fields` overrules a header that has only such names.
"""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuco.recordings.reading import evidence, fields

LONGEST_NAME = 100
MAX_UNUSED_NAMED = 8


class Unit(NamedTuple):
    name: str = ""
    scale: float = 1.0
    offset: float = 0.0


class Field(NamedTuple):
    column: str
    unit: Unit = Unit()
    is_guessed: bool = False


_PERCENT, _FRACTION = Unit("%"), Unit("fractions", 100)
ASSUMED_SECONDS = Unit("seconds, by assumption")
# By the suffix of a column, and then by the words for a unit. The first is assumed.
_UNITS = {
    "_c": {
        "c celsius degc": Unit("°C"),
        "f fahrenheit degf": Unit("°F", 5 / 9, -160 / 9),
        "k kelvin": Unit("K", 1, -273.15),
    },
    "_w": {"w watt watts": Unit("W"), "mw milliwatts": Unit("mW", 1e-3), "uw": Unit("µW", 1e-6), "kw": Unit("kW", 1e3)},
    "_mhz": {"mhz": Unit("MHz"), "ghz": Unit("GHz", 1e3), "hz hertz": Unit("Hz", 1e-6)},
    "_mib": {
        "mib mb": Unit("MiB"),
        "gib gb": Unit("GiB", 1024),
        "kib kb": Unit("KiB", 2**-10),
        "bytes b": Unit("bytes", 2**-20),
    },
    "_pct": {"pct percent percentage perc": _PERCENT, "ratio frac fraction": _FRACTION},
    "_active": {"ratio frac fraction": Unit("fractions"), "pct percent": Unit("%", 0.01)},
    fields.TIME: {
        "": Unit(),
        "s sec secs seconds": Unit("seconds"),
        "ms": Unit("milliseconds", 1e-3),
        "us": Unit("microseconds", 1e-6),
        "ns": Unit("nanoseconds", 1e-9),
        "min mins minutes": Unit("minutes", 60),
    },
}
_OTHER_UNITS = {"rpm", "v", "mv", "j", "mj"}
_SYNONYMS = {
    word: meaning
    for meaning, words in {
        "temp": "temperature tmp",
        "power": "pwr",
        "util": "utilization utilisation load busy",
        "mem": "memory vram fb",
        "clock": "clocks clk freq frequency",
        "graphics": "gr gfx",
        "limit": "cap",
        "reasons": "reason",
    }.items()
    for word in words.split()
}
_FILLERS = {"gpu", "nvidia", "nvml", "smi", "dcgm", "fi", "dev", "prof", "current", "avg", "mean", "deg"}
_AMBIGUOUS = {"id", "idx", "model", "load", "busy"}  # as likely a row's, a network's or the host's
# By column: each phrase that means it, with its words in any order. The last ones are DCGM's short names.
_PHRASES = {
    fields.TIME: "timestamp, time, ts, datetime, time date, time stamp, unix time, unix ts, unix timestamp, wall time, "
    "epoch time, time utc, timestamp utc, iso time, timestamp iso, ts iso, elapsed, elapsed time, runtime, t, date",
    "index": "index, idx, id, device, device id, device index, card",
    "uuid": "uuid",
    "host": "host, hostname, host name, node, node name",
    "name": "name, model, model name, device name",
    "temperature_c": "temp, core temp, edge temp, tmptr",
    "power_w": "power, power draw, power usage, power consumption, board power, board power draw, draw",
    "power_limit_w": "power limit, enforced power limit, power mgmt limit, power management limit, eplmt, pmlmt",
    "sm_clock_mhz": "sm clock, smclk",
    "sm_clock_mhz|1": "clock, graphics clock, core clock",
    "max_clock_mhz": "max sm clock, smmax",
    "fan_pct": "fan, fan speed, fan 1 speed, fan 0 speed",
    "utilization_pct": "util, sm util, core util, compute util, gputl",
    "utilization_pct|1": "graphics engine active, gract",
    "memory_utilization_pct": "mem util, mem copy util, mem bw util, mem controller util, mcutl",
    "used_mib": "mem used, mem usage, fbusd",
    "free_mib": "mem free, fbfre",
    "total_mib": "mem total, fbttl",
    "clock_reasons": "throttle reasons, clock throttle reasons, clock event reasons, dvcctr",
    "tensor_active": "tensor active, pipe tensor active, tenso",
    **{f"fp{bits}_active": f"fp{bits} active, pipe fp{bits} active, fp{bits}a" for bits in (16, 32, 64)},
    fields.DRAM: "dram active, drama",
    fields.PERF_CAP: "perf limit reasons, perfcap reasons",
    fields.OF_DEFAULT_LIMIT: "power consumption tdp",
}
# These say what they are only together with their unit, as `sm_mhz` does.
_PHRASES_WITH_UNIT = {
    "power_w": "",
    "power_limit_w": "limit",
    "sm_clock_mhz": "sm",
    "sm_clock_mhz|1": "graphics, core",
    "used_mib": "mem, used",
    "utilization_pct": "usage, use, sm",
}
_CARD = re.compile(r"(?<![a-z])(?:gpu|cuda|card|g)[ ._:#-]?(\d{1,3})(?![\d])|_(\d)$")
_WORD = re.compile(r"fp(?:16|32|64)a?|[a-z]+|\d+|[^\W\d_]+")
_SPELLED_UNITS = re.compile(r"[kKmMgG]i?B|[mMkKgG]?Hz|[mku]W|mJ")  # which the split of camel case would break


def field_of(name: str) -> Field | None:
    """Return the column that a name stands for, and its unit."""
    return _field_of(name.strip()) if len(name) <= LONGEST_NAME else None


def doubtful_names(names: Sequence[str], rows_name_a_card: bool) -> list[str]:
    """Return the names of the readings that could as well be another device's."""
    columns = [field and field.column for field in _fields_in_context(names)]
    return [names[position] for position in sorted(evidence.doubtful_positions(names, columns, rows_name_a_card))]


def fields_of(names: Sequence[str], left_out: Sequence[str] = ()) -> list[Field | None]:
    """Return a field for each name.

    Of several for one column, nvidia-smi's own name wins, then one that says it is a GPU's, and then the first.
    """
    found = [None if name in left_out else field for name, field in zip(names, _fields_in_context(names), strict=True)]
    found = _of_one_layout(names, found)
    winners: dict[str, int] = {}
    by_rank = sorted(
        range(len(names)),
        key=lambda i: (
            fields.column_of(names[i]) is None,
            _words(names[i]) == ["date"],
            not evidence.is_a_gpus(names[i]),
        ),
    )
    for position in by_rank:
        if field := found[position]:
            winners.setdefault(field.column, position)
    return [field if field and winners[field.column] == position else None for position, field in enumerate(found)]


def _fields_in_context(names: Sequence[str]) -> list[Field | None]:
    """Return each name's field, but for those that the other names make uncertain."""
    counts = collections.Counter(name.strip().lower() for name in names)

    def certain(name: str, field: Field) -> bool:
        key = name.strip().lower()
        if key == "gpu":  # beside `cpu`, it is more likely a load than an index
            return not any(re.fullmatch(r"cpu ?\d*", other) for other in counts)
        return counts[key] == 1 or not (field.is_guessed and fields.is_reading(field.column))

    return [field if (field := field_of(name)) and certain(name, field) else None for name in names]


def _of_one_layout(names: Sequence[str], found: list[Field | None]) -> list[Field | None]:
    """Keep either the readings of cards side by side, or those that name no card."""
    readings = {
        name: field for name, field in zip(names, found, strict=True) if field and fields.is_reading(field.column)
    }
    cards = {field.column.partition("@")[2] for field in readings.values()}
    is_side_by_side = (len(cards - {""}) > 1 or "" not in cards) and not any(map(fields.column_of, readings))
    return [
        None if name in readings and ("@" in readings[name].column) != is_side_by_side else field
        for name, field in zip(names, found, strict=True)
    ]


def describe(names: Sequence[str], found: Sequence[Field | None]) -> str | None:
    """Say how each column was taken, unless all readings have nvidia-smi's own names."""
    if not any(field and field.is_guessed and fields.is_reading(field.column) for field in found):
        return None
    taken = [f"{name.strip()} as {_meaning(field)}" for name, field in zip(names, found, strict=True) if field and name]
    unused = [name.strip() for name, field in zip(names, found, strict=True) if name.strip() and not field]
    unused = [name for name in unused if name.lower() != "date"]  # it is joined to the time
    more = f" and {len(unused) - MAX_UNUSED_NAMED} more" if len(unused) > MAX_UNUSED_NAMED else ""
    note = f"Read {'; '.join(taken)}." + (f" Not used: {', '.join(unused[:MAX_UNUSED_NAMED])}{more}." if unused else "")
    return note.replace("[\ufffdC]", "[°C]")


def _meaning(field: Field) -> str:
    _, _, card = field.column.partition("@")
    unit = f" in {field.unit.name}" if field.unit.name else ""
    return f"{fields.name_of(field.column)}{f' of GPU {card}' if card else ''}{unit}"


@functools.lru_cache(maxsize=4096)
def _field_of(name: str) -> Field | None:
    if (words_as_given := _words(name))[:1] == ["gpu"] and words_as_given[1:] in (["pct"], ["percent"]):
        return Field("utilization_pct", _PERCENT, is_guessed=True)
    if column := fields.column_of(name):
        unit_words = set(_words(" ".join(re.findall(r"[\[(].*", name))))
        unit = _unit_of(column, unit_words)[0]
        return None if unit_words & _OTHER_UNITS else Field(column, unit or _default_unit(column))
    spaced = re.sub(r"^system\W(?=gpu)", "", _spaced(name))  # as Weights & Biases names them
    spaced = re.sub(r"(?<=\d\.)gpu$", "util", spaced)
    if _words(spaced) in (["w"], ["mw"], ["kw"]):  # from a row of units under the header
        return None
    if _AMBIGUOUS.intersection(_words(spaced)) and not re.search("gpu|device|card|controller", spaced):
        return None
    card = _CARD.search(spaced)
    words = {_SYNONYMS.get(word, word) for word in _words(_CARD.sub(" ", spaced))} - _FILLERS
    for needs_unit, table in ((False, _PHRASES), (True, _PHRASES_WITH_UNIT)):
        for column, phrases in table.items():
            unit, unit_words = _unit_of(column, words)
            if (unit or not needs_unit) and any(words - unit_words == set(p.split()) for p in phrases.split(",")):
                if column == "utilization_pct|1":
                    unit = unit or _FRACTION
                elif words & {"elapsed", "runtime", "t"}:
                    unit = unit or ASSUMED_SECONDS
                index = int(card[1] or card[2]) if card else None
                if index is not None and not fields.is_reading(column):
                    return None
                return Field(fields.of_card(column, index), unit or _default_unit(column), is_guessed=True)
    return None


def _units_of(column: str) -> dict[str, Unit]:
    return next((units for ending, units in _UNITS.items() if column.partition("|")[0].endswith(ending)), {})


def _default_unit(column: str) -> Unit:
    return next(iter(_units_of(column).values()), Unit())


def _unit_of(column: str, words: set[str]) -> tuple[Unit | None, set[str]]:
    """Return the unit that the words name for this column, and the words that name it."""
    named = ((unit, words.intersection(spellings.split())) for spellings, unit in _units_of(column).items())
    return next(((unit, unit_words) for unit, unit_words in named if unit_words), (None, set()))


def _spaced(name: str) -> str:
    name = _SPELLED_UNITS.sub(lambda match: f" {match[0].lower()}", name.replace("%", " pct ").replace("µ", "u"))
    name = re.sub(r"[^\x00-\x7f]+(?=[CF]\b)", " ", name)  # a degree sign, in whatever encoding
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _words(name: str) -> list[str]:
    return _WORD.findall(_spaced(name))
