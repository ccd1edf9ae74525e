"""Names each metric for the data that it was measured on, so that training never overwrites validation."""

from __future__ import annotations

import functools
import re

from gpuco.supervisor.metrics.labels import split_of
from gpuco.supervisor.metrics.pairs import Line, Pair
from gpuco.supervisor.metrics.vocabulary import CACHED_NAMES, HELD_OUT, RATE, TRAINING, split_in

MAX_HEADING = 80  # characters
MAX_NAMES = 500

# "VAL - Epoch 1:", "=== Test ===" and "Validation results" are headings. "Validating..." may print nothing.
_HEADING = re.compile(
    r"(?i)[:{]\s*$|[*=#-]{2}|\b(?:results?|stats|metrics|summary|scores)\b|^\W*\w+(?: set)?[\s/|\]]*$"
)


class SplitWatch:
    def __init__(self) -> None:
        self._heading: str | None = None  # the split that it speaks of
        self._under_heading: set[str] = set()
        self._previous: str | None = None  # the split of the last line with pairs
        self._is_held_out: dict[str, bool] = {}  # by name, for those that take no prefix while they have one meaning

    def read_other(self, text: str) -> None:
        """Take a line that has no named number, and no bar."""
        if len(text) <= MAX_HEADING and _HEADING.search(text) and (split := split_of(text.replace("/ ", " "))):
            self._heading, self._under_heading = split, set()
        elif self._heading and re.search(r"[A-Za-z}]", text):
            self._heading = None

    def rename(self, line: Line, text: str, is_in_bar: bool) -> None:
        """Put the split before each name that does not have one."""
        around = None if is_in_bar else self._split_around(line, text)
        opening = line.pairs[0].label.names_split  # "Val Loss: 0.3 Acc: 0.8"
        latest, seen = None, set()
        for pair in line.pairs:
            if pair.label.names_split:
                latest = pair.label.names_split
            elif pair.kind != RATE and not _has_split(pair.name):
                split = pair.split or (latest if pair.name in seen or latest == opening else None) or around
                seen.add(pair.name)
                self._rename(pair, split)
        self._previous = line.split or around

    def _split_around(self, line: Line, text: str) -> str | None:
        if text.lstrip().startswith("* "):  # the summary of the lines before it, in PyTorch's example for ImageNet
            return self._previous
        if self._heading:
            names = {pair.name for pair in line.pairs}
            if line.counts or names & self._under_heading or len(self._under_heading) > MAX_NAMES:
                self._heading = None
            self._under_heading |= names
        return self._heading

    def _rename(self, pair: Pair, split: str | None) -> None:
        is_held_out = split in HELD_OUT
        if "/" in pair.name and len(self._is_held_out) < MAX_NAMES:  # a logger's key, which people look for as it is
            if self._is_held_out.setdefault(pair.name, is_held_out) == is_held_out:
                return
            pair.name = f"{split if is_held_out or split in TRAINING else 'train'}_{pair.name}"
        elif is_held_out:
            pair.name = f"{split}_{pair.name.lower()}"


@functools.lru_cache(maxsize=CACHED_NAMES)
def _has_split(name: str) -> bool:
    return split_in(name) is not None
