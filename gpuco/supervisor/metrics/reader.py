"""Reads a job's output line by line, and keeps the last value of each metric."""

from __future__ import annotations

import re

from gpuco.supervisor.metrics.bars import without_bar
from gpuco.supervisor.metrics.budget import NameBudget
from gpuco.supervisor.metrics.columns import Columns, Metrics
from gpuco.supervisor.metrics.owners import OwnerWatch
from gpuco.supervisor.metrics.pairs import parse
from gpuco.supervisor.metrics.quoted import QuoteWatch
from gpuco.supervisor.metrics.splits import SplitWatch
from gpuco.supervisor.metrics.subjects import SubjectWatch, without_items
from gpuco.supervisor.metrics.tables import TableReader
from gpuco.supervisor.metrics.vocabulary import RESULT

NESTED = " " * 4  # as the fields of a printed structure are

_SETTINGS = re.compile(r"(?:Namespace|Config|Arguments|Args|Options|Settings|[pP]arams)(?:\(| \{)")
_ACCESS_LOG = re.compile(r" HTTP/[123][.\d]*\"")
_OBJECT = re.compile(r"[A-Za-z]\((?:\w+=|[^()]{0,100}, ?\w+=)")
_NAMES_SETTINGS = re.compile(
    r"(?i)\b(?:args|arguments|config|configuration|cfg|opts?|options|hparams|hyperparameters|parameters)\b(?!\.py)"
)


class MetricReader:
    def __init__(self) -> None:
        self._quotes, self._tables, self._splits, self._columns = QuoteWatch(), TableReader(), SplitWatch(), Columns()
        self._subjects, self._owners, self._budget = SubjectWatch(), OwnerWatch(), NameBudget()

    @property
    def values(self) -> Metrics:
        """The last value of each metric. A name is withdrawn if it turns out to be a setting."""
        return self._columns.values

    @property
    def has_shown_work(self) -> bool:
        return self._columns.has_shown_work

    def read(self, line: str) -> list[tuple[str, float]]:
        """Take one line, or one drawing of a bar, and return its metrics, and what will be one if it changes."""
        of_bar, rest = without_bar(line)
        found = self._read(of_bar, is_in_bar=True) if of_bar else []
        if rest and (text := self._quotes.own_text(rest)):
            found += self._read(text, is_in_bar=False)
        elif rest and self._quotes.has_failed:
            self._columns.note_failure()
        return found

    def _read(self, text: str, is_in_bar: bool) -> list[tuple[str, float]]:
        if _SETTINGS.search(text) or _ACCESS_LOG.search(text):
            return []
        line = self._tables.read_row(text) or parse(text if is_in_bar else without_items(text), self._budget)
        if not line.pairs:
            self._tables.read_header(text)
            self._columns.note_other_line(text)
            if not is_in_bar:
                self._splits.read_other(text)
            return []
        is_nested = len(line.pairs) == 1 and text.startswith(NESTED)
        if not line.counts and (is_nested or _OBJECT.search(text) or _NAMES_SETTINGS.search(text)):
            line.pairs = [pair for pair in line.pairs if pair.kind == RESULT or pair.name in self.values]
        if not line.pairs:
            return []
        self._columns.forget(self._splits.rename(line, text, is_in_bar))
        self._owners.rename(line, is_in_bar)
        if not is_in_bar:
            self._columns.forget(self._subjects.rename(line, text))
        return self._columns.take(line, is_in_bar)
