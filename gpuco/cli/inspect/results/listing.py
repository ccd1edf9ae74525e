"""Prints a row for each run: as JSON, as CSV or as a table."""

from __future__ import annotations

from gpuco.cli import output
from gpuco.cli.inspect.results.headers import Metric, Parameter, told_apart
from gpuco.cli.table import print_table
from gpuco.display import figures
from gpuco.display.outcome import SLOWED
from gpuco.display.result_rows import STEP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.cli.inspect.results.columns import Columns
    from gpuco.display.ranking import Goal
    from gpuco.display.result_rows import RunRow

CHANGED_FILES = "changed_files"


def print_csv(rows: Sequence[RunRow], columns: Columns, goal: Goal | None) -> None:
    """Print a row for each job.

    A row for each job: `id`, the parameters, `state` and every metric. `--best` adds `best_step` and `best_t_s`. The
    columns `name`, `note`, `SLOWED`, `code` and `CHANGED_FILES` are there only if they have something to say. The order
    is by id, unless you give `--sort` or `--best`.
    """
    table = [*identifying_columns(rows, columns), ("state", [row.run["state"] for row in rows])]
    if any(row.note for row in rows):
        table.append(("note", [row.note for row in rows]))
    table += slowed_columns(rows)
    every = [row.metrics for row in rows]
    for name in columns.metrics:
        table.append((Metric(name), ["nan" if (value := its.get(name, "")) is None else value for its in every]))
    if goal:
        table.append(("best_step", [row.best and figures.step(row.best[STEP]) for row in rows]))
        table.append(("best_t_s", [row.best and row.best[0] for row in rows]))
    headers, cells = zip(*table, *_code_columns(rows, columns), strict=True)
    output.print_csv(told_apart(headers), zip(*cells, strict=True), is_exact=True)


def print_runs(rows: Sequence[RunRow], columns: Columns, goal: Goal | None) -> None:
    table = [*identifying_columns(rows, columns), ("state", [row.state_text for row in rows])]
    for name in columns.metrics:
        table.append(
            (Metric(name), [figures.metric(row.metrics[name]) if name in row.metrics else None for row in rows])
        )
        if goal and name == goal.metric:
            table.append(("at step", [row.best and figures.step(row.best[STEP]) for row in rows]))
    headers, cells = zip(*table, *_code_columns(rows, columns), strict=True)
    print_table(
        told_apart(headers),
        list(zip(*cells, strict=True)),
        wrapping=[CHANGED_FILES],
        keep_case=True,
        cut=columns.to_cut,
    )
    explain_code(rows)
    if CHANGED_FILES in headers:
        output.say(f"{CHANGED_FILES} are those of which a job read a later version than was submitted.")


def identifying_columns(rows: Sequence[RunRow], columns: Columns) -> list[tuple[str, Sequence[object]]]:
    """Return the id, the parameters, and the name where that says more."""
    parameters = [(Parameter(name), [row.parameters.get(name) for row in rows]) for name in columns.parameters]
    names = [row.run["name"] for row in rows]
    are_swept = any(name in row.run["parameters"] for row in rows for name in columns.parameters)
    has_names = len(set(names)) > 1 and not are_swept and all(cells != names for _, cells in parameters)
    return [("id", [row.run["id"] for row in rows]), *[("name", names)] * has_names, *parameters]


def slowed_columns(rows: Sequence[RunRow]) -> list[tuple[str, Sequence[object]]]:
    """Return the column of a CSV that marks the slowed runs, if there are any."""
    return [(SLOWED, [row.slowed_pct for row in rows])] if any(row.slowed_pct for row in rows) else []


def explain_code(rows: Sequence[RunRow]) -> None:
    """Name the command that compares the latest code with another. Live code was not kept, so it cannot be compared."""
    kept = [row.run for row in rows if row.run["code"] and not row.run["code"].startswith("live")]
    kept.sort(key=lambda run: run["ended_at"] or float("inf"))
    if other := next((run for run in kept if run["code"] != kept[-1]["code"]), None):
        output.say(f"The jobs' code differs. `gpuco show {kept[-1]['id']} --diff {other['id']}` shows how.")


def explain_slowed(rows: Sequence[RunRow]) -> None:
    if losses_pct := [row.slowed_pct for row in rows if row.slowed_pct]:
        loss = f"{'up to' if losses_pct[1:] else 'about'} {max(losses_pct):.0f}%"
        output.say(
            f"slowed: it lost {loss} of its time by sharing a card, which skews timings. --exclusive avoids that."
        )


def _code_columns(rows: Sequence[RunRow], columns: Columns) -> list[tuple[str, Sequence[object]]]:
    """Return the columns that tell the jobs' code apart, if anything does."""
    found, versions = list[tuple[str, "Sequence[object]"]](), [row.run["code"] for row in rows]
    if len(set(versions) - {None}) > 1:
        found.append(("code_version" if "code" in (*columns.parameters, *columns.metrics) else "code", versions))
    if any(row.run["changed_files"] for row in rows):
        found.append((CHANGED_FILES, [", ".join(row.run["changed_files"]) or None for row in rows]))
    return found
