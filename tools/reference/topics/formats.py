"""The page of what `submit`, `pipeline` and `simulate` read."""

from __future__ import annotations

import dataclasses
import json
import typing
from collections.abc import Iterator

from gpuco.cli.jobs.pipeline import file as pipeline_file
from gpuco.cli.jobs.submit import like_options
from gpuco.client import sweep
from gpuco.recordings import job_traces, recorded_runs
from gpuco.recordings.reading.source import MAX_LINE_CHARS
from gpuco.sim import workloads
from gpuco.sim.baselines import BASELINES
from tools.reference.hints import records_in
from tools.reference.markdown import blocks, code_block, either, table
from tools.reference.meanings import meaning_of
from tools.reference.settings import TOML
from tools.reference.stated_rules import quoted, rules_at, summary_of

TITLE = "Formats"
SUMMARY = "Sweeps, selecting by parameter, `--like`, pipeline files, and the files that `simulate` reads"

PARAMS = ("lr=0.1,0.01", "seed=1..3", "size=32..96..32", "month=08..10", "layers=[64,64],[32]", r"text=a\,b")
ARRAYS = ("1-3", "0-10:5", "1,3,5-7", "1-3%2")
RUN = {"id": "ada-1", "command": ["python", "train.py"], "at_s": 0, "run_s": 120, "exit_code": 0} | {
    "samples": [[60, 85, 40, 31.5, 90, 71]],
    "output": [[40, "Epoch 1/3 loss=0.9\n"]],
}


def page() -> str:
    return blocks(f"# {TITLE}", *_sweeps(), *_copies(), *_pipelines(), *_workloads(), *_recordings(), *_traces())


def _sweeps() -> Iterator[str]:
    params = [(f"`--param {text}`", _values(sweep.parse_param(text), None)) for text in PARAMS]
    arrays = [(f"`--array {text}`", _values(*sweep.parse_array(text))) for text in ARRAYS]
    yield from ("## Sweeps", table(("You give", "The jobs get"), params + arrays))
    yield f"`--csv FILE`: {rules_at('cli.jobs.submit.sweep_files:read_parameters')}"
    yield f"`--commands FILE`: {rules_at('cli.jobs.submit.sweep_files:read_commands')}"
    yield rules_at(
        "client.sweep:combine",
        "client.sweep:Template",
        "client.sweep:CommandTemplate",
        "queue.handlers.prerequisites:counterparts_of",
    )
    yield from ("## Selecting by parameter", rules_at("client.selectors:Words", "client.narrowing"))


def _values(values: sweep.Values, max_running: int | None) -> str:
    listed = either([f"`{row[values.name]}`" for row in values.axis()])
    return f"`{{{values.name}}}` as {listed}" + (f", with `--max-running {max_running}`" if max_running else "")


def _copies() -> Iterator[str]:
    flags = quoted(f"--{name}" for name in sorted(like_options.UNSETTABLE) if name != "stdin")
    yield from (
        "## What `--like` carries over",
        rules_at("cli.jobs.submit.like:Copy", "cli.jobs.submit.like_parameters"),
    )
    yield f"These options carry over: {flags}. Its group and its dependencies do not."
    yield "`--unset time,exclusive` drops some of them, and `--unset stdin` drops the input."
    yield rules_at("cli.jobs.submit.like_options:carry_over")


def _pipelines() -> Iterator[str]:
    yield from ("## Pipeline files", "A pipeline is a TOML file.")
    for title, keys in (("At the top", pipeline_file.FILE_KEYS), ("In a step", pipeline_file.STEP_KEYS)):
        yield table((title, "Meaning"), ((f"`{key}`", meaning) for key, meaning in keys.items()))
    yield "A step also takes the [options](options.md) that are marked *step*, such as `gpus` and `time`."


def _workloads() -> Iterator[str]:
    yield "## Workload files"
    yield "`gpuco simulate day.toml` runs made-up jobs on [the mock's model](mock.md#the-model)."
    yield '```toml\ncard = [{ profile = "rtx-3090", count = 2 }]\n\n[[job]]\nscript = "train"\nworkload = "bert"\n```'
    yield _keys("At the top", workloads.WorkloadFile)
    yield _keys("In `[[card]]`", workloads.CardEntry)
    yield _keys("In `[[job]]`", workloads.JobEntry)


def _keys(title: str, cls: type) -> str:
    hints = typing.get_type_hints(cls, include_extras=True)

    def row(field: dataclasses.Field[object]) -> tuple[str, ...]:
        is_required = field.default is field.default_factory is dataclasses.MISSING
        default = f"`{json.dumps(field.default)}`" if isinstance(field.default, (str, int, float)) else ""
        kind = "tables" if any(records_in(hints[field.name])) else TOML.describe(hints[field.name])
        return f"`{field.name}`", kind, "required" if is_required else default, meaning_of(cls, field.name)

    return table((title, "Type", "Default", "Meaning"), map(row, dataclasses.fields(cls)))


def _recordings() -> Iterator[str]:
    run = recorded_runs.RecordedRun
    rows = ((f"`{field.name}`", meaning_of(run, field.name)) for field in dataclasses.fields(run))
    yield "## Recorded runs"
    yield (
        "`gpuco simulate runs.jsonl` plays what real runs did to their cards. The name ends in "
        f"{either([f'`{ending}`' for ending in recorded_runs.ENDINGS])}, and then perhaps `.gz`. "
        f"The text can have {recorded_runs.MAX_FILE_CHARS >> 20} MiB, and a line {MAX_LINE_CHARS >> 20} MiB."
    )
    yield from (f"```json\n{json.dumps(RUN)}\n```", table(("Key", "Meaning"), rows))
    yield from (
        f"Each run needs {quoted(recorded_runs.REQUIRED_KEYS)}, and a time.",
        rules_at("recordings.recorded_runs"),
    )
    yield from ("### How they are played", rules_at("sim.recorded_cluster:RecordedCluster"))


def _traces() -> Iterator[str]:
    rows = ((summary_of(reader), quoted(sorted(columns))) for columns, reader in job_traces.FORMATS)
    yield from ("## Traces", "`gpuco simulate sacct.txt --gpus 64` plays a cluster's jobs. To export from Slurm:")
    yield code_block(f"{job_traces.SACCT_COMMAND} > sacct.txt")
    yield from (table(("Trace", "Columns that it needs"), rows), rules_at("recordings.job_traces"))
    yield from ("## Baselines", "`simulate --policy` takes any policy, or one of these.")
    yield table(("Baseline", "Rule"), ((f"`{name}`", rule) for name, rule in BASELINES.items()))
