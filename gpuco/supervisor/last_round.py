"""Tells whether the last round of a job's count, such as its last epoch, is over or has only begun.

A wrong yes reports unfinished work as a success, and a wrong no costs one more slice. So doubt means no.
"""

from __future__ import annotations

import re

MAX_INNER_COUNTS = 50

_RESULT = re.compile(r"(?i)loss|acc|\d\.\d|\b(?:done|finished|complete|completed|took)\b")
_NO_RESULT = re.compile(r"(?i)(?:lr|learning.rate|best\w*(?:[ _]\w+){0,2}?|eta)\W{0,3}[\d.e:+-]+")
_METRIC = re.compile(r"(?:loss|acc)\w*\W{0,4}\d")
_CUTS_IN = r"start|begin|interrupt|pre-?empt|stopp|abort"
_MENTION_BEFORE = re.compile(rf"(?i)\b(?:{_CUTS_IN}|resum|restor|load(?:ed|ing)|sav(?:e|ed|ing)\b|checkpoint |signal)")
_MENTION_AFTER = re.compile(rf"(?i)\b(?:{_CUTS_IN})")
_ONE_OF_SEVERAL = re.compile(
    r"\b(?P<what>fold|seed|trial|run|stage|phase|round|task|experiment|config|model|dataset|split|repeat|cycle)"
    r"\W{0,3}(?P<number>\d{1,9})(?:\]?\s*(?:/|of)\s*(?P<total>\d{1,9})(?![\d/]))?"
)


class InnerCount:
    """A bar or a series of lines that starts again in each round."""

    def __init__(self, total: float) -> None:
        self.total, self.done, self.round = total, 0.0, 0
        self.usual_end: float | None = None  # the least that it has shown last, in earlier rounds
        self.is_summed_up = False  # a result has followed it

    @property
    def is_short(self) -> bool:
        """Whether it was cut off. One that is printed every 50 steps may never show its total."""
        is_usual = self.is_summed_up and self.usual_end is not None and self.done >= self.usual_end
        return self.done < self.total and not is_usual


class Marks:
    """The signs of finished work that one round has printed."""

    def __init__(self) -> None:
        self.named_results = 0  # lines with the round's number and a result
        self.other_results = 0
        self.ended_counts: set[float] = set()  # by their totals
        self.is_named_after_signal = False

    @property
    def tally(self) -> tuple[int, ...]:
        return self.named_results, len(self.ended_counts), self.other_results


class LastRound:
    """Follows the rounds of one count.

    A job that exits with 0 after its checkpoint signal is `done` only if its count of the whole job has reached its
    total. The last epoch must also have printed what ended the earlier ones. A presumed end, YOLO's table and an `eta`
    never show that. If in doubt, call `gpuco.progress(n, n)`.
    """

    def __init__(self) -> None:
        self.is_signalled = False
        self._round, self._marks = 0, Marks()
        self._usual: tuple[int, ...] | None = None  # the least tally of any earlier round
        self._inner: dict[float, InnerCount] = {}
        self._is_last_by_name: dict[str, bool] = {}  # of folds, stages and the like

    def read(self, lowered: str) -> None:
        """Take any line in lower case, for signs that the count covers only one of several runs."""
        for found in _ONE_OF_SEVERAL.finditer(lowered):
            if (name := found["what"]) == "fold" or found["total"]:
                self._is_last_by_name[name] = int(found["number"]) == int(found["total"] or -1)

    def begin_round(self) -> None:
        if self._round:
            tally = self._marks.tally
            self._usual = tuple(map(min, tally, self._usual or tally))
        self._round, self._marks = self._round + 1, Marks()

    def name_round(self, before: str, after: str, is_new: bool) -> None:
        """Take a line with the round's number and no other count, as the text before and after that number."""
        if _MENTION_BEFORE.search(before) or _MENTION_AFTER.search(after):
            return
        self._marks.is_named_after_signal |= is_new and self.is_signalled
        if _RESULT.search(_NO_RESULT.sub("", after)):
            self._marks.named_results += 1
            self.sum_up()

    def read_uncounted(self, lowered: str) -> None:
        if _METRIC.search(lowered):
            self._marks.other_results += 1
            self.sum_up()

    def sum_up(self) -> None:
        for count in self._inner.values():
            count.is_summed_up = True

    def forget_inner_counts(self, total: float | None = None) -> None:
        """Forget all, or the one with this total, which has turned out to be the job's own."""
        self._inner = {key: count for key, count in self._inner.items() if total not in (None, key)}

    def count_inner(self, done: float, total: float, is_validation: bool) -> None:
        if count := self._inner.pop(total, None):
            if 2 * done < count.done or count.round != self._round:
                count.usual_end = count.done if count.usual_end is None else min(count.usual_end, count.done)
        elif len(self._inner) >= MAX_INNER_COUNTS:
            del self._inner[next(iter(self._inner))]
        count = self._inner[total] = count or InnerCount(total)
        count.done, count.round, count.is_summed_up = done, self._round, False
        if done == total and not is_validation:
            self._marks.ended_counts.add(total)

    @property
    def has_work_left(self) -> bool:
        """Whether an inner count was cut off, or another fold or stage is to come."""
        # Where a line ends each round, the last one's inner counts have come before that line.
        recent = (count for count in self._inner.values() if count.round >= self._round - 1)
        return any(count.is_short for count in recent) or not all(self._is_last_by_name.values())

    @property
    def is_over(self) -> bool:
        """Whether the present round has printed what ended each earlier one.

        A bare "Epoch 10/10" may begin an epoch or end it. A job that prints it after its signal to save has not
        stopped for that signal, so it counts then.
        """
        named, counts, others = self._marks.tally
        usual_named, usual_counts, usual_others = self._usual or (0, 0, 0)
        if named or usual_named:
            return named >= usual_named
        if counts or usual_counts:
            return counts >= usual_counts
        return others >= usual_others if usual_others else self._marks.is_named_after_signal
