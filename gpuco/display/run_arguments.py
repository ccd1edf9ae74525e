"""Turns what jobs were given into named values: their arguments, their --env and their directory.

Each parameter in which the jobs differ is a column. So is whatever else they differ in, with secrets masked:

- `--batch-size 64` and `batch-size=64` give `batch-size`. A flag such as `--amp` has the value `yes`.
- Words that are no option's value give `program`, `arg1`, `arg2` and so on.
- `--env MODEL=large` gives a column of that name. A value that looks random may be a secret, so it is shown as a
  digest.
- The working directory gives `directory`.
- An argument that only repeats a parameter, such as `--out runs/{seed}`, gives none.

Jobs that differ only in a secret, their standard input or an inherited variable cannot be told apart.
"""

from __future__ import annotations

import re

from gpuco.client.command import is_shell_line
from gpuco.learn.arguments import named_words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.protocol.replies.runs import RunView

    # By a name as it is spelt: for each command of a line of shell, the values that it is given there, in order
    Given = dict[str, dict[int, list[str]]]

FLAG = "yes"  # the value of an option that takes none
DIRECTORY = "#directory"
SEPARATORS = ("&&", "||", "|", "&")


def arguments_of(runs: Sequence[RunView]) -> tuple[list[dict[str, str]], dict[str, str]]:
    """Return each run's values by their column, and for each column a spelling that no parameter has.

    Of an option that is given twice, the last value counts, as it does for the program.
    """
    given = list(map(_given, runs))
    columns, lists = _columns(given), _lists(given)
    arguments = [
        {
            columns[name]: " ".join(" ".join(each) if name in lists else each[-1] for each in values.values())
            for name, values in its.items()
        }
        for its in given
    ]
    return arguments, {column: name if name != column else f"{name}=" for name, column in columns.items()}


def _given(run: RunView) -> Given:
    command, number = run["command"], 0
    given: Given = {}
    for name, value in named_words(_split(command[2]) + command[3:] if is_shell_line(command) else command):
        values = given.setdefault(name.lstrip("+"), {}).setdefault(number, [])  # Hydra's +lr and ++lr set lr
        values.append(value or (FLAG if name[0] == "-" else ""))
        number += value in SEPARATORS or value.endswith(";")
    given |= {f"${name}": {0: [value]} for name, value in run.get("variables", {}).items()}
    return given | ({DIRECTORY: {0: [run["directory"]]}} if run["directory"] else {})


def _columns(given: Sequence[Given]) -> dict[str, str]:
    """Name each by its bare name, but as it is spelt if one job has two of that name, such as `-n` and `--n`."""
    bare = {name: _bare(name) for name in dict.fromkeys(name for its in given for name in its)}
    shared: set[str] = set()
    for names in {tuple(its) for its in given}:
        columns = [bare[name] for name in names]
        shared.update(column for column in columns if columns.count(column) > 1)
    return {name: name if column in shared else column for name, column in bare.items()}


def _bare(name: str) -> str:
    """Positional arguments are numbered as in `sys.argv`, without the options."""
    if name.startswith("#") and name != DIRECTORY:
        return "program" if name == "#1" else f"arg{int(name[1:]) - 1}"
    return name.lstrip("-$#")


def _lists(given: Sequence[Given]) -> set[str]:
    """Return the options that seem to collect words, as in `--data a --data c` against `--data b --data c`."""
    earlier: dict[tuple[str, int, str], set[tuple[str, ...]]] = {}
    for its in given:
        for name, by_command in its.items():
            for values in by_command.values():
                if values[1:] and not re.fullmatch(r"[-+\d.e]+", values[-1]):
                    earlier.setdefault((name, len(values), values[-1]), set()).add(tuple(values))
    return {name for (name, _, _), found in earlier.items() if len(found) > 1}


def _split(line: str) -> list[str]:
    line = line.strip().replace("\\\n", " ").replace("\n", " ; ")
    if "'" not in line and '"' not in line:
        return line.split()
    import shlex

    try:
        return shlex.split(line)
    except ValueError:
        return line.split()
