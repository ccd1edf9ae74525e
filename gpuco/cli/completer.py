"""Answers a shell that asks how a command line may go on. It never starts an agent."""

from __future__ import annotations

import argparse
import functools
import glob
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

from argcomplete.completers import FilesCompleter
from argcomplete.finders import CompletionFinder

from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.protocol import requests
from gpuco.protocol.requests import Request

Reply = TypeVar("Reply")
TIMEOUT_S = 1.0
Sort = Literal["jobs", "groups"]
SORTS: dict[str, tuple[Sort, ...]] = {"job": ("jobs",), "like": ("jobs",), "group": ("groups",)}
PATHS = ("FILE", "LOG", "WORKLOAD")


def complete(commands: Mapping[str, str], load: Callable[[str], tuple[ModuleType, Parser]]) -> None:
    root = argparse.ArgumentParser("gpuco")
    subcommands, typed = root.add_subparsers(), os.environ.get("COMP_LINE", "").split()[1:2]
    for name, summary in commands.items():
        if name not in typed:
            subcommands.add_parser(name, help=summary)
            continue
        module, parser = load(name)
        for action in parser._actions:
            if completer := _completer_of(action, getattr(module, "COMPLETES", None)):
                action.completer = completer  # type: ignore[attr-defined]
        subcommands.add_parser(name, help=summary, parents=[parser], add_help=False)
    CompletionFinder()(root, always_complete_options=False, default_completer=lambda **_: ())  # type: ignore[arg-type]


def _completer_of(action: argparse.Action, states: tuple[str, ...] | None) -> Callable[..., Any] | None:
    if action.dest in ("job", "jobs", "like", "group") or action.dest.startswith("after"):
        sorts = SORTS.get(action.dest, ("jobs", "groups"))
        return functools.partial(_jobs, sorts, {"states": states} if states else {})
    if action.dest in ("cards", "on"):
        return lambda **_: {str(card["index"]): printable(card["name"]) for card in _ask(requests.GPUS) or ()}
    if action.dest == "node":
        return lambda **_: {node["name"]: node["state"] for node in _ask(requests.NODES, Home().cluster()) or ()}
    if action.dest == "policy":
        return _policies
    if action.dest == "command":
        return _programs_or_files
    return FilesCompleter() if action.metavar in PATHS else None


def _programs_or_files(prefix: str, parsed_args: argparse.Namespace, **_: object) -> list[str]:
    if prefix and "/" not in prefix and getattr(parsed_args, "command", None) in (None, [], ["--"]):
        return [path.name for folder in os.get_exec_path() for path in Path(folder).glob(f"{glob.escape(prefix)}*")]
    return list(FilesCompleter()(prefix=prefix))


def _jobs(sorts: tuple[Sort, ...], which: dict[str, Any], prefix: str, **_: object) -> dict[str, str]:
    own, clusters = (_ask(requests.CANDIDATES, home, prefix=prefix, **which) for home in (Home(), Home().cluster()))
    if own and own["jobs"] and Home().is_in_lab():  # the number of a copy of a lab's job would mean another job
        views = _ask(requests.QUEUE, ended_too=True, jobs=list(own["jobs"])) or ()
        own["jobs"] = {str(job["id"]): own["jobs"][str(job["id"])] for job in views if not job["origin"]}
    answers = filter(None, (own, clusters))
    return {word: printable(text) for found in answers for sort in sorts for word, text in found[sort].items()}


def _policies(**_: object) -> dict[str, str]:
    from gpuco.settings.catalog import Catalog

    return {name: printable(text) for name, text in Catalog(Home()).policy_descriptions().items()}


def _ask(request: Request[Reply], home: Home | None = None, **arguments: Any) -> Reply | None:
    try:
        return call(home or Home(), request, TIMEOUT_S, **arguments)
    except GpucoError:
        return None
