"""Writes the typed code and the reference page that follow from the table of options.

The table cannot be typed itself, since `dataclasses` and `typing` would double the time of a `submit`.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gpuco.client.option import FLAG, Option
from gpuco.client.option_table import OPTIONS, SECTIONS, stored_in, taken_by

if TYPE_CHECKING:
    from gpuco.client.option import Place

ROOT = Path(__file__).parent.parent
NOTICE = "Generated from gpuco/client/option_table.py by `make generate`. Do not edit."
PLACE_NAMES = {
    "submit": "`submit`",
    "script": "`#gpuco`",
    "run": "`run`",
    "edit": "`edit`",
    "profile": "`profile`",
    "step": "step",
    "client": "`Client`",
    "executor": "`Executor`",
    "hydra": "Hydra",
}

MODEL = '''"""The fields that hold the values of options.

{notice}
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from gpuco.model.plain import Between, Count, Seconds

# The fields of a request that a cluster does not pass on to a node, with their defaults
HEAD_ONLY: dict[str, Any] = {head_only}

@dataclass(frozen=True, kw_only=True)
class RequestOptions:
    """What the scheduler reads."""

{request}

@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """What is stored with a job's command."""

{command}

@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """What applies to a submission as a whole."""

{batch}
'''

VIEW = '''"""The options in a job's JSON.

{notice}
"""

from __future__ import annotations

from typing import Annotated, Literal, TypedDict

from gpuco.model.options import CommandOptions, RequestOptions
from gpuco.model.plain import Between, Count, Seconds
from gpuco.protocol.replies.keys import Private, Public

OptionsView = TypedDict("OptionsView", {{{keys}}})

def options_view(request: RequestOptions, command: CommandOptions) -> OptionsView:
    return {{{values}}}
