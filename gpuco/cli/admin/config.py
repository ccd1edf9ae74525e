"""Check config.toml and your own policies and profiles, and print the settings that a new agent would use.

The output is itself a valid config.toml, but with its URLs masked.
`gpuco agent --reload` makes a running agent read it again.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
from argparse import ArgumentTypeError
from pathlib import Path

import tomli_w

from gpuco.cli import output
from gpuco.cli.admin.checked_home import home_to_check
from gpuco.cli.admin.server_checks import server_warnings
from gpuco.cli.parser import Parser
from gpuco.client import notify_targets
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.model.config import Config, NotifySettings
from gpuco.model.lab import LAB_JOB_KEYS, LAB_TABLES
from gpuco.model.plain import to_plain
from gpuco.server.access import unknown_names
from gpuco.settings.catalog import Catalog
from gpuco.settings.notify_checks import notify_warnings

EXAMPLES = """
gpuco config
$EDITOR "$(gpuco config --path)"
gpuco config --policy balanced > mine.toml
"""


def configure(parser: Parser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--path", action="store_true", help="print the path of config.toml")
    what.add_argument("--policy", metavar="NAME", help="print every setting of this policy")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    home = home_to_check()
    catalog = Catalog(home)
    if options.path:
        output.print_json(home.config) if options.json else print(home.config)
        return
    if options.policy:
        policy = catalog.policy(options.policy)
        settings = dataclasses.asdict(policy) if options.json else to_plain(policy)
        if not options.json:
            del settings["name"]  # a copy is named after its file
    else:
        config = catalog.check_all()
        for warning in (*unknown_names(config), *server_warnings(home, config), *notify_warnings(home, config)):
            print_notice(f"{home.config}: {warning}")
        if home.is_in_lab() and not json.loads(Path(home.lab_file).read_bytes())["is_head"]:
            keys = ", ".join((*LAB_TABLES, *(f"jobs.{key}" for key in LAB_JOB_KEYS)))
            print_notice(f"this is the node's own file. The lab's head sets {keys} and notify.jobs; run it there.")
        config = _with_urls_masked(home, config)
        settings = dataclasses.asdict(config) if options.json else to_plain(config)
    if options.json:
        output.print_json(settings)
        return
    if not options.policy:
        output.say(f"# {home.config}{'' if os.path.exists(home.config) else ' does not exist; these are the defaults'}")
    print(tomli_w.dumps(settings), end="")


def _with_urls_masked(home: Home, config: Config) -> Config:
    """Also check each, which the agent leaves until it has something to tell."""
    targets = {key: target for key, target in vars(config.notify).items() if target}
    for key, target in targets.items():
        try:
            if not target.lstrip().startswith("@"):  # a file may be for another user to read
                notify_targets.checked(target)
        except ArgumentTypeError as error:
            print_notice(f"{home.config}: notify.{key}: {error}.")
    masked = {key: notify_targets.masked(target) for key, target in targets.items()}
    return dataclasses.replace(config, notify=NotifySettings(**masked))
