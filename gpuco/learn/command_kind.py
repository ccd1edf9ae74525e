"""Gives a command its kind, its default name and the arguments to learn from. None of them holds a secret."""

from __future__ import annotations

import functools
import itertools
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuco.common.limits import NAME_LENGTH
from gpuco.common.masking import Secrets
from gpuco.common.secret_signs import MASK, looks_random
from gpuco.learn.arguments import comparable, name_arguments, subcommand_of, words_of
from gpuco.model.job import Kind

NO_SECRETS = Secrets()
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_SCRIPT_FILE = re.compile(r"([\w./-]+\.\w{1,5})?")  # which is no secret, whatever its name looks like
_RUNS_SCRIPTS = re.compile(
    r"(python|pypy|ipython|julia|lua)[\d.]*|(ba|da|z|k)?sh|Rscript|torchrun|accelerate|deepspeed|uv|conda|pixi|poetry|pdm"
    r"|mpirun|srun|env|time|timeout|nice|nohup|sudo|docker|jupyter|papermill"
)


class Identified(NamedTuple):
    kind: Kind
    name: str  # for a job that was given none
    arguments: dict[str, str]


def identify(
    kind: Kind,
    arguments: Sequence[str],
    variables: Mapping[str, str] | None = None,
    secrets: Secrets = NO_SECRETS,
) -> Identified:
    """Identify a command. `kind` has its first word and its script, if any, and `variables` count as arguments."""
    assignments, program, rest = _split_off_assignments(kind.program, kind.script, arguments)
    program, *rest = secrets.mask_words([program, *rest])
    script = kind.script if _SCRIPT_FILE.fullmatch(kind.script) else secrets.mask_words([kind.script])[0]
    subcommand = "" if script else subcommand_of(rest)
    named = name_arguments([*secrets.mask_words(["", *assignments])[1:], *rest] if assignments else rest)
    named |= {name: secrets.mask_named(name, value) for name, value in (variables or {}).items()}
    return Identified(*_kind_and_name(kind.user, kind.directory, program, script, subcommand), comparable(named))


def identify_again(kind: Kind, arguments: Mapping[str, str], secrets: Secrets = NO_SECRETS) -> Identified:
    """Return what `identify` would make of the command behind a stored run, which may be of an earlier release."""
    words, variables = words_of(arguments), {name: value for name, value in arguments.items() if name[:1] == "$"}
    secrets = secrets.with_those_of(command := [kind.program, *words], variables, {})
    has_subcommand = bool(re.fullmatch(r"[\w -]+", kind.script)) and kind.script.partition(" ")[0] in words
    script = "" if has_subcommand else kind.script
    new = identify(Kind(kind.user, kind.directory, kind.program, script), words, variables, secrets)
    if _ASSIGNMENT.match(kind.program):
        return new
    named = new.arguments
    if secrets.mask_words(command) == command:  # not every set of arguments reads back as it was
        named = comparable({**arguments, **{name: secrets.mask_named(name, text) for name, text in variables.items()}})
    # The subcommand is not worked out anew, since `--with=x y` and `--with x y` are stored alike.
    subcommand = " ".join(secrets.mask_words(["", *kind.script.split()])[1:]) if has_subcommand else ""
    script = script and new.kind.script
    return Identified(*_kind_and_name(kind.user, kind.directory, new.kind.program, script, subcommand), named)


def _split_off_assignments(first: str, script: str, arguments: Sequence[str]) -> tuple[list[str], str, Sequence[str]]:
    """Return the assignments that a line of shell begins with, its program, and the words after that."""
    if not _ASSIGNMENT.match(first):
        return [], first, arguments
    words, assignments, open_brackets, is_in_backticks = [first, *arguments], list[str](), 0, False
    for position, word in enumerate(words):
        if not word.strip(";&|()<>\n"):  # what an assignment takes from $(...) is neither the program nor an argument
            open_brackets += (
                word.count("(") - word.count(")") if open_brackets or words[position - 1][-1:] == "$" else 0
            )
        elif not (open_brackets or is_in_backticks):
            if not _ASSIGNMENT.match(word):
                if script and not _RUNS_SCRIPTS.fullmatch(posixpath.basename(word)):
                    return assignments, script, words[position:]  # it was run itself, and is not among the words
                return assignments, word, words[position + 1 :]
            assignments.append(word)
        is_in_backticks ^= word.count("`") % 2 == 1
    return assignments, script or "sh", []


@functools.lru_cache(maxsize=64)  # a sweep asks the same for each of its jobs
def _kind_and_name(user: str, directory: str, program: str, script: str, subcommand: str) -> tuple[Kind, str]:
    subcommand = " ".join(itertools.takewhile(_can_be_subcommand, subcommand.split()))
    kind = Kind(user, directory, _tidy(program), _tidy(script) or subcommand)
    return kind, (f"{posixpath.basename(kind.program)} {subcommand}" if subcommand else kind.label)[:NAME_LENGTH]


def _can_be_subcommand(word: str) -> bool:
    return MASK not in word and (len(word) < 12 or not looks_random(word))


def _tidy(path: str) -> str:
    return path and posixpath.normpath(path)
