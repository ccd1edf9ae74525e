"""Names each metric for the data that it was measured on, so that training never overwrites validation."""

from __future__ import annotations

import functools
import re

from gpuco.supervisor.metrics.labels import split_of
from gpuco.supervisor.metrics.pairs import Line, Pair
from gpuco.supervisor.metrics.vocabulary import CACHED_NAMES, HELD_OUT, RATE, TRAINING, split_in

MAX_HEADING = 80  # characters
MAX_NAMES = 500

# "VAL - Epoch 1:", "=== Test ===" and "Validation results" are headings
_HEADING = re.compile(
    r"(?i)[:{]\s*$|[*=#-]{2}|\b(?:results?|stats|metrics|summary|scores)\b|^\W*\w+(?: set)?[\s/|\]]*$"
)
# So are "Validating..." and "Running evaluation", but what they announce may print nothing
_ANNOUNCEMENT = re.compile(
    r"(?i)(?:\b(?:validating|evaluating|testing)|\b(?:run|running|start|starting|begin|beginning|performing)"
    r" (?:the )?(?:final )?(?:val|eval|test)[a-z]*|(?:^|\W )(?:validation|evaluation|test|eval)(?= ?\.\.| on ))\b"
)
_MAY_NAME_SPLIT = re.compile(r"train|val|test|dev|^\[*[tv]")  # far faster than finding which
_IS_OVER = re.compile(r"(?i)\b(?:done|finished|completed?|took|skip\w*|not?|next|every)\b")


class SplitWatch:
    def __init__(self) -> None:
        self._heading: str | None = None  # the split that it speaks of
        self._under_heading: set[str] = set()
        self._is_announced = False  # the heading is an announcement
        self._doubtful: list[str] = []  # the names given to an announced line that looks like the training's
        self._names_before: list[str] = []  # of the last line with pairs, as printed
        self._counted: list[tuple[str, str]] = []  # by the last line that counted
        self._previous: str | None = None  # the split of the last line with pairs
        self._is_held_out: dict[str, bool] = {}  # by name, for those that take no prefix while they have one meaning

    def read_other(self, text: str) -> None:
        """Take a line that has no named number, and no bar."""
        self._doubtful = []
        may_name_split = len(text) <= MAX_HEADING and _MAY_NAME_SPLIT.search(text.lower())
        split = split_of(text.replace("/ ", " ")) if may_name_split else None
        is_heading = bool(split and _HEADING.search(text))
        if is_heading or (split and _ANNOUNCEMENT.search(text) and not _IS_OVER.search(text)):
            self._heading, self._under_heading, self._is_announced = split, set(), not is_heading
        elif self._heading and re.search(r"[A-Za-z}]", text):
            self._heading = None

    def rename(self, line: Line, text: str, is_in_bar: bool) -> list[str]:
        """Put the split before each name that does not have one. Return the names that were given in error.

        If the same line comes before an announcement and twice after it, then training has simply gone on.
        """
        names = [pair.name for pair in line.pairs] + ["#"] * len(line.counted)
        is_as_before, self._names_before = names == self._names_before, names
        mistaken = self._doubtful if is_as_before and line.counted in ([], self._counted) else []
        around = self._split_around(line, text, is_in_bar)
        self._name_pairs(line, around)
        is_doubtful = around in HELD_OUT and self._is_announced and is_as_before and not line.split
        self._doubtful = [pair.name for pair in line.pairs if pair.name not in names] if is_doubtful else []
        self._previous, self._counted = line.split or around, line.counted or self._counted
        return mistaken

    def _name_pairs(self, line: Line, around: str | None) -> None:
        opening = line.pairs[0].label.names_split  # "Val Loss: 0.3 Acc: 0.8"
        latest, seen = None, set()
        for pair in line.pairs:
            if pair.label.names_split:
                latest = pair.label.names_split
            elif pair.kind != RATE and not _has_split(pair.name):
                split = pair.split or (latest if pair.name in seen or latest == opening else None) or around
                seen.add(pair.name)
                self._rename(pair, split)

    def _split_around(self, line: Line, text: str, is_in_bar: bool) -> str | None:
        if is_in_bar:
            if self._is_announced and line.split not in HELD_OUT and (line.counts or line.split):
                self._heading = None
            return None
        if text.lstrip().startswith("* "):  # the summary of the lines before it, in PyTorch's example for ImageNet
            return self._previous
        if self._heading:
            names = {pair.name for pair in line.pairs}
            has_gone_on = line.counts and not (line.counted and line.counted == self._counted[: len(line.counted)])
            names_splits = self._is_announced and any(map(_has_split, names))  # "loss: 0.3 val_loss: 0.4"
            if has_gone_on or names_splits or names & self._under_heading or len(self._under_heading) > MAX_NAMES:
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
