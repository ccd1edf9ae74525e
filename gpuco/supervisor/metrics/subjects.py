"""Keeps apart what a job measures on several things in turn: "cifar: acc=0.9", and then "svhn: acc=0.8"."""

from __future__ import annotations

import re

from gpuco.supervisor.metrics.pairs import Line

MAX_SUBJECTS = 6  # more are a list, as of files or classes, of which no one is the job's result

_MAY_HAVE_ITEM = re.compile(r"class|category|layer|\.weight|\.bias")  # far faster than the next
_ITEM = re.compile(
    r"(?i)(?<![\w-])(?<!per )(?:class|category|layer)(?: ?#?\d+\b| [\w' -]{1,40}: (?!nan|tensor)[a-z ]+[=:])"
    r"|\.(?:weight|bias)\b"
)
_SUBJECT = re.compile(r"(?i)(?!info|debug|warning|epoch|step|iter|final|best|result)[a-z][\w -]{0,24}(?=: +[a-z])")


def without_items(text: str) -> str:
    """Return the line up to where it turns to one class or one layer."""
    item = _MAY_HAVE_ITEM.search(text.lower()) and _ITEM.search(text)
    return text[: item.start()] if item else text


class SubjectWatch:
    """The first subject's metrics keep their names, since most jobs have no second."""

    def __init__(self) -> None:
        self._before: tuple[str, list[str]] = ("", [])  # the subject and the names of the line before
        self._firsts: set[str] = set()
        self._later: dict[str, list[str]] = {}  # by subject, the names that it was given

    def rename(self, line: Line, text: str) -> list[str]:
        """Put a later subject before its names. Return the names that have turned out to be those of a list."""
        found = None if line.counts or line.split or line.tag else _SUBJECT.match(text.lstrip(" -*"))
        subject, names = found[0].lower().replace(" ", "_") if found else "", [pair.name for pair in line.pairs]
        (before, names_before), self._before = self._before, (subject, names)
        if not subject or subject in self._firsts:
            return []
        if subject not in self._later and not (before and before != subject and names == names_before):
            return []
        if len(self._later) >= MAX_SUBJECTS:
            line.pairs = []
            return names + [name for given in self._later.values() for name in given]
        if before and before not in self._later and len(self._firsts) < MAX_SUBJECTS:
            self._firsts.add(before)
        for pair in line.pairs:
            pair.name = f"{subject}_{pair.name}"
        self._later[subject] = [pair.name for pair in line.pairs]
        return []
