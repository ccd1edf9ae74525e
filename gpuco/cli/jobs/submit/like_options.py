"""Decides which of a job's options `submit --like` keeps."""

from __future__ import annotations

import argparse
import re
from typing import Any

from gpuco.client.option_table import OPTIONS, stored_in
from gpuco.client.snapshot.inputs import local_text
from gpuco.common.errors import InputError

_ALSO_CARRIED = ("gpus", "on", "name", "env", "cluster", "live_code", "snapshot")
_CAN_CARRY_OVER = (*stored_in("Request"), *stored_in("Command"), *(OPTIONS[name] for name in _ALSO_CARRIED))
UNSETTABLE = {option.flag[2:]: option.name for option in _CAN_CARRY_OVER} | {"stdin": "stdin"}
OF_A_CLUSTER = {name for name, option in OPTIONS.items() if option.stays_on_head} - {"max_running", "notify"}


def check(options: argparse.Namespace) -> None:
    if options.like is None:
        raise InputError("--unset drops an option of the job that --like names. Add --like ID, or leave it out.")
    if options.commands:
        raise InputError("--like runs that job's command, and --commands those of a file. Drop one.")


def unset_names(options: argparse.Namespace) -> set[str]:
    """Return the table's names for the options of --unset."""
    words = [word.strip().removeprefix("--") for each in options.unset or () for word in each.split(",")]
    for word in (word for word in words if word not in UNSETTABLE):
        from gpuco.model.plain import suggest

        if word.replace("-", "_") in OPTIONS:
            raise InputError(f"--unset {word}: --{word} does not carry over as an option, so there is none to drop.")
        raise InputError(f"--unset {word}: there is no such option. {suggest(word, UNSETTABLE)}")
    return {UNSETTABLE[word] for word in words}


def carry_over(options: argparse.Namespace, stored: dict[str, Any], is_of_cluster: bool, is_sweep: bool) -> set[str]:
    """Give `options` those of the job that they neither replace nor undo. Return their names.

    An option that you give replaces the old one, but `--env` replaces only the variables that it names. `--gpus 0`
    drops what needs a card. These carry over only in some cases:

    - `--max-running`, if the new jobs are a sweep without `--group`.
    - `--stop-early`, if they are a sweep, or join a group.
    - `--output`, if it has `{id}`, or names only new files.
    - `--time`, if you set it yourself. The config's rules apply anew.
    - A `--priority` above 0, if you are an administrator.
    """
    given = {name for name in OPTIONS if (value := getattr(options, name)) is not None and value is not False}
    stored, dropped = stored | ({"cluster": True} if is_of_cluster else {}), given | unset_names(options)
    moves = bool(given & {"node", "nodes", "nodelist"}) or ("cluster" in dropped and options.cluster != is_of_cluster)
    takes_more_cards = options.gpus == "all" or (options.gpus or 0) > len(stored.get("on", ()))
    for names, condition in (
        ({"snapshot", "live_code"}, given & {"snapshot", "live_code"}),
        (OF_A_CLUSTER, "cluster" in dropped - given),
        ({"node", "move_after"}, given & {"nodes", "servers", "nodelist"}),
        ({"nodelist", "exclude"}, "node" in given),
        ({"nodes"}, "nodelist" in given),
        ({"on"}, moves or takes_more_cards),
        ({"on", "vram", "exclusive", "preemptible", "suspendable", "mps"}, options.gpus == 0),
        ({"gpus"}, "on" in given and not isinstance(stored["gpus"], float)),  # --on alone means all of those cards
        ({"max_running"}, options.group or not is_sweep),  # a group has its own
        ({"stop_early"}, not (options.group or is_sweep)),
    ):
        dropped |= names if condition else set()
    for name in (carried := stored.keys() - dropped):
        setattr(options, name, local_text(value) if isinstance(value := stored[name], str) else value)
    return carried


def flags_named_in(text: str, names: set[str]) -> list[str]:
    flags = {OPTIONS[name].flag for name in names}
    return [flag for flag in dict.fromkeys(re.findall(r"--[a-z-]+", text)) if flag in flags]
