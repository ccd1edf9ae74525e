"""What the commands that change jobs share."""

from __future__ import annotations

import argparse
from typing import Any

from gpuco.cli import output
from gpuco.cli.parser import chosen_jobs
from gpuco.client.connection import call
from gpuco.client.routing import routes
from gpuco.common.paths import Home
from gpuco.display.changes import change_lines, took_effect


def change_jobs(request: str, options: argparse.Namespace, if_none: str, **arguments: Any) -> int:
    changes = ask_each(request, chosen_jobs(options), options, all_mine=options.all, **arguments)
    return report(request, changes, options, if_none)


def ask_each(request: str, references: list[str], options: argparse.Namespace, **arguments: Any) -> list[Any]:
    """Of every queue that the references name."""
    places = routes(Home(), references, options.cluster)
    return [item for home, words in places for item in call(home, request, jobs=words, **arguments)]


def report(request: str, changes: list[dict[str, Any]], options: argparse.Namespace, if_none: str) -> int:
    """The exit status is 1 if it applied to none of the jobs."""
    if options.json:
        output.print_json(changes)
    else:
        output.say(*change_lines(request, changes) if changes else [if_none])
    return int(bool(changes) and not any(took_effect(request, change) for change in changes))
