"""Sends a request that changes jobs, and prints what it did."""

from __future__ import annotations

import argparse
import os

from gpuco.cli import output
from gpuco.cli.parser import chosen_jobs
from gpuco.client.connection import call
from gpuco.client.lab_ids import LabIds
from gpuco.client.lab_nodes import on_every_node
from gpuco.client.selectors import routes_with_selectors
from gpuco.common.errors import GpucoError, HeadDownError
from gpuco.common.paths import Home
from gpuco.display.changes import change_lines, took_effect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from gpuco.client.selectors import Routes
    from gpuco.protocol.replies.jobs import Change, JobView
    from gpuco.protocol.requests import Request

    Item = TypeVar("Item")


def change_jobs(request: Request[list[Change]], options: argparse.Namespace, if_none: str, **arguments: Any) -> int:
    """Send the change to the queues that it means, and return the exit status.

    In a lab, `hold`, `release` and `cancel` with `--all` or `--user` reach the lab's queue and every node's. They name
    any that they could not reach, and exit with 1. `wait --all`, `retry --all` and `clean` reach the lab's queue and
    this node's.
    """
    if (user := getattr(options, "user", None)) is not None:
        options.all |= not (options.jobs or options.group)
        if_none = if_none.replace("your", f"{user}'s")
        arguments["user"] = user
    references, home = chosen_jobs(options), Home()
    if user is None and "user" in options and home.is_system and os.geteuid() == 0:
        if_none += " For another user's jobs, give `--user NAME`."
    arguments |= {"all_mine": options.all, "reason": options.reason}
    if references or not home.is_in_lab():
        return report(request, ask_each(request, references, options, **arguments), options, if_none)
    try:
        changes = call(home.cluster(), request, **arguments)
    except HeadDownError:  # which is among the problems
        changes = []
    by_node, problems = on_every_node(home, lambda queue: call(queue, request, **arguments))
    changes += [change for its in by_node.values() for change in its]
    status = report(request, changes, options, "Nothing has changed." if problems else if_none)
    if problems:
        raise GpucoError(f"Not every queue was reached: {'; '.join(problems)}. Repeat the command once it is back.")
    return status


def ask_each(
    request: Request[list[Item]], references: list[str], options: argparse.Namespace, **arguments: Any
) -> list[Item]:
    """Send the request to every queue that the references name, and join the replies."""
    places = routes_with_selectors(Home(), references, options.cluster)
    return [item for home, words in places for item in call(home, request, jobs=words, **arguments)]


def ask_for_changes(
    request: Request[list[Change]], places: Routes, with_current_code: bool, **arguments: Any
) -> list[Change]:
    """Send a `retry` or an `edit`. A queue with no words gets it for all the caller's jobs."""
    from gpuco.client.snapshot.renewal import call_with_current_code

    send: Callable[..., list[Change]] = call_with_current_code if with_current_code else call
    asked = ((home, {"jobs": words} if words else {"all_mine": True}) for home, words in places)
    return [each for home, which in asked for each in send(home, request, **which, **arguments)]


def all_in_a_lab(options: argparse.Namespace, is_meant: Callable[[JobView], bool]) -> Routes | None:
    """On a lab's node, return the queues for `--all`: the lab's, with no words, and the node's with its jobs' ids.

    The node's own `all` would take in its copies of the lab's jobs.
    """
    if options.jobs or options.group or options.cluster or not (home := Home()).is_in_lab():
        return None
    own = [str(job["id"]) for job in LabIds(home).own_jobs() if is_meant(job)]
    places: Routes = [(home.cluster(), [])] if home.default_queue().is_lab else []
    return places + [(home, own)] * bool(own)


def report(request: str, changes: list[Change], options: argparse.Namespace, if_none: str) -> int:
    """Print what changed. Return the exit status, which is 1 if the request applied to none of the jobs."""
    if options.json:
        output.print_json(changes, options.fields)
    else:
        output.say(*change_lines(request, changes) if changes else [if_none])
    return int(bool(changes) and not any(took_effect(request, change) for change in changes))
