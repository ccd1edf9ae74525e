"""Reads a script's --nodelist and --exclude.

- `--nodelist` and `--exclude` take ranges, such as `ws[1-3]`. Without a cluster they are ignored.
"""

from __future__ import annotations

import argparse
import os

from gpuco.client import values
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.integrations.slurm.script import Script
from gpuco.protocol import requests


def of(script: Script) -> dict[str, list[str]]:
    """Return the lists that apply, by option. Without a cluster none does, since the script is from somewhere else."""
    given = [option for option in ("nodelist", "exclude") if script.values.get(option)]
    if not (given and os.path.exists((cluster := Home().cluster()).socket)):
        return {}
    known = [node["name"] for node in call(cluster, requests.NODES)]
    lists = {option: script.get(option, _names) or [] for option in given}
    for name in (name for name in lists.get("nodelist", ()) if name not in known):
        raise script.refusal(
            "nodelist", f"There is no node {name[:100]}. Give some of {', '.join(known)}, or remove it"
        )
    return {option: names for option, names in lists.items() if set(names) & set(known)}


def _names(text: str) -> list[str]:
    try:
        return values.node_names(text)
    except argparse.ArgumentTypeError as error:
        raise ValueError(str(error)) from None
