"""The page of `gpuco.Client`, `gpuco.Executor`, Hydra and Snakemake."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gpuco.api.client import Client
from gpuco.client.api_types import Event, Job, MetricEvent
from gpuco.executor.pool import Executor
from gpuco.integrations import snakemake
from tools.reference.markdown import blocks, table
from tools.reference.meanings import IncompleteError, meaning_of
from tools.reference.stated_rules import rules_at, rules_in_file

TITLE = "Python"
SUMMARY = "`gpuco.Client`, `gpuco.Executor`, Hydra, Snakemake and the light client"


def page() -> str:
    queued = re.findall(r"(?m)^jobs: (\d+)", Path(snakemake.PROFILE, "config.yaml").read_text())[0]
    return blocks(
        f"# {TITLE}",
        "[Options](options.md) says which options `Client`, `Executor` and Hydra take.",
        "## Client",
        rules_at("api.client:Client"),
        table(("Call", "What it does"), _calls()),
        *(_record(cls) for cls in (Job, Event, MetricEvent)),
        "## Executor",
        call_of(Executor.__init__, "Executor"),
        rules_at("executor.pool:Executor"),
        rules_at("executor.slot:Slot._hand_out_calls"),
        "### What a call sees",
        rules_at("executor.start:Start.apply"),
        rules_at("executor.pickling:CallWriter"),
        "## Hydra",
        "Add `hydra/launcher=gpuco` to a sweep. Options go under `hydra.launcher`, as in `hydra.launcher.gpus=2`.",
        rules_in_file("gpuco/integrations/hydra/launcher.py", "QueueLauncher"),
        "## Snakemake",
        f'`snakemake --profile "$(gpuco snakemake)"` queues up to {queued} jobs at once. `--jobs` changes that.',
        rules_at("integrations.snakemake:submit"),
        rules_at("integrations.snakemake:_options"),
        "## A light client",
        "`pip install --no-deps /path/to/gpuco` installs one.",
        rules_at("client.installation"),
    )


def call_of(method: Callable[..., object], name: str) -> str:
    """Return how a method is called, with its defaults and without its types."""
    _, *parameters = inspect.signature(method).parameters.values()
    return f"`{name}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}`"


def _calls() -> Iterator[tuple[str, str]]:
    yield call_of(Client.__init__, "Client"), _described(Client, "__init__")
    for name in (name for name in vars(Client) if not name.startswith("_")):
        yield call_of(getattr(Client, name), name), _described(Client, name)


def _record(cls: type) -> str:
    rows = [(f"`{field.name}`", meaning_of(cls, field.name)) for field in dataclasses.fields(cls)]
    rows += [(f"`{name}`", _described(cls, name)) for name, each in vars(cls).items() if isinstance(each, property)]
    return blocks(f"### {cls.__name__}", inspect.getdoc(cls) or "", table(("Attribute", "Meaning"), rows))


def _described(cls: type, name: str) -> str:
    if not (text := getattr(cls, name).__doc__):
        raise IncompleteError(f"{cls.__name__}.{name} has no docstring.")
    return " ".join(text.split())
