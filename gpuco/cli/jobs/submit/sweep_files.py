"""Reads a sweep from a CSV of parameters or from a file of commands."""

from __future__ import annotations

import csv
import io
import os
import re
import sys

from gpuco.client.command import HOST_CALL
from gpuco.client.shell_syntax import Line, ShellSyntaxError
from gpuco.client.sweep import check_name
from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_REQUEST_BYTES
from gpuco.common.text import print_notice
from gpuco.settings.windows_encoding import decode_as_saved

DELIMITERS = ",;\t"
SETTING_UP = (
    r"(?:cd|pushd|export|unset|alias|ulimit|umask|workon|(?:conda|mamba|micromamba|pyenv) +activate"
    r"|module +(?:load|add)|(?:source|\.) +\S*(?:activate|conda\.sh|bashrc|profile|\.env)[\"']?)(?=[\s;&]|$)"
)


def read_parameters(path: str) -> list[dict[str, str]]:
    """Return each job's parameters.

    The first row has the names, and each other row is a job. Commas, semicolons or tabs separate the cells. Values stay
    as you typed them, also with a decimal comma.
    """
    text = _read(path).lstrip("\n")
    if hint := re.match(r"sep=(.)\n", text):  # Excel's way to name the delimiter
        text = text[hint.end() :]
    delimiter = hint[1] if hint else max(DELIMITERS, key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
    if len(rows) < 2:
        raise InputError(f"{path} needs a header line, such as lr,seed, and then one line for each job.")
    names = _names(path, rows[0][1])
    for number, cells in rows[1:]:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} values for {len(names)} names. "
                f'Give one value for each name, and put "quotes" around a value that contains {delimiter!r}.'
            )
    decimals = (f"line {number}: {cell}" for number, row in rows for cell in row if re.fullmatch(r"-?\d+,\d+", cell))
    if delimiter == ";" and (first := next(decimals, None)):
        print_notice(f"{path}, {first} is passed to the job with its decimal comma.")
    return [dict(zip(names, cells, strict=False)) for _, cells in rows[1:]]


def read_commands(path: str) -> list[str]:
    """Return one command for each line.

    Each line of shell is a job. A backslash at the end continues a line. Blank lines and `#` comments are skipped. A
    line that only sets up the shell for the next lines, such as `cd exp`, is refused. The file `-` is standard input.
    """
    commands, continued = [], ""
    for line in (*_read(path).split("\n"), ""):
        if continued or not line.lstrip().startswith("#"):
            line, continued = continued + line, ""
            if (len(line) - len(line.rstrip("\\"))) % 2:
                continued = line[:-1]
            elif line.strip():
                commands.append(line.strip())
    if not commands:
        raise InputError(f"{path} has no commands. Write one on each line.")
    if set_up := next(filter(_only_sets_up_its_shell, commands[:-1]), None):
        raise InputError(
            f"{path}: each line is a job of its own, so `{set_up.partition('=')[0][:80]}` would do nothing "
            "for the lines below it. Run it before you submit, or put it in front of each with &&."
        )
    return commands


def _only_sets_up_its_shell(line: str) -> bool:
    if not re.match(rf"\w+=|{SETTING_UP}", line):
        return False
    try:
        commands = Line(line, "bash").commands
    except ShellSyntaxError:
        return False
    return all(not each.files and re.match(rf"$|{SETTING_UP}", " ".join(each.argv)) for each in commands)


def _names(path: str, header: list[str]) -> list[str]:
    while not header[-1]:
        header.pop()
    for name in header:
        check_name(name, f"{path}, first line")
        if header.count(name) > 1:
            raise InputError(f"{path}: two columns are named {name}. Rename one.")
    return header


def _read(path: str) -> str:
    if HOST_CALL in os.environ and path != "-":
        from gpuco.client.snapshot.sent import refuse_unless_sent

        refuse_unless_sent(path)
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_REQUEST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > MAX_REQUEST_BYTES:
        raise InputError(f"{path} is over {MAX_REQUEST_BYTES >> 20} MiB. Submit it in parts.")
    if "\0" in (text := decode_as_saved(data, path)):
        raise InputError(f"{path} is not a text file. From a spreadsheet, save it as CSV.")
    return re.sub(r"\r\n?", "\n", text)
