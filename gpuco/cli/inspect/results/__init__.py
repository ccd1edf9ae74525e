"""Compare jobs: the parameters or arguments in which they differ, their states, and their metrics.

Metrics come from what the jobs print, such as `val_acc=0.91`, or from `gpuco.report(val_acc=0.91)`. Each is shown
with its last value. It also works while a sweep runs. Failed and NaN runs rank last.
"""

from __future__ import annotations

import argparse
import gc

from gpuco.cli import output
from gpuco.cli.inspect.results import listing
from gpuco.cli.inspect.results.columns import Names, find
from gpuco.cli.inspect.results.headers import PARAMETER
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.client.connection import call, stream
from gpuco.client.selectors import routes_with_selectors
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.common.units import ranges_text
from gpuco.display import ranking
from gpuco.display.result_rows import as_json, ordered, rows_of
from gpuco.display.run_settings import differing, settings_text
from gpuco.protocol import requests
from gpuco.protocol.rows import unpacked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any, TypeVar

    from gpuco.cli.inspect.results.means import MeanRow
    from gpuco.display.result_rows import AnyRow, RunRow
    from gpuco.protocol.requests import Request

    Item = TypeVar("Item")

EXAMPLES = """
gpuco results g3
gpuco results sizes --sort val_loss
gpuco results sizes --best val_acc:max --mean-over seed
gpuco results 3-7 --columns 'val_*,loss' --png curves.png
gpuco results @ --history --csv > curves.csv
"""
PRIVATE = "whose metrics and arguments are private"
CURVES_IN_A_TERMINAL, MOST_PANELS = 2, 24


def configure(parser: Parser) -> None:
    parser.add_jobs()
    parser.add_argument("--sort", metavar="NAME", help="by this metric or parameter, lowest first")
    parser.add_argument("-r", "--reverse", action="store_true", help="highest first")
    parser.add_argument(
        "--best", metavar="METRIC:min", type=_goal, help="rank by the lowest value that it ever reached; or METRIC:max"
    )
    parser.add_argument(
        "--mean-over", metavar="A,B", action="append", help="average the runs that differ only in these, such as seed"
    )
    parser.add_argument(
        "--columns", metavar="A,B", action="append", help="show these: names, globs such as 'val_*', or all"
    )
    parser.add_argument("--history", action="store_true", help="give each metric's curve")
    parser.add_png("also draw the curves")
    parser.add_csv_or_json()
    parser.add_fields("results.AnyRow")


def run(options: argparse.Namespace) -> None:
    if options.history and options.mean_over is not None:
        raise InputError("--history gives each run's own curves, so it does not go with --mean-over. Try --png FILE.")
    output.refuse_to_overwrite([options.png], [])
    gc.disable()  # this process is short-lived, and a thousand runs would be searched for cycles again and again
    comparison = Comparison(options)
    if options.png is not None:
        comparison.draw(options.png)
    if options.mean_over is not None:
        comparison.print_means()
    else:
        comparison.print_runs()


