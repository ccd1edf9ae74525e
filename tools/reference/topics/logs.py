"""The page of the logs and the profilers' exports that gpuco reads."""

from __future__ import annotations

from collections.abc import Iterator

from gpuco.learn.thermal_fit import fit_thermal_model
from gpuco.recordings import analysis, heat_at_cap, profilers, throttling
from gpuco.recordings.profilers import ncu, nvprof
from gpuco.recordings.reading import (
    evidence,
    fields,
    own_names,
    reader,
    rotation,
    summaries,
    table_builder,
    timeline,
    timestamps,
)
from tools.reference.docstring_rules import rule_of, summary_of
from tools.reference.markdown import blocks, code_block, sentence, table
from tools.reference.meanings import IncompleteError

TITLE = "Logs"
SUMMARY = "The logs that `analyze` reads, how their columns and times are taken, and profilers' exports"

OWN_NAMES = ("ts", "time_ms", "temp_f", "gpu0_power_w", "powerMilliwatts", "sm_mhz", "gpu_util", "vram_used_gb")


def page() -> str:
    formats = ((_what(each), rule_of(each)) for each in reversed(reader.FORMATS))
    return blocks(
        f"# {TITLE}",
        "[`analyze`](commands.md#gpuco-analyze), `replay` and `calibrate` read these logs. "
        "`gpuco record` writes one with all that they use.",
        table(("Format", "Notes"), formats),
        rule_of(reader),
        "## Columns with your own names",
        rule_of(own_names),
        table(("For example", "Is taken as", "In"), map(_taken_as, OWN_NAMES)),
        rule_of(evidence),
        "## Cards and times",
        rule_of(rotation.assign_gpus, reader.read_recording, timestamps, timeline, summaries),
        "## What cannot be read",
        rule_of(table_builder),
        "## How the figures are worked out",
        rule_of(analysis, throttling, heat_at_cap),
        "## What `calibrate` needs",
        rule_of(fit_thermal_model),
        *_profilers(),
    )


def _what(module: object) -> str:
    return sentence(summary_of(module).removeprefix("Reads "))


def _taken_as(name: str) -> tuple[str, str, str]:
    if not (field := own_names.field_of(name)):
        raise IncompleteError(f"The example {name} is no longer understood.")
    return f"`{name}`", f"`{fields.name_of(field.column)}`", field.unit.name


def _profilers() -> Iterator[str]:
    yield from ("## Profilers' exports", f"`gpuco classify` reads these. {rule_of(profilers)}")
    for each in (ncu, nvprof):
        yield from (f"{_what(each)} {rule_of(each)}", code_block(each.COMMAND))
