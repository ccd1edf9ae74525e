"""Adds the table's options to a command's parser. One that is not given is None, or False for a flag."""

from __future__ import annotations

import os

from gpuco.client.option import FLAG
from gpuco.client.option_table import SECTIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from collections.abc import Callable, Mapping

    from gpuco.client.option import Place


def variables(options: argparse.Namespace) -> dict[bytes, bytes]:
    """Return what --env adds to the environment."""
    return dict(os.fsencode(each).partition(b"=")[::2] for each in options.env or ())


def add_options(
    parser: argparse.ArgumentParser,
    place: Place,
    own_types: Mapping[str, Callable[[str], object]] | None = None,
    /,
    **own_help: str,
) -> None:
    """`own_types` and `own_help` are by name, for options whose usual parser or help does not fit the command."""
    for title, options in SECTIONS.items():
        add = parser.add_argument_group(title).add_argument  # the help leaves out an empty one
        for option in options:
            if place not in option.places:
                continue
            flags = (option.short_flag, option.flag) if option.short_flag else (option.flag,)
            value, default = option.value, option.shown_default
            text = own_help.get(option.name, option.help if default is None else f"{option.help} (default: {default})")
            if value is FLAG:
                add(*flags, dest=option.name, help=text, action="store_true")
            else:
                action = "append" if value.is_repeated else "store"
                add(
                    *flags,
                    dest=option.name,
                    help=text,
                    action=action,
                    type=(own_types or {}).get(option.name) or value.parse or str,
                    choices=value.choices,
                    metavar=option.metavar,
                )
