"""Decides which of a job's named numbers are results, from their names, their company and how they behave.

A name such as `loss` is a metric at once, and one such as `batch_size` never is. A learning rate is one if it changes.
An unknown name is one unless it stands among settings, is printed only before the training loop, or keeps repeating one
value. Lists of values and lm-eval's table are not read.

A job has at most MAX_METRICS metrics. Losses, accuracies and their like are kept first.
"""

from __future__ import annotations

import functools
import math

from gpuco.common.limits import MAX_METRIC_NAME, MAX_METRICS
from gpuco.supervisor.metrics import vocabulary
from gpuco.supervisor.metrics.blocks import MANY_SETTINGS, Block
from gpuco.supervisor.metrics.labels import ASSIGNED, SPACED, is_vague
from gpuco.supervisor.metrics.pairs import Line, Pair
from gpuco.supervisor.metrics.vocabulary import BOOKKEEPING, RATE, RESULT, SETTING, UNKNOWN, kind_of, split_in

MAX_REMEMBERED = 1000  # names
CONSTANT_AFTER = 3  # printings of one number

Metrics = dict[str, float | None]  # None is NaN or infinity, which JSON cannot hold


class _History:
    __slots__ = ("has_changed", "text", "times")

    def __init__(self, text: str) -> None:
        self.text, self.times, self.has_changed = text, 0, False


class _Company:
    """What the rest of a line says of each of its pairs."""

    __slots__ = ("has_result", "is_in_bar", "is_in_loop", "is_of_costs")

    def __init__(self, line: Line, is_in_bar: bool) -> None:
        kinds = [pair.kind for pair in line.pairs]
        self.has_result, self.is_in_bar = RESULT in kinds, is_in_bar
        self.is_in_loop = is_in_bar or (line.counts and kinds.count(SETTING) < MANY_SETTINGS)  # not `batch=32`
        # Beside timings, unknown names are timings. But a line of the loop often ends with one, or some with units.
        self.is_of_costs = not (self.has_result or is_in_bar) and BOOKKEEPING in kinds
        if self.is_of_costs and self.is_in_loop:
            self.is_of_costs = sum(pair.kind == BOOKKEEPING and not pair.has_unit for pair in line.pairs) > 1


