"""Judges what the client has found in a job's command and scripts, which the agent may not be able to read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuco.common.errors import InputError
from gpuco.common.text import printable
from gpuco.model.job import CardChoice, Framework, Request
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.checks import is_granted


@dataclass(frozen=True)
class FoundChoice:
    choice: CardChoice
    problem: str  # the error, if the job may not have those cards


@dataclass(frozen=True)
class Findings:
    in_container: bool = False
    choices: tuple[FoundChoice, ...] = ()
    without_terminal: str | None = None  # the error, if the job has none
    framework: Framework | None = None
    stops_by_clock: bool = False


def refuse_what_cannot_hold(caller: Caller, request: Request, findings: Iterable[Findings]) -> None:
    for each in dict.fromkeys(findings):
        problems = [found.problem for found in each.choices if not is_granted(caller, request, found.choice)]
        problems += [each.without_terminal] if each.without_terminal and not request.has_terminal else []
        if each.choices and request.servers:
            problems.append("The command picks its own cards, and a server runs it with none. Drop that, or --servers.")
        if problems:
            raise InputError(printable(problems[0]))


def with_findings(request: Request, findings: Findings) -> Request:
    """Return one job's own request. One that a cluster hands over already has them."""
    if findings.framework or findings.stops_by_clock:
        request = replace(request, framework=findings.framework, stops_by_clock=findings.stops_by_clock)
    if not (findings.in_container or findings.choices):
        return request
    choices = tuple(found.choice for found in findings.choices)
    return replace(request, in_container=findings.in_container, card_choices=choices)
