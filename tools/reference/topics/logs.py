"""The page of the logs and the profilers' exports that gpuco reads."""

from __future__ import annotations

from collections.abc import Iterator

from gpuco.recordings.profilers import ncu, nvprof
from gpuco.recordings.reading import (
    fields,
    own_names,
    reader,
)
from tools.reference.markdown import blocks, code_block, sentence, table
from tools.reference.meanings import IncompleteError
from tools.reference.stated_rules import place_of, rules_at, summary_of

TITLE = "Logs"
SUMMARY = "The logs that `analyze` reads, how their columns and times are taken, and profilers' exports"

OWN_NAMES = ("ts", "time_ms", "temp_f", "gpu0_power_w", "powerMilliwatts", "sm_mhz", "gpu_util", "vram_used_gb")


def page() -> str:
    formats = ((_what(each), rules_at(place_of(each))) for each in reversed(reader.FORMATS))
    return blocks(
        f"# {TITLE}",
        "[`analyze`](commands.md#gpuco-analyze), `replay` and `calibrate` read these logs. "
        "`gpuco record` writes one with all that they use.",
        table(("Format", "Notes"), formats),
        rules_at("recordings.reading.reader"),
        "## Columns with your own names",
        rules_at("recordings.reading.own_names"),
        table(("For example", "Is taken as", "In"), map(_taken_as, OWN_NAMES)),
        rules_at("recordings.reading.evidence"),
        "## Cards and times",
        rules_at(
            "recordings.reading.rotation:assign_gpus",
            "recordings.reading.reader:read_recording",
            "recordings.reading.timestamps",
            "recordings.reading.timeline",
            "recordings.reading.summaries",
        ),
        "## What cannot be read",
        rules_at("recordings.reading.table_builder"),
        "## How the figures are worked out",
        rules_at("recordings.analysis", "recordings.throttling", "recordings.heat_at_cap"),
        "## What `calibrate` needs",
        rules_at("learn.thermal_fit:fit_thermal_model"),
        *_profilers(),
    )


def _what(module: object) -> str:
    return sentence(summary_of(module).removeprefix("Reads "))


def _taken_as(name: str) -> tuple[str, str, str]:
    if not (field := own_names.field_of(name)):
        raise IncompleteError(f"The example {name} is no longer understood.")
    return f"`{name}`", f"`{fields.name_of(field.column)}`", field.unit.name


def _profilers() -> Iterator[str]:
    yield from ("## Profilers' exports", f"`gpuco classify` reads these. {rules_at('recordings.profilers')}")
    for each in (ncu, nvprof):
        yield from (f"{_what(each)} {rules_at(place_of(each))}", code_block(each.COMMAND))