class Columns:
    def __init__(self) -> None:
        self.values: Metrics = {}
        self._histories: dict[str, _History] = {}
        self._in_doubt: dict[str, Pair] = {}  # columns that were printed outside the loop, and have not changed
        self._least = ""  # the least important column, if that has been worked out
        self._block: Block | None = None
        self._has_result = self._is_looping = False

    @property
    def has_shown_work(self) -> bool:
        """A doubtful number counts too, since a job must not be run twice on a guess."""
        return self._has_result or bool(self._in_doubt) or any(kind_of(name) != RATE for name in self.values)

    def take(self, line: Line, is_in_bar: bool) -> list[tuple[str, float]]:
        """Take a line's pairs, and return those that are columns, or will be if they change."""
        company, found = _Company(line, is_in_bar), []
        block = None if company.is_in_loop else self._block_of(line)
        self._block = block if len(line.pairs) == 1 else None
        for pair in line.pairs:
            if block and (pair.kind == SETTING or (pair.kind == RATE and not company.has_result)):
                self.forget(block.add_setting())
            if self._is_candidate(pair, line, company) and self._take(pair, company):
                found.append(pair)
                if block:
                    block.add_candidate(pair)
        if block:
            self.forget(block.settings_at_end())
            for name in block.in_long_list():
                if name in self._in_doubt:
                    self._hide(name)
        return [(pair.name, pair.value) for pair in found if pair.name in self._histories]

    def note_other_line(self, text: str) -> None:
        if self._block and not self._block.goes_on_past(text):
            self._block = None

    def note_failure(self) -> None:
        """Of a job that fails before any result, round numbers were settings."""
        for name, pair in () if self._has_result else self._in_doubt.items():
            if pair.is_round and pair.kind != RESULT:
                self.values.pop(name, None)

    def forget(self, names: list[str]) -> None:
        for name in names:
            self._hide(name)
            self._histories.pop(name, None)

    def _hide(self, name: str) -> None:
        self.values.pop(name, None)
        self._in_doubt.pop(name, None)

    def _block_of(self, line: Line) -> Block:
        block = self._block
        if not (block and len(line.pairs) == 1 and block.goes_on_with(line.pairs[0])):
            block = Block(is_before_work=not self._has_result)
        block.add_line(line.pairs)
        return block

    def _is_candidate(self, pair: Pair, line: Line, company: _Company) -> bool:
        if len(pair.name) > MAX_METRIC_NAME or pair.kind == BOOKKEEPING:
            return False
        if pair.kind in (RESULT, RATE) or pair.name in self.values:
            return True
        if pair.kind != UNKNOWN or company.is_of_costs:
            return False
        # A whole number is a count or a size, unless the line has nothing but such pairs as `wins=3`
        return not pair.is_whole or all(
            each.label.sign == ASSIGNED and each.label.is_alone and each.kind == UNKNOWN for each in line.pairs
        )

    def _take(self, pair: Pair, company: _Company) -> bool:
        """Show or hide the pair's column. Return whether its number belongs in a curve."""
        history = self._remember(pair)
        if pair.kind == RATE:
            is_shown = history.has_changed or (company.has_result and history.times < CONSTANT_AFTER)
        elif history.has_changed or (pair.kind == RESULT and (company.is_in_loop or not pair.is_round)):
            is_shown = True
            self._in_doubt.pop(pair.name, None)
            self._has_result |= pair.kind == RESULT
            if company.is_in_loop or history.has_changed:
                self._begin_loop()
        else:
            is_shown = pair.kind == RESULT or _is_likely(pair, history, company)
            if is_shown and not company.is_in_loop:
                self._in_doubt[pair.name] = pair
        if is_shown:
            return self._show(pair)
        self._hide(pair.name)
        return True

    def _remember(self, pair: Pair) -> _History:
        if not (history := self._histories.get(pair.name)):
            if len(self._histories) >= MAX_REMEMBERED:
                self.forget([next(name for name in self._histories if name not in self.values)])
            history = self._histories[pair.name] = _History(pair.text)
        history.times += 1
        history.has_changed |= pair.text != history.text
        return history

    def _begin_loop(self) -> None:
        """What was printed once before the job's loop described the job, unless it is of the loop's first round."""
        if self._is_looping:
            return
        self._is_looping, of_this_round = True, self._block.members if self._block else {}
        for name, pair in list(self._in_doubt.items()):
            if (pair.kind != RESULT or pair.is_whole) and name not in of_this_round:
                self._hide(name)

    def _show(self, pair: Pair) -> bool:
        """Make the number its column's last value, if there is room or a column that matters less."""
        if pair.name not in self.values:
            if len(self.values) >= MAX_METRICS:
                if self._least not in self.values:
                    self._least = max(reversed(self.values), key=_rank)
                if _rank(self._least) <= _rank(pair.name):
                    self._in_doubt.pop(pair.name, None)
                    return False
                self._hide(self._least)
            self._least = ""
        self.values[pair.name] = pair.value if math.isfinite(pair.value) else None
        return True


def _is_likely(pair: Pair, history: _History, company: _Company) -> bool:
    """Whether an unknown name, whose number has never changed, is more likely a result than not."""
    if history.times >= CONSTANT_AFTER and not company.is_in_bar and pair.value and math.isfinite(pair.value):
        return False  # but a measured number may well stay at zero, or at NaN
    if company.has_result or company.is_in_loop:
        return True
    if pair.label.sign == SPACED:
        return "_" in pair.name or split_in(pair.name) is not None
    return pair.label.is_alone or not pair.is_round


@functools.lru_cache(maxsize=vocabulary.CACHED_NAMES)
def _rank(name: str) -> tuple[bool, int]:
    """Return what orders columns, the most important first: results, and of those the least particular."""
    parts = vocabulary.words_of(name)
    particulars = sum(not (vocabulary.is_result_word(word) or is_vague(word)) for word in parts)
    return kind_of(name) != RESULT, particulars + any(map(str.isdigit, name))
