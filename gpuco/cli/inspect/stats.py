"""Sum up GPU hours, energy, waiting and throttling by user, project, kind of job and card.

Running jobs count, and so do those that `gpuco clean` has removed. A job that spans the period's edge is split there.
"""

from __future__ import annotations

import argparse
import math
import sys
from typing import Any

from gpuco.cli import output
from gpuco.cli.inspect.period import period_arguments
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.display import figures
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gpuco.protocol.replies.node import Budget, Period, SilentNode, Totals

EXAMPLES = """
gpuco stats --since 30d
gpuco stats --since 2031-03-01 --until 2031-04-01    # March
gpuco stats --by user --csv > usage.csv
"""

KEYS = {"user": ("user",), "project": ("project",), "kind": ("user", "kind"), "card": ("gpu",)}
MEASURES = ("attempts", "failed", "gpu_hours", "energy_wh", "wait_s", "mean_wait_s", "throttled_s")
OF_LIMITS = ("mean_power_limit_w", "energy_saved_wh", "lost_to_limit_s")
OF_USE = ("idle_gpu_hours", "outside_gpu_hours", "longest_wait_s", "utilization")


def configure(parser: Parser) -> None:
    parser.add_argument("--by", type=_table, choices=KEYS, action="append", help="only this table; repeat it for more")
    parser.add_cluster("the sum of all the nodes of your cluster")
    parser.add_accounting_options()


def _table(word: str) -> str:
    if word in ("name", "group"):
        raise InputError(f"There is no table by {word}. `gpuco history {word.upper()}` sums the GPU hours of one.")
    return word


def run(options: argparse.Namespace) -> None:
    home, period = Home().cluster() if options.cluster else Home().default_queue(), period_arguments(options)
    reply = call(home, requests.STATS, None, user=options.user, **period)
    everything: dict[str, Any] = dict(reply)
    tables = {by: everything[by] for by in options.by or KEYS}
    if not (options.by or any(row["project"] for row in tables["project"])):
        del tables["project"]
    if options.json:
        output.print_json(tables if options.by else everything)
    elif options.csv:
        _print_csv(tables, options.by)
    else:
        for by, rows in tables.items():
            _print_table(by, rows)
        if not any(tables.values()):
            output.say("No such job has run.")
        for period_row in reply["node"]:
            output.say(_summary(period_row))
        if budgets := reply.get("budget"):
            print()
            _print_budgets(budgets)
    for silent in reply.get("out_of_reach", ()):
        print(f"gpuco: {_missing(silent)}", file=sys.stderr)


def _print_csv(tables: dict[str, list[Totals]], chosen: list[str] | None) -> None:
    names = [key for key in ("user", "kind", "gpu", "project") if any(key in KEYS[by] for by in chosen or KEYS)]
    columns = (*(["by"] if len(tables) > 1 else []), *names, *MEASURES, *OF_LIMITS, *OF_USE)
    rows = ({**row, **_whole_counts(row), "by": by} for by in tables for row in tables[by])
    output.print_csv(columns, (map(row.get, columns) for row in rows))


def _whole_counts(row: Totals) -> dict[str, int]:
    """A count has a fraction only where a job is split among its cards."""
    counts = {"attempts": row["attempts"], "failed": row["failed"]}
    return {name: int(count) for name, count in counts.items() if count == int(count)}


def _missing(silent: SilentNode) -> str:
    since = f" since {figures.moment(at, '%Y-%m-%d %H:%M')}" if (at := silent["counted_until"]) else ""
    return f"{silent['node']} is out of reach. Its use{since} is counted once it is back."


def _print_table(by: str, rows: list[Totals]) -> None:
    if not rows:
        return
    extras = {"idle": "idle_gpu_hours", "outside": "outside_gpu_hours"} if by != "kind" else {}
    extras = {
        name: key for name, key in extras.items() if (by, name) == ("user", "idle") or any(r.get(key) for r in rows)
    }
    headers = (*KEYS[by], "runs", "failed", "gpu hours", *extras, *(["in use"] if by == "card" else []))
    cells = [_row(by, row, extras.values()) for row in rows]
    print_table((*headers, "energy", "mean wait", "throttled"), cells, ("kind",), f"By {by}")
    print()
    if limited := [row for row in rows if row["mean_power_limit_w"]]:
        headers = (*KEYS[by], "mean limit", "energy saved", "time lost")
        print_table(headers, [_limit_row(by, row) for row in limited], ("kind",), f"Power limits by {by} (estimates)")
        print()


def _row(by: str, row: Totals, extra_hours: Iterable[str]) -> tuple[object, ...]:
    values: dict[str, Any] = dict(row)
    return (
        *(row.get(key) for key in KEYS[by]),
        f"{row['attempts']:g}",
        f"{row['failed']:g}",
        *(figures.quantity(values[key], "", 2) for key in ("gpu_hours", *extra_hours)),
        *([_percent(row["utilization"])] if by == "card" else []),
        figures.quantity(row["energy_wh"] and row["energy_wh"] / 1000, " kWh", 3),
        figures.duration(row["mean_wait_s"]),
        figures.duration(row["throttled_s"]),
    )


def _summary(row: Period) -> str:
    since, until = (figures.moment(at, "%Y-%m-%d %H:%M") for at in (row["since"], row["until"]))
    waits = f" Jobs waited {figures.duration(row['mean_wait_s'])} on average" if row["attempts"] else ""
    longest = f", and {figures.duration(row['longest_wait_s'])} at most" if row["longest_wait_s"] else ""
    use = f"{row['gpu_hours']:.2f} GPU hours, with the cards in use {row['utilization'] or 0:.0%} of the time"
    return f"From {since} to {until}: {use}.{waits}{longest}{'.' if waits else ''}"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def _print_budgets(budgets: list[Budget]) -> None:
    rows = [(each["account"], each["name"], *_budget_hours(each)) for each in budgets]
    print_table(("of", "name", "budget", "used", "left"), rows, ("name",), "GPU hours this month")


def _budget_hours(budget: Budget) -> list[str]:
    """Return the budget, its used part and the rest, with enough decimals for two digits of the budget."""
    hours = budget["monthly_gpu_hours"], budget["used_gpu_hours"], budget["left_gpu_hours"]
    decimals = max(1, 1 - math.floor(math.log10(hours[0] or 1)))
    return [f"{each:.{decimals}f}" for each in hours]


def _limit_row(by: str, row: Totals) -> tuple[object, ...]:
    return (
        *(row.get(key) for key in KEYS[by]),
        figures.quantity(row["mean_power_limit_w"], " W"),
        figures.quantity(row["energy_saved_wh"], " Wh", 1),
        figures.duration(row["lost_to_limit_s"]),
    )
