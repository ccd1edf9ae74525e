"""The page of the codes of reasons and errors, and of the exit statuses."""

from __future__ import annotations

import inspect
import re
import string

from gpuco.cli.remote.channel import LostConnectionError
from gpuco.common import errors
from gpuco.protocol import reasons
from tools.reference.markdown import anchor, blocks, escaped, sentence, table
from tools.reference.meanings import IncompleteError

# By a fact's format: what stands for its value. Other facts are shown by their names.
PLACEHOLDERS = {
    "duration": "DURATION",
    "memory": "SIZE",
    "celsius": "N °C",
    "jobs": "JOBS",
    "on_cards": "on GPUS",
    "free_gpus": "N free GPUs",
    "overdue": "[ and is overdue]",
    "gpus": "N GPUs",
    "other_jobs": "N other jobs",
    "processes": "N processes",
    "equal_runs": "N equal runs",
    "other_runs": "N other runs",
}
NAMES = {"job": "ID", "gpu": "N", "xid": "N"}
EXIT_STATUSES = (
    (0, "Success. For `wait`, every job is done or was stopped early."),
    (errors.GpucoError.exit_status, "A failure. For `wait`, a job failed, was cancelled, or is blocked."),
    (errors.InputError.exit_status, "Wrong usage or input."),
    (errors.WaitTimeoutError.exit_status, "The `--timeout` has run out. The jobs go on."),
    (126, "`run` could not start its command."),
    (130, "You pressed Ctrl-C."),
    (LostConnectionError.exit_status, "With `--host`: ssh failed, or the connection was lost."),
)

INTRODUCTION = """
# Reasons

gpuco gives a reason for the state of each job and card, and for each decision. A reason has a code and a text.
In [JSON](json.md) the code is under `reason_code` or `code`. Programs should test the code, since the text may change.

In the texts below, a word in capitals stands for a value, and a part in square brackets may be missing.
WHY is often the text of another reason.

| Note | Meaning |
|---|---|
| warning | It also stays in the job's `warnings` |
| alert | It shows in the card's `alerts` |
| others see | Other users get this text in its place |
"""


def page() -> str:
    groups = _groups()
    titles = [*groups, "Error codes", "Exit statuses"]
    return blocks(
        INTRODUCTION,
        "\n".join(f"- [{title}](#{anchor(title)})" for title in titles),
        *(blocks(f"## {title}", table(("Code", "Text", "Notes"), map(_row, codes))) for title, codes in groups.items()),
        "## Error codes",
        "In Python, an error from gpuco has one of these as its `code`. The classes are in `gpuco.common.errors`.",
        table(("Code", "Class", "Exit status", "Meaning"), _errors()),
        "## Exit statuses",
        table(("Status", "Meaning"), ((str(status), meaning) for status, meaning in EXIT_STATUSES)),
        "`gpuco run` exits with the status of its command, and never with 0 if gpuco ended that.",
    )


def _groups() -> dict[str, list[str]]:
    """Return the codes by the comment that they stand under in the table."""
    source = inspect.getsource(reasons).partition("\nWORDING = {\n")[2].partition("\n}\n")[0]
    _, *parts = re.split(r"(?m)^    # (.*)", source)
    groups = {
        title: re.findall(r'(?m)^    "(\w+)":', text) for title, text in zip(parts[::2], parts[1::2], strict=True)
    }
    if [code for codes in groups.values() for code in codes] != list(reasons.WORDING):
        raise IncompleteError("In WORDING, each code must start a line, under a comment that names its group once.")
    return groups


def _row(code: str) -> tuple[str, str, str]:
    notes = {
        "warning": code in reasons.JOB_WARNINGS,
        "alert": code in reasons.CARD_ALERTS,
        f'others see "{reasons.PUBLIC_WORDING.get(code)}"': code in reasons.PUBLIC_WORDING,
    }
    pieces = string.Formatter().parse(reasons.WORDING[code])
    text = "".join(literal + (_placeholder(name, form or "") if name else "") for literal, name, form, _ in pieces)
    return f"`{code}`", escaped(text), ", ".join(note for note, applies in notes.items() if applies)


def _placeholder(name: str, form: str) -> str:
    if form in reasons.OPTIONAL_FORMS:
        return f"[{reasons.OPTIONAL_FORMS[form].format('USER' if name == 'by' else name.upper())}]"
    if form.endswith(("%", "f", "g")):
        return "N%" if form.endswith("%") else "N"
    return PLACEHOLDERS.get(form) or NAMES.get(name, name.upper())


def _errors() -> list[tuple[str, ...]]:
    classes = [each for each in vars(errors).values() if isinstance(each, type) and issubclass(each, errors.GpucoError)]
    rows: list[tuple[str, ...]] = []
    for each in (each for each in classes if "code" in vars(each)):
        if not each.__doc__:
            raise IncompleteError(f"{each.__name__} has no meaning. Add a docstring.")
        meaning = sentence(" ".join(each.__doc__.split()))
        rows.append((f"`{each.code}`", f"`{each.__name__}`", str(each.exit_status), meaning))
    return rows
