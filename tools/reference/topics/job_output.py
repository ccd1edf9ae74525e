"""The page of what gpuco reads from a job's output. Each example is given to the real reader."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from gpuco.common.limits import MAX_METRIC_NAME
from gpuco.supervisor.hints import likely_totals
from gpuco.supervisor.output_reader import OutputReader
from tools.reference.markdown import blocks, table
from tools.reference.stated_rules import rules_at

TITLE = "Job output"
SUMMARY = "The progress and the metrics that gpuco reads from what a job prints, and the columns of `results`"

BAR = "30%|###   | 30/100 [00:30<01:10]"
# The command's arguments, and the lines that it prints
PROGRESS = (
    ("", ["Epoch 3/40"]),
    ("", ["step 100/5000"]),
    ("", [f"Steps: {BAR}"]),
    ("", ["iter 100 eta: 2:00:00", "iter 200 eta: 1:59:00"]),
    ("--max-steps 5000", ["step 100", "step 200", "step 300"]),
    ("", ["step 100/1000000"]),
    ("", [BAR]),
    ("", [f"Encoding: {BAR}"]),
    ("", ["Fold 1/3", "Epoch 3/40"]),
    ("", ["Epoch 3"]),
    ("", ["step 90/100", "step 10/100"]),
    ("", [f"Downloading: {BAR}"]),
)
METRICS = (
    ["val_acc=0.91 loss 0.3"],
    ["Val accuracy: 91.2%"],
    ["{'loss': 0.52, 'epoch': 1.0}"],
    ["Epoch 4 val: acc=0.71"],
    ["Evaluating on the test set", "acc=0.71"],
    ["train/val loss: 0.3/0.4"],
    ["acc=0.61", "teacher acc=0.953"],
    ["acc=0.61", "Did not reach target acc=0.95"],
    ["val_loss: 0.51 -> 0.41"],
    ["Test: [48/48] Acc@1: 55.1 (65.4)"],
    ["Top-1 accuracy: 0.7"],
    ["acc: 912/1000"],
    ["batch_size=64 time=3.2"],
)


def page() -> str:
    exports = (("`--csv`", "listing"), ("With `--mean-over`", "means"), ("With `--history`", "history"))
    return blocks(
        f"# {TITLE}",
        rules_at("supervisor.output_reader:OutputReader", "supervisor.lines"),
        "## Progress",
        "Progress gives a job's time left. That works with tqdm, Lightning, Keras, YOLO and Hugging Face's `Trainer`.",
        table(("The job prints", "gpuco takes it as"), (_progress(*example) for example in PROGRESS)),
        rules_at("supervisor.progress:ProgressReader", "learn.progress", "supervisor.last_round:LastRound"),
        "## Metrics",
        "A metric is a number that the job measured and printed: on a line, in a progress bar, in JSON or in a table.",
        table(("The job prints", "Metrics"), map(_metrics, METRICS)),
        rules_at("supervisor.metrics.columns", "supervisor.curves"),
        "## To be exact",
        f"{rules_at('supervisor.stated')}\n- A metric's name can have {MAX_METRIC_NAME} characters.",
        "## The columns of `results`",
        "[`gpuco results`](commands.md#gpuco-results) compares the metrics of jobs.",
        rules_at(
            "display.run_arguments",
            "cli.inspect.results.headers",
            "display.ranking:default_goal",
            "display.best_point",
            "cli.inspect.results.means",
        ),
        "### CSV",
        table(
            ("Form", "Has"), ((form, rules_at(f"cli.inspect.results.{module}:print_csv")) for form, module in exports)
        ),
        "Numbers have their full precision. Text that a spreadsheet would run, such as `=1+1`, gets a `'` in front.",
    )


def _read(printed: Sequence[str], arguments: str = "") -> dict[str, Any]:
    reader = OutputReader(None, functools.partial(likely_totals, ["train", *arguments.split()], "", {}))
    for minute, line in enumerate(printed):
        reader.feed(f"{line}\n".encode(), 60 * minute)
    return cast(dict[str, Any], reader.findings())


def _progress(arguments: str, printed: Sequence[str]) -> tuple[str, str]:
    match _read(printed, arguments)["progress"]:
        case None:
            taken_as = "No progress"
        case {"eta_s": float() | int()}:
            taken_as = "The whole job's time left"
        case {"is_presumed": True}:
            taken_as = "The whole job, with a presumed end"
        case {"total": None}:
            taken_as = "A count with no known end"
        case {"scope": "job"}:
            taken_as = "The whole job"
        case _:
            taken_as = "Doubtful"
    return _shown(printed) + (f", and its command has `{arguments}`" if arguments else ""), taken_as


def _metrics(printed: Sequence[str]) -> tuple[str, str]:
    found = _read(printed)["metrics"]
    return _shown(printed), ", ".join(f"`{name}` is {value:g}" for name, value in found.items()) or "None"


def _shown(printed: Sequence[str]) -> str:
    return ", then ".join(f"`{line}`" for line in printed)
