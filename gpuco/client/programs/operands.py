"""Finds the words of one command that may name a file, and tells those that it reads from those that it writes."""

from __future__ import annotations

import os

from gpuco.client.command import TAKE_DASH_M
from gpuco.client.programs.wrappers import name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

OUTPUT_OPTIONS = {"o", "of", "out", "output", "outfile", "save", "log", "logfile", "dest", "result", "results"}
OUTPUT_SUFFIXES = {"", "file", "path", "to", "name", "json", "csv"}  # as in --out-file
MAX_NAME_LENGTH, MAX_PIECES = 1000, 200
_SEPARATORS = str.maketrans(dict.fromkeys("=,:@'\"()[]\t\n", " "))


def read_names(words: Sequence[str]) -> Iterator[str]:
    """Yield what may be a path in the arguments, but not the values of options such as --out."""
    for word, output in _with_outputs(words):
        if output is None:
            yield from names_in(word)


def output_names(words: Sequence[str]) -> Iterator[str]:
    """Yield the values of options such as --out."""
    return (output for _, output in _with_outputs(words) if output and "\0" not in output)


def names_in(word: str) -> list[str]:
    """Return what may be a path in a word such as --config=a.yaml, @args.txt, a.yaml,b.yaml or open('a.txt')."""
    names = (word, word.partition("=")[2], *word.translate(_SEPARATORS).split()[:MAX_PIECES])
    return [
        name
        for name in dict.fromkeys(names)
        if name.strip("0123456789.e-") and name[0] != "-" and len(name) <= MAX_NAME_LENGTH and "\0" not in name
    ]


def module_names(words: Sequence[str], python_path: str) -> Iterator[str]:
    """Yield the paths at which the module of a `python -m` may be."""
    if "-m" not in words[:-1] and "--module" not in words[:-1]:
        return
    for at, word in enumerate(words[:-1]):
        if word in ("-m", "--module") and any(name_of(each).startswith(TAKE_DASH_M) for each in words[:at]):
            module = words[at + 1].replace(".", "/")
            for folder in dict.fromkeys(("", "src", *python_path.split(":"))):
                yield from (os.path.join(folder, module + ending) for ending in (".py", "/__main__.py"))


def is_installed(program: str) -> bool:
    """Whether the program at this path belongs to the system or to an environment, and so is not the user's code."""
    folder, name = os.path.split(os.path.abspath(program))
    if name.startswith("python") and "." not in name.rstrip("0123456789.t"):
        return True
    prefix, kind = os.path.split(folder)
    if kind not in ("bin", "sbin", "condabin", "shims"):
        return False
    is_environment = any(os.path.exists(f"{prefix}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
    return is_environment or prefix == "/" or prefix.startswith(("/usr", "/opt", "/snap", "/nix")) or "/." in prefix


def _with_outputs(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    is_output = False
    for word in words:
        option, equals, value = word.partition("=")
        yield word, word if is_output else value if equals and _is_output_option(option) else None
        is_output = not equals and word.startswith("-") and _is_output_option(word)


def _is_output_option(option: str) -> bool:
    first, _, rest = option.lstrip("-+").rpartition(".")[2].replace("_", "-").partition("-")
    return first in OUTPUT_OPTIONS and rest in OUTPUT_SUFFIXES
