"""Tells whether a file is one that a command reads or writes, under any of its names."""

from __future__ import annotations

import fnmatch
import os
import re
import stat

from gpuco.client import command
from gpuco.client.shell_syntax import Line, ShellSyntaxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

LOG_ENDINGS = (".log", ".out", ".err")  # a script that names one of these does not take it for input


def role_of(path: str, argv: list[str], directory: str, environment: Mapping[str, str]) -> str | None:
    """Return what the file is to the command, such as "its script". None if nothing, or if there is nothing to lose."""
    if not (status := _status(path)) or not stat.S_ISREG(status.st_mode) or not status.st_size:
        return None
    commands = list(_commands(argv, environment))
    folders = [directory]
    for words in commands:
        if words[0] in ("cd", "pushd") and len(words) > 1:
            folders.append(os.path.join(folders[-1], words[-1]))

    def is_it(name: str) -> bool:
        found = (_status(os.path.join(folder, name)) for folder in folders)
        return any(each and os.path.samestat(each, status) for each in found)

    scripts = [script for words in commands for script in _scripts(words, folders, environment)]
    if any(map(is_it, scripts)):
        return "its script"
    if any(is_it(name) for words in commands for word in words[1:] for name in _names_in(word)):
        return "a file that its command names"
    patterns = [word for words in commands[1:] for word in words if re.search(r"[*?[]", word)]  # which a shell expands
    if any(_matches(path, os.path.join(folder, each)) for each in patterns for folder in folders):
        return "a file that its command names"
    if os.path.realpath(path).endswith(command.SCRIPT_ENDINGS):
        return "source code"
    if not path.endswith(LOG_ENDINGS) and any(is_it(name) for script in scripts for name in _names_in_script(script)):
        return "a file that its script names"
    return None


def is_written_by_line(path: str, argv: list[str], directory: str, environment: Mapping[str, str]) -> bool:
    """Whether the command's line of shell writes the file, by `>` or `tee`. `>>` gets along with another writer."""
    if not (found := command.find_shell_line(argv)):
        return False
    try:
        line = Line(_with_variables(argv[found[1]], environment), os.path.basename(argv[found[0]]))
    except ShellSyntaxError:
        return False
    real = os.path.realpath(path)
    for each in line.commands:
        program, *operands = each.argv or [""]
        names = [word.text for word in each.files if re.search(r"(?<![<>])>\|?\s*$", line.text[: word.start])]
        names += operands if os.path.basename(program) == "tee" else ()
        if any("\0" not in name and os.path.realpath(os.path.join(directory, name)) == real for name in names):
            return True
        if program in ("cd", "pushd"):
            directory = os.path.join(directory, operands[-1] if operands else environment.get("HOME", "/"))
    return False


def _with_variables(text: str, environment: Mapping[str, str]) -> str:
    text = re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda name: environment.get(name[1] or name[2], name[0]), text)
    return re.sub(r"(?<![^\s=<>])~(?=/)", lambda _: environment.get("HOME", "~"), text)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _commands(argv: list[str], environment: Mapping[str, str]) -> Iterator[list[str]]:
    """Yield the command, and then each one in its line of shell, with the files of its redirections."""
    yield argv
    if not (found := command.find_shell_line(argv)):
        return
    text = _with_variables(argv[found[1]], environment)
    try:
        commands = Line(text, os.path.basename(argv[found[0]])).commands
    except ShellSyntaxError:
        yield ["", *re.findall(r"""[^\s;&|()<>'"`]+""", text)]
        return
    for each in commands:
        yield from _commands(each.argv or [""], {})
        yield ["", *(word.text for word in (*each.files, *each.assignments))]


def _scripts(words: list[str], folders: list[str], environment: Mapping[str, str]) -> Iterator[str]:
    """Yield the files of the program, and of the script or the module that it runs."""
    search_path = [""] if "/" in words[0] else environment.get("PATH", os.defpath).split(":")
    yield from (os.path.join(folders[0], folder, words[0]) for folder in search_path)
    script = command.split_script(words)[0]
    for folder in (*folders, *filter(None, environment.get("PYTHONPATH", "").split(":"))):
        if file := command.script_file(script, os.path.join(folders[0], folder)):
            yield os.path.join(folders[0], folder, file)


def _names_in(word: str) -> set[str]:
    """Return what may be a path in a word such as --config=a.yaml, -ca.yaml, @args.txt or open('a.txt')."""
    attached = word[2:] if word.startswith("-") else ""
    return {word, word.partition("=")[2], attached, *re.split(r"""[\s=,:@'"()\[\]]""", word)[:1000]} - {""}


def _matches(path: str, pattern: str) -> bool:
    parts, its_parts = os.path.abspath(path).split("/"), os.path.abspath(pattern).split("/")
    return len(parts) == len(its_parts) and all(map(fnmatch.fnmatchcase, parts, its_parts))


def _names_in_script(path: str) -> set[str]:
    if not command.digest_of(path):  # it is no small file
        return set()
    with open(path, "rb") as file:
        data = file.read(command.SMALL_FILE_BYTES)
    text = "" if b"\0" in data else re.sub(r"(?m)(?:^|\s)#.*", "", os.fsdecode(data))
    return {word for word in re.findall(r"[\w./+-]+", text) if "." in word}
