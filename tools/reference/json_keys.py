"""The page of the keys in the commands' JSON."""

from __future__ import annotations

import re
import typing
from collections.abc import Iterable
from types import NoneType
from typing import Any

from gpuco.cli.main import COMMANDS
from gpuco.client.option_table import OPTIONS, SECTIONS
from gpuco.protocol.replies.jobs import RequestView
from gpuco.protocol.replies.keys import Key, keys_of
from tools.generate_options import json_key
from tools.reference import commands
from tools.reference.hints import Format, records_in, unit_of
from tools.reference.json_outputs import AS_ESTIMATES, NOT_PRINTED, ON_OTHER_PAGES, OUTPUTS, TITLES
from tools.reference.markdown import anchor, blocks, escaped, sentence, table
from tools.reference.meanings import IncompleteError, meaning_of

HEADERS = ("Key", "Type", "Unit", "Meaning", "Notes")
FIRST_KEYS = ("id", "index", "name", "state")
# Only the times that a cluster moves onto its own clock are marked. The others are known by their names.
TIME_NAMES = r".*_at|now|since|until|counted_until"

INTRODUCTION = """
# JSON

With `--json`, a command prints one JSON value and nothing else. `--fields` shortens it.
A value that is not known is `null`. Later releases may add keys, but keep these.
Test the [codes](reasons.md), since wording may change.

| Word in the tables | Meaning |
|---|---|
| time | Seconds since 1970 in UTC (Unix time) |
| private | Only the job's owner and administrators see it. Other users get `null`, or an empty list or object. |
| optional | The key may be missing |
| object of ... | An object whose keys are names, such as those of metrics |
"""


def page() -> str:
    _check_every_command_is_listed()
    printed = ((_links_to(output.commands), output.text.format(*map(_link, output.objects))) for output in OUTPUTS)
    return blocks(
        INTRODUCTION,
        "## What each command prints",
        table(("Command", "Its JSON"), printed),
        *map(_section, _with_nested(view for output in OUTPUTS for view in output.objects)),
    )


def _check_every_command_is_listed() -> None:
    listed = {name for output in OUTPUTS for name in output.commands}
    if wrong := sorted(listed ^ set(filter(commands.has_json, COMMANDS))):
        raise IncompleteError(f"tools/reference/json_outputs.py must list the commands with --json. Check {wrong}.")


def _links_to(names: Iterable[str]) -> str:
    return ", ".join(commands.link_to(name, "commands.md") for name in names)


def _with_nested(views: Iterable[type]) -> list[type]:
    """Return each object once, followed by those that it holds."""
    found: list[type] = []
    for view in dict.fromkeys(each for each in views if each not in ON_OTHER_PAGES):
        found += [view, *_with_nested(inner for hint in printed_hints(view).values() for inner in records_in(hint))]
    return list(dict.fromkeys(found))


def printed_hints(view: type) -> dict[str, Any]:
    """Return the type of each key that is printed."""
    hints = typing.get_type_hints(view, include_extras=True)
    if estimate := AS_ESTIMATES.get(view):
        return {
            name: estimate | None if NoneType in typing.get_args(hint) else estimate for name, hint in hints.items()
        }
    return {name: hint for name, hint in hints.items() if name not in NOT_PRINTED.get(view, ())}


def _title(view: type) -> str:
    return TITLES.get(view) or " ".join(re.findall("[A-Z][a-z]*", view.__name__.removesuffix("View"))).capitalize()


def _link(view: type) -> str:
    target = ON_OTHER_PAGES.get(view) or f"#{anchor(_title(view))}"
    return f"[{_title(view)}]({target})"


def _section(view: type) -> str:
    hints, optional = printed_hints(view), getattr(view, "__optional_keys__", ())
    keys = [key for key in keys_of(view) if key.name in hints]
    keys.sort(key=lambda key: (key.name not in FIRST_KEYS, key.name in optional))
    rows = (_row(view, key, hints[key.name], key.name in optional) for key in keys)
    return blocks(f"## {_title(view)}", table(HEADERS, rows))


def _row(view: type, key: Key, hint: Any, is_optional: bool) -> tuple[str, ...]:
    kind = Format(mapping="object", null="null", record=_link).describe(hint)
    is_time = (key.mark and key.mark.is_time) or (kind.startswith("number") and re.fullmatch(TIME_NAMES, key.name))
    notes = {"private": key.mark and key.mark.is_private, "optional": is_optional}
    meaning = (_option_meaning(key.name) if view is RequestView else None) or meaning_of(view, key.name)
    unit = "time" if is_time else unit_of(key.name)
    return f"`{key.name}`", kind, unit, meaning, ", ".join(note for note, applies in notes.items() if applies)


def _option_meaning(key: str) -> str | None:
    if not (option := next((each for each in OPTIONS.values() if json_key(each) == key), None)):
        return None
    title = next(title for title, options in SECTIONS.items() if option in options)
    link, meaning = f"[`{option.flag}`](options.md#{anchor(title)})", sentence(escaped(option.help))
    return f"False with {link}, which means: {meaning}" if option.default is True else f"From {link}. {meaning}"
