"""Keeps a job's parameters true when `submit --like` gives some of its arguments again.

`--param lr=0.5` fills in every `{lr}` anew, and the other parameters stay. `-- --lr 0.5` changes the parameter too. But
that is refused if it would leave the parameter untrue, as when the command also has `--out runs/{lr}`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpuco.client.command import plain_words
from gpuco.common.errors import InputError


class Argument(NamedTuple):
    """`--lr 0.1`, `--lr=0.1` or `lr=0.1`."""

    name: str
    value: str
    position: int  # of the word that ends with the value


class AddedArguments:
    """The words that are added to a command, which has its placeholders if they were recorded."""

    def __init__(self, words: list[str], argv: list[str], job: int | str) -> None:
        self._words, self._argv, self._job = words, argv, job
        self._added = {each.name: each for each in _arguments(words)}
        self._own = list(_arguments(plain_words(argv)))

    def changes(
        self, parameters: dict[str, str], unused: Collection[str], typed: Collection[str]
    ) -> dict[str, Argument]:
        """Return the argument that gives each parameter a new value. A new sweep gives those in `typed`.

        It refuses words that would leave a parameter untrue, or its old value in a place such as a folder's name.
        """
        changes: dict[str, Argument] = {}
        for name, value in parameters.items():
            if self._count(placeholder := rf"(?<!\$)\{{{re.escape(name)}\}}"):
                change = self._by_placeholder(name, placeholder)
            else:
                change = None if name in typed else self._by_value(name, value, name in unused)
            if change and name in typed:
                raise InputError(f"{change.name} and the new sweep both give the parameter {name}. Drop one.")
            changes |= {name: change} if change else {}
        return changes

    def with_placeholders(self, changes: dict[str, Argument]) -> list[str]:
        """Return the words with {lr} for its new value, so that a copy of the new job knows where it is."""
        words = self._words.copy()
        for name, (_, value, position) in changes.items():
            words[position] = f"{self._words[position].removesuffix(value)}{{{name}}}"
        return words

    def _by_placeholder(self, name: str, placeholder: str) -> Argument | None:
        replaced, is_elsewhere = self._replaced(placeholder)
        lost = [each for each in replaced if not re.search(placeholder, self._added[each.name].value)]
        whole = [self._added[each.name] for each in lost if each.value == f"{{{name}}}"]
        if not whole and (is_elsewhere or lost != replaced):  # it is still used, as after a new --out for runs/{lr}
            return None
        value = whole[0].value if whole and _is_one_value(whole) else None
        if value is not None and not is_elsewhere:
            return whole[0]
        argument = (whole or replaced)[0].name
        problem = "also elsewhere in its command" if is_elsewhere else "and would not know its new value"
        raise InputError(
            f"Job {self._job} has {{{name}}} in {argument}, {problem}. In place of {argument}, "
            f"give `--param {name}={value or 'VALUE'}`, which fills in each {{{name}}}."
        )

    def _by_value(self, name: str, value: str, is_unused: bool) -> Argument | None:
        """Without a placeholder, any text that equals the value may have been one."""
        namesakes = [each for each in self._own if each.value == value and _is_named_after(each.name, name)]
        added = [self._added[each.name] for each in namesakes if each.name in self._added]
        if not value or (not added and (namesakes or is_unused)):
            return None
        replaced, is_elsewhere = self._replaced(_pattern_of(value))
        if not replaced or all(self._added[each.name].value in (each.value, f"{{{name}}}") for each in replaced):
            return None
        if added and _is_one_value(added) and (is_unused or not is_elsewhere):
            return added[0]
        raise InputError(
            f"Job {self._job} has no record of which arguments hold its parameter {name}. Add `--param {name}=VALUE`, "
            f"and give each of those that do again, as in `-- {(added or replaced)[0].name} {{{name}}}`."
        )

    def _replaced(self, pattern: str) -> tuple[list[Argument], bool]:
        """Return the command's arguments that have the pattern and are given again, and whether more of it has it."""
        replaced = [each for each in self._own if each.name in self._added and re.search(pattern, each.value)]
        return replaced, self._count(pattern) > sum(len(re.findall(pattern, each.value)) for each in replaced)

    def _count(self, pattern: str) -> int:
        return sum(len(re.findall(pattern, word)) for word in self._argv)


def has_value(text: str, value: str) -> bool:
    return bool(value and re.search(_pattern_of(value), text))


def _pattern_of(value: str) -> str:
    """Match the value where it is no part of a longer number or word."""
    before = r"(?<![^\W\d_])" if value[0].isalpha() else r"(?<!\d)(?<!\d\.)"
    after = r"(?![^\W\d_])" if value[-1].isalpha() else r"(?!\.?\d)"
    return before + re.escape(value) + after


def _arguments(words: list[str]) -> Iterator[Argument]:
    for position, (word, following) in enumerate(zip(words, [*words[1:], "--"], strict=False)):
        if found := re.fullmatch(r"([-+]{0,2}[^\W\d][-\w./]*)=(.*)", word, re.DOTALL):
            yield Argument(found[1].lstrip("+"), found[2], position)
        elif re.match(r"--?[^\W\d]", word) and not re.match(r"--|-[^\W\d]", following):
            yield Argument(word, following, position + 1)


def _is_one_value(arguments: list[Argument]) -> bool:
    return len({each.value for each in arguments}) == 1 and not re.search(r"\{\w+\}", arguments[0].value)


def _is_named_after(argument: str, parameter: str) -> bool:
    return argument.lstrip("-").replace("-", "_") == parameter
