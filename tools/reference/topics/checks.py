"""The page of the checks of `doctor --test`, from their list and their docstrings."""

from __future__ import annotations

import functools
import inspect

from gpuco.selftest import bench, checks, run
from tools.reference.markdown import blocks, table
from tools.reference.meanings import IncompleteError
from tools.reference.stated_rules import rules_at

TITLE, SUMMARY = "Checks", "What `gpuco doctor --test` checks on a card"


def page() -> str:
    rows = ((f"`{check.name}`", _passes_if(check)) for check in (*checks.chosen(()), run.REPLAY))
    return blocks(
        f"# {TITLE}",
        "[`gpuco doctor --test`](commands.md#gpuco-doctor) runs real jobs on one idle card, through an agent of its "
        f"own. It needs the driver, but no root and no CUDA toolkit. It gives up after {bench.BUDGET_S / 60:g} "
        "minutes. `--only pytorch suspension` runs `cuda`, and the checks whose names begin with those words.",
        table(("Check", "Passes if"), rows),
        rules_at("selftest.run"),
        "## How it keeps out of the way",
        rules_at("selftest.choice", "selftest.bench", "selftest.cleanup"),
    )


def _passes_if(check: checks.Check) -> str:
    function = check.run.func if isinstance(check.run, functools.partial) else check.run
    if not (text := inspect.getdoc(function)):
        raise IncompleteError(f"The check {check.name} does not say when it passes. Give its function a docstring.")
    return text.partition("\n")[0]