class Comparison:
    """The jobs, with all that the options say of them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._is_table = options, not (options.json or options.csv)
        self._places = routes_with_selectors(Home(), chosen_jobs(options), options.cluster)
        self._rows = rows_of(list(map(unpacked, self._ask(requests.RUNS))))
        self._names = names = Names(self._rows)
        self._goal = options.best and ranking.Goal(names.metric(options.best.metric), options.best.direction)
        self._sort = options.sort and names.metric_or_parameter(options.sort)
        self._over = self._averaged_over()
        if private := [row.run["id"] for row in self._rows if not row.run["command"]]:
            which = f"jobs {ranges_text(private)} are" if private[1:] else f"job {private[0]} is"
            print_notice(f"{which} another user's, {PRIVATE}")
        self._has_private = bool(private)
        self._asked = options.columns and names.asked_for(options.columns)
        self._first = list(filter(None, (self._goal and self._goal.metric, self._sort)))
        few = CURVES_IN_A_TERMINAL if options.history else ranking.MAIN_METRICS
        self._metrics = names.chosen_metrics(self._asked, self._first, few if self._is_table else None)
        self._drawn = names.chosen_metrics(self._asked, self._first, ranking.MAIN_METRICS) if options.png else []
        if options.history or options.png or self._goal:
            self._add_curves()

    def print_runs(self) -> None:
        options, goal, rows = self._options, self._goal, self._in_order(self._rows)
        if options.json:
            metrics = self._metrics if options.columns else None
            output.print_json([as_json(row, metrics, goal, options.history) for row in rows], options.fields)
            return
        columns = self._names.columns(rows, self._metrics, [*self._first, *(self._asked or ())], self._is_table)
        if options.history and (self._metrics or options.csv):
            from gpuco.cli.inspect.results import history

            (history.print_csv if options.csv else history.print_curves)(rows, columns)
        else:
            (listing.print_csv if options.csv else listing.print_runs)(rows, columns, goal)
            if goal and self._is_table and self._metrics[1:]:
                output.say("The other metrics are as they were at that step, where their curves tell.")
        if self._is_table:
            listing.explain_slowed(rows)
        self._print_hints(columns.hint if columns.hidden else None)

    def print_means(self) -> None:
        from gpuco.cli.inspect.results import means

        rows = self._in_order(self._means())
        columns = self._names.columns(rows, self._metrics, [*self._first, *(self._asked or ())], self._is_table)
        if self._options.json:
            output.print_json([means.as_json(row, self._metrics) for row in rows], self._options.fields)
        elif self._options.csv:
            means.print_csv(rows, columns)
        else:
            means.print_means(rows, columns, self._over)
            if self._goal:
                output.say(f"Each run counts as it was at its best {self._goal.metric}.")
            listing.explain_slowed([each for row in rows for each in row.counted])
            self._print_hints(columns.hint if columns.hidden else None)

    def draw(self, path: str) -> None:
        metrics = [name for name in self._drawn if any(row.curves.get(name) for row in self._rows)]
        if not metrics and self._has_private:
            raise GpucoError("There is no curve that you may see.")
        if not metrics:
            raise GpucoError("There is no curve to draw. Print lines such as val_acc=0.91, or call gpuco.report.")
        if metrics[MOST_PANELS:]:
            print_notice(f"only {MOST_PANELS} of {len(metrics)} metrics are drawn. Choose them with --columns.")
        from gpuco.cli.inspect.results.figure import Series, draw
        from gpuco.recordings.report.drawing import format_of

        if self._over:
            groups = self._best_first(self._means())
            names = differing(group.parameters for group in groups)
            series = [
                Series(
                    settings_text(each.parameters, names) or "all runs", each.counted or each.runs, len(each.counted)
                )
                for each in groups
            ]
        else:
            names = differing(row.parameters for row in self._rows)
            series = [Series(_label(row, names), [row]) for row in self._best_first(self._rows)]
        output.write_file(path, draw(series, metrics[:MOST_PANELS], self._goal, format_of(path)))

    def _ask(self, request: Request[list[Item]], **arguments: Any) -> Iterator[Item]:
        """Yield the items as they arrive. A reply that the head passes on from a node comes in one piece."""
        for home, words in self._places:
            asked: dict[str, Any] = {"jobs": words, **arguments}
            yield from call(home, request, **asked) if home.via else stream(home, request, **asked)

    def _averaged_over(self) -> list[str]:
        if self._options.mean_over is None:
            return []
        typed = ",".join(self._options.mean_over)
        if not self._names.parameters and all(not row.run["command"] for row in self._rows):
            raise InputError(f"These jobs are another user's, {PRIVATE}.")
        if not self._names.parameters:
            raise InputError(f"These jobs have no parameter, and the same arguments, so none differs in {typed!r}.")
        known, words = [*self._names.parameters, "code"], typed.split(",")
        return list(dict.fromkeys(find(word.strip().removeprefix(PARAMETER), known, "a parameter") for word in words))

    def _add_curves(self) -> None:
        """Fetch only the curves that are needed: a thousand jobs can have four million points."""
        options, goal = self._options, self._goal
        shown = self._metrics if options.history or goal else []
        needs_all = options.json and not options.columns and (options.history or goal)
        wanted = self._names.metrics if needs_all else (*self._first, *shown, *self._drawn)
        names = [name for name in dict.fromkeys(wanted) if name in self._names.metrics]
        found = self._ask(requests.CURVES, names=[] if needs_all else names) if names else ()
        curves = {each["id"]: each["curves"] for each in found}
        for row in self._rows:
            row.curves = curves.get(row.run["id"], {})
        if goal:
            from gpuco.display.best_point import move_to_best

            for row in self._rows:
                move_to_best(row, goal)
        lacking = [row.run["id"] for row in self._rows if not row.curves and row.run["metrics"].keys() & names]
        if lacking:
            print_notice(
                f"no curves of job {ranges_text(lacking)}: an earlier gpuco ran it, or its node is out of reach"
            )

    def _means(self) -> list[MeanRow]:
        from gpuco.cli.inspect.results.means import mean_rows

        return mean_rows([row for row in self._rows if row.run["command"]], self._over)

    def _in_order(self, rows: list[AnyRow]) -> list[AnyRow]:
        if self._sort:
            return ordered(rows, self._sort, self._options.reverse, self._names.is_metric(self._options.sort))
        if self._goal:
            return ordered(rows, self._goal.metric, self._options.reverse or self._goal.direction == "max")
        return ordered(rows, None) if self._is_table else rows  # scripts count on the order of the ids

    def _best_first(self, rows: list[AnyRow]) -> list[AnyRow]:
        goal = None if self._sort or self._goal else self._names.default_goal()
        return ordered(rows, goal.metric, goal.direction == "max") if goal else self._in_order(rows)

    def _print_hints(self, about_columns: str | None) -> None:
        if self._is_table and not (self._names.metrics or self._has_private):
            output.say("No job has printed a metric yet. Print lines such as val_acc=0.91, or call gpuco.report.")
        if self._is_table and about_columns and not self._options.columns:
            output.say(about_columns)


def _goal(text: str) -> ranking.Goal:
    try:
        return ranking.typed_goal(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def _label(row: RunRow, names: Sequence[str]) -> str:
    state = "" if row.state_text == "done" else f" ({row.state_text})"
    return f"{row.run['id']}{state}: {settings_text(row.parameters, names) or row.run['name']}"