'''

KEYWORDS = """# The keywords of the Python interface, for type checkers.
# {notice}

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, TypedDict

from gpuco.client.api_types import References

class ClientOptions(TypedDict, total=False):
{client}

class ExecutorOptions(TypedDict, total=False):
{executor}

class EditOptions(TypedDict, total=False):
{edit}
"""

REFERENCE = """<!-- {notice} -->

# Options

These are the options of `gpuco submit`. *Where* says what takes each:

| Where | Spelling |
|---|---|
| `submit`, [`run`](../how-to/jobs.md#work-in-your-terminal), `edit`, `profile` | `--max-running 4` |
| `#gpuco`, a line at the top of [a script](../how-to/jobs.md) | `#gpuco --max-running 4` |
| A step of [a pipeline](../how-to/chains.md#write-a-pipeline) | `max_running = 4`, or `max-running = 4` |
| [`Client`, `Executor`](../how-to/python.md) | `max_running=4`{renamed} |
| [Hydra](../how-to/python.md#hydra) | `hydra.launcher.max_running=4`, with Python's names |

In Python a number is MiB for a size, seconds for a duration, and epoch seconds for a time.
*JSON* is the option's key in the `request` of `gpuco show --json`. Other users see null for a private one.
{sections}"""


def generated_files() -> dict[Path, str]:
    for option in OPTIONS.values():
        if problem := problem_of(option):
            raise SystemExit(f"{option.flag} {problem}.")
    code = {
        ROOT / "gpuco/model/options.py": _model(),
        ROOT / "gpuco/protocol/replies/options.py": _view(),
        ROOT / "gpuco/client/option_types.pyi": _keywords(),
    }
    return {path: _tidied(path, text) for path, text in code.items()} | {
        ROOT / "docs/reference/options.md": _reference()
    }


def problem_of(option: Option) -> str | None:
    """Return what is wrong with a row, if it promises something that would not happen."""
    if option.record not in ("", "Request", "Command", "Batch"):
        return "must be stored in Request, Command or Batch, or nowhere"
    if option.is_private and option.record == "Request":
        return "is private, but every user can read a job's Request. Store it in Command"
    if option.is_private and json_key(option) and not _annotation(option).endswith("None"):
        return "is private, so other users must see null. Give it a value that can be missing"
    if "edit" in option.places and option.record == "Command":
        return "cannot be edited, since `edit` changes only a job's Request"
    if option.editable_while_running and "edit" not in option.places:
        return "is editable while it runs, so add `edit` to its places"
    return None


def _model() -> str:
    def fields(record: str) -> str:
        return "\n".join(
            f"    {each.field}: {_annotation(each)} = {_default(each)!r}  # {each.flag}" for each in stored_in(record)
        )

    head_only = {option.field: _default(option) for option in stored_in("Request") if option.stays_on_head}
    return MODEL.format(
        notice=NOTICE, head_only=head_only, request=fields("Request"), command=fields("Command"), batch=fields("Batch")
    )


def _view() -> str:
    shown = {key: option for option in OPTIONS.values() if (key := json_key(option))}
    keys = (
        f"{key!r}: {'Private' if each.is_private else 'Public'}[{_annotation(each)}]," for key, each in shown.items()
    )
    values = (f"{key!r}: {each.record.lower()}.{each.field}," for key, each in shown.items())
    return VIEW.format(notice=NOTICE, keys="".join(keys), values="".join(values))


def _keywords() -> str:
    def keywords(place: Place) -> str:
        return "\n".join(f"    {name}: {option.value.in_python}" for name, option in taken_by(place).items())

    return KEYWORDS.format(
        notice=NOTICE, client=keywords("client"), executor=keywords("executor"), edit=keywords("edit")
    )


def _reference() -> str:
    renamed = (each for each in taken_by("client").values() if each.name != each.flag[2:].replace("-", "_"))
    return REFERENCE.format(
        notice=NOTICE,
        renamed="".join(f"; `{option.name}` for `{option.flag}`" for option in renamed),
        sections="".join(_section(title, options) for title, options in SECTIONS.items()),
    )


def _section(title: str, options: Iterable[Option]) -> str:
    rows = "".join(f"| {' | '.join(_cells(option))} |\n" for option in options)
    return f"\n## {title.capitalize()}\n\n| Option | Meaning | Default | Where | JSON |\n|---|---|---|---|---|\n{rows}"


def _cells(option: Option) -> list[str]:
    value = option.metavar or ",".join(option.value.choices or ())
    flags = (f"`{flag} {value}`" if value else f"`{flag}`" for flag in (option.flag, option.short_flag) if flag)
    sentences = [f"{option.help[0].upper()}{option.help[1:]}.", option.details]
    sentences += ["It can be repeated."] if option.value.is_repeated else []
    sentences += ["It implies `--cluster`."] if option.implies_cluster and option.stored else []
    sentences += ["`edit` can change it while the job runs."] if option.editable_while_running else []
    key = json_key(option)
    return [
        ", ".join(flags),
        " ".join(filter(None, sentences)),
        "" if option.shown_default is None else str(option.shown_default),
        ", ".join(name for place, name in PLACE_NAMES.items() if place in option.places),
        f"`{key}`{' (private)' if option.is_private else ''}" if key else "",
    ]


def json_key(option: Option) -> str | None:
    if option.record not in ("Request", "Command") or not option.json_key:
        return None
    return option.field if option.json_key is True else option.json_key


def _default(option: Option) -> object:
    return bool(option.default) if option.value is FLAG else () if option.value.is_repeated else option.default


def _annotation(option: Option) -> str:
    return option.value.stored_as + (" | None" if _default(option) is None else "")


def _tidied(path: Path, code: str) -> str:
    """Drop the imports that no row needs, and format the rest."""
    for action in (["check", "--fix-only", "--select", "F401,I"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *action, "--quiet", "--stdin-filename", str(path)]
        code = subprocess.run(ruff, input=code, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT).stdout
    return code


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
