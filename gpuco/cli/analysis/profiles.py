"""List what gpuco has learned about your kinds of job, and the built-in policies and profiles.
Export, import or forget the learned ones, by name or id.
"""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path
from typing import Any

import tomli_w

from gpuco.cli import output
from gpuco.cli.analysis.profiles_json import ProfileList
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.client.sending import call_or_start
from gpuco.common.errors import InputError, NoAgentError
from gpuco.common.paths import Home
from gpuco.common.units import counted
from gpuco.display import figures
from gpuco.display.job import pair_speeds, usual_time
from gpuco.model.plain import to_plain
from gpuco.model.profile import JobProfiles
from gpuco.protocol import requests
from gpuco.protocol.replies.profiles import NodeProfile, ProfileView
from gpuco.settings.catalog import Catalog
from gpuco.settings.toml_file import build, read_table

EXAMPLES = """
gpuco profiles
gpuco profiles export train.py > profiles.toml
gpuco profiles import profiles.toml
gpuco profiles forget train.py
"""


def configure(parser: Parser) -> None:
    parser.add_argument("action", nargs="?", default="list", choices=("list", "export", "import", "forget"))
    parser.add_argument("names", nargs="*", default=[], metavar="NAME", help="profiles, or for import the files")
    parser.add_argument("--all", action="store_true", help="forget all of your profiles")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    home = Home()
    if options.action == "list":
        _list(home, options.json)
    elif options.action == "export":
        profiles = call(home, requests.EXPORT_PROFILES, names=options.names)
        # TOML cannot hold a path or an argument that is not UTF-8.
        output.print_json(profiles) if options.json else print(
            tomli_w.dumps(profiles).encode(errors="replace").decode(), end=""
        )
    else:
        changed = _import(home, options.names) if options.action == "import" else _forget(home, options)
        verb = "Imported" if options.action == "import" else "Forgot"
        summary = f"{verb} {counted(len(changed), 'profile')}{': ' if changed else ''}{', '.join(changed)}"
        output.print_json(changed) if options.json else output.say(summary)


def _import(home: Home, files: list[str]) -> list[str]:
    if not files:
        raise InputError("Name the file to import, as written by `gpuco profiles export`.")
    profiles = [profile for path in map(Path, files) for profile in build(JobProfiles, read_table(path), path).profile]
    if not profiles:
        raise InputError(f"{', '.join(files)} has no [[profile]]. Give a file written by `gpuco profiles export`.")
    return call_or_start(home, requests.IMPORT_PROFILES, {"profiles": to_plain(JobProfiles(profile=tuple(profiles)))})


def _forget(home: Home, options: argparse.Namespace) -> list[str]:
    if bool(options.names) == options.all:
        raise InputError("Give either the profiles to forget, by name or id, or --all.")
    return call(home, requests.FORGET_PROFILES, names=options.names)


def _list(home: Home, as_json: bool) -> None:
    catalog = Catalog(home)
    policies, workloads, gpus = catalog.policies(), catalog.workloads(), catalog.gpus()
    learned = node = None
    with contextlib.suppress(NoAgentError):
        learned, node = call(home, requests.PROFILES), call(home, requests.NODE_PROFILE)
    if as_json:
        listed: ProfileList = {
            "jobs": learned,
            "node": node,
            "policies": policies,
            "workloads": workloads,
            "gpus": gpus,
        }
        output.print_json(listed)
        return
    rows: list[Any] = [
        (name, figures.quantity(p.power_limit_w, " W"), figures.quantity(p.throttle_c, " °C"), p.name)
        for name, p in gpus.items()
    ]
    print_table(("name", "limit", "throttles at", "card"), rows, ("card",), "GPU profiles")
    rows = [(name, workload.job_class, workload.description) for name, workload in workloads.items()]
    output.say("")
    print_table(("name", "class", "work"), rows, ("work",), "Workloads, for `gpuco mock-job`")
    output.say("")
    print_table(
        ("name", "aim"),
        [(name, policy.description) for name, policy in policies.items()],
        ("aim",),
        "Policies",
    )
    output.say("")
    if learned and node:
        headers = ("id", "name", "class", "power", "memory", "time", "runs", "directory")
        print_table(headers, list(map(_learned_row, learned)), ("name", "time", "directory"), "Your kinds of job")
        _print_slowdowns(learned, node)
    else:
        output.say(
            "No agent is running, so learned profiles are not shown." if learned is None else "Nothing learned yet."
        )


def _print_slowdowns(learned: list[ProfileView], node: NodeProfile) -> None:
    pairs = [
        (kind["name"], pair["name"], speed)
        for kind in learned
        for pair, speed in pair_speeds(kind)
        if kind["id"] <= pair["id"]
    ]
    if pairs:
        output.say("")
        print_table(
            ("job", "paired with", "summed speed"), pairs, title="Pairs on one card; above 1, sharing is faster"
        )
    contention = f"{node['contention']:.2f} ± {node['contention_error']:.2f}"
    output.say("", f"Contention across cards: {contention}, where 0 is none and 1 is the study's node.")
    output.say(*(f"Speed of {name}: {speed:.2f} of the fastest card's." for name, speed in node["card_speeds"].items()))


def _learned_row(kind: ProfileView) -> tuple[object, ...]:
    others = len(kind["other_directories"])
    return (
        kind["id"],
        kind["name"],
        kind["class"],
        figures.quantity(kind["power_w"], " W"),
        figures.memory(kind["peak_memory_mib"]),
        usual_time(kind),
        kind["runs"],
        f"{kind['directory']} and {counted(others, 'other checkout')}" if others else kind["directory"],
    )
