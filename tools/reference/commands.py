"""The page of the commands. It reads the parsers' actions, since argparse's own text differs between Pythons."""

from __future__ import annotations

import argparse
import inspect

from gpuco.cli import main
from gpuco.cli.parser import HELP_FLAGS
from gpuco.client import option_table
from gpuco.client.option import Option
from tools.reference.markdown import anchor, blocks, code_block, either, escaped, sentence, table
from tools.reference.meanings import IncompleteError

INTRODUCTION = """
# Commands

```sh
gpuco [--host HOST [--folder PATH]] COMMAND [OPTIONS]
```

`--host` runs the command [on another machine](../how-to/laptop.md), through ssh. `--folder` says where your code goes.
`gpuco --version` prints the version.
Every command takes `--help`. `--help-all` shows what a short help leaves out.
[JSON](json.md) describes what `--json` prints. Most commands have the same [exit statuses](reasons.md#exit-statuses).
"""


def page() -> str:
    lists = (
        table((title.capitalize(), ""), ((link_to(name), sentence(escaped(text))) for name, text in section.items()))
        for title, section in main.SECTIONS.items()
    )
    return blocks(INTRODUCTION, *lists, *map(_command, main.COMMANDS))


def link_to(name: str, page: str = "") -> str:
    return f"[`{name}`]({page}#gpuco-{name})"


def has_json(name: str) -> bool:
    return any("--json" in action.option_strings for action in main._load(name)[1]._actions)


def _command(name: str) -> str:
    module, parser = main._load(name)
    actions = [action for action in parser._actions if set(HELP_FLAGS).isdisjoint(action.option_strings)]
    of_table = {option for action in actions if (option := _row_of(action))}
    own = [action for action in actions if not _row_of(action) and action.help != argparse.SUPPRESS]
    own.sort(key=lambda action: bool(action.option_strings))
    return blocks(
        f"## gpuco {name}",
        code_block(_usage(name, parser, actions)),
        escaped(inspect.cleandoc(module.__doc__ or "")),
        table(("Argument", "Meaning"), ((_spelling(action), _meaning(name, parser, action)) for action in own)),
        _job_options(of_table),
        "Examples:",
        code_block(module.EXAMPLES),
    )


def _usage(name: str, parser: argparse.ArgumentParser, actions: list[argparse.Action]) -> str:
    if parser.usage:
        return "\n".join(line.strip() for line in parser.usage.splitlines())
    options = ["[OPTIONS]"] if any(action.option_strings for action in actions) else []
    return " ".join(("gpuco", name, *options, *(_values(action) for action in actions if not action.option_strings)))


def _row_of(action: argparse.Action) -> Option | None:
    """Return the action's row in the table of options, unless it has none or this command words it differently."""
    rows = (option for option in option_table.OPTIONS.values() if option.flag in action.option_strings)
    return next((option for option in rows if (action.help or "").startswith(option.help)), None)


def _job_options(taken: set[Option]) -> str:
    rows = (
        (f"[{title.capitalize()}](options.md#{anchor(title)})", ", ".join(flags))
        for title, options in option_table.SECTIONS.items()
        if (flags := [f"`{option.flag}`" for option in options if option in taken])
    )
    return table(("Described under", "Options of a job"), rows)


def _value_name(action: argparse.Action) -> str:
    return " ".join(action.metavar) if isinstance(action.metavar, tuple) else action.metavar or action.dest.upper()


def _values(action: argparse.Action) -> str:
    forms: dict[object, str] = {0: "", "?": "[{}]", "*": "[{}...]", "+": "{}...", argparse.REMAINDER: "[{}...]"}
    return forms.get(action.nargs, "{}").format(_value_name(action))


def _spelling(action: argparse.Action) -> str:
    flags = sorted(action.option_strings, key=len, reverse=True)
    return ", ".join(f"`{f'{flag} {_values(action)}'.strip()}`" for flag in flags) or f"`{_value_name(action)}`"


def _meaning(name: str, parser: argparse.ArgumentParser, action: argparse.Action) -> str:
    if not (action.help or action.choices):
        raise IncompleteError(f"{_spelling(action)} of `gpuco {name}` has no help. Add one.")
    groups = (group._group_actions for group in parser._mutually_exclusive_groups)
    rivals = [each for group in groups if action in group for each in group if each is not action]
    sentences = (
        action.help and sentence(escaped(action.help.replace("%%", "%"))),
        action.choices and f"One of {either([f'`{choice}`' for choice in action.choices])}.",
        isinstance(action, argparse._AppendAction) and "It can be repeated.",
        bool(action.option_strings) and action.required and "It is required.",
        rivals and f"Not with {either([f'`{_short_name(each)}`' for each in rivals])}.",
    )
    return " ".join(each for each in sentences if isinstance(each, str))


def _short_name(action: argparse.Action) -> str:
    return max(action.option_strings, key=len, default=_value_name(action))
