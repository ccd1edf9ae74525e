"""Follows a whole job's progress through the epochs, step counts and progress bars that it prints.

A count has the scope "job" only once something shows that it covers the whole job. Until then it is a "part".
"""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_COUNTERS = 50
LINES_WITHIN_AN_EPOCH = 4  # more lines than this with one epoch's number do not each mark its end

_NUMBER = r"\d[\d,]{0,14}"
_COUNT = rf"(?P<done>{_NUMBER})\]?\s*(?:/|of)\s*(?P<total>{_NUMBER})(?![\d/]|\.\d)"
_EPOCH = re.compile(r"(?i)\bepochs?\W{0,4}(?P<done>\d{1,9})(?![\d%]|\.\d)(?:\]?\s*(?:/|of)\s*(?P<total>\d{1,9}))?")
_STEP = re.compile(rf"(?i)(?:(?:\b|_)(?:step|iter|iteration|update|episode|(?P<batch>batch))s?\W{{0,4}}){_COUNT}")
_AFTER_EPOCH = re.compile(rf"[\s\],:|-]*[\[(]?\s*{_COUNT}")  # as in "Epoch: [3][100/600]"
_BAR = re.compile(r"(?:\|[^|]*\||[━╸╺])\s*(?P<done>[\d.]+[kMG]?)/(?P<total>[\d.]+[kMG]?)")  # tqdm and rich
_KERAS_BAR = re.compile(rf"\s*{_COUNT} (?:[━\[]|- )")
_TRAINER_LOG = re.compile(r"\{'.*'epoch': '?(?P<epoch>\d+(?:\.\d+)?)")  # Hugging Face's
_RERUN = re.compile(rf"(?i)\b(?:fold|seed|trial|run)\W{{0,3}}{_COUNT}")
_RESULT = re.compile(r"(?i)loss|acc|\d\.\d+\W*$|\b(?:done|finished|complete|completed|took)\b")
_NAMES_THE_JOB = re.compile(
    r"(?i)^\W*(?:\w+ )?(?:epoch|step|iter|iteration|episode|trial)s?\W*(?:\d+%)?$|\d\s*s/epoch|epochs?/s"
)
_VALIDATION = re.compile(
    r"(?i)\b(?:val|valid|validat\w+|eval|evaluat\w+|test|testing|predict\w*)\b(?![ /]?(?:loss|acc))"
)
_PREPARATION = re.compile(
    r"(?i)^\W*(?:sanity|map\b|filter|download|fetch|load|sav(?:e|ing)|writing|extract|upload|resolving|casting|caching"
    r"|generating \w+ split|(?:running )?tokeniz|finding best|scanning)|(?:B|examples|files)/s\b"
)
_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}


class Counter:
    """One progress bar, or one series of lines such as "step 3/100"."""

    def __init__(self, total: float, epoch: int | None) -> None:
        self.total, self.done, self.rounds = total, 0.0, 0  # rounds: how often it has started again
        self.covers_job = self.is_bar = self.is_validation = False
        self._epoch = epoch

    def update(self, done: float, epoch: int | None) -> None:
        """Take a new count. Ranks that print a little behind each other do not start a new round."""
        is_new_epoch = None not in (epoch, self._epoch) and epoch != self._epoch
        if done < self.done and (is_new_epoch or (2 * done < self.done and 2 * self.done >= self.total)):
            self.rounds, self.done, self.covers_job = self.rounds + 1, done, False
        elif done != self.done or not self.done:
            self.covers_job |= is_new_epoch and not self.rounds and done > self.done > 0
            self.done = max(self.done, done)
        else:
            return
        self._epoch = epoch

    @property
    def share(self) -> float:
        return self.done / self.total


class Epochs:
    """The epochs that a job names, counted from 0 or from 1, at their start or at their end."""

    def __init__(self) -> None:
        self.number: int | None = None
        self.completed = 0.0
        self.has_restarted = False
        self._first_number, self._total, self._lines = 1, 0, 0
        self._lines_mark_ends = True

    @property
    def total(self) -> int | None:
        is_last_number = self._first_number == 0 and (
            self._total % 5 == 4 or 0 < self._total == self.number
        )  # as in "Epoch 0/9"
        return self._total + is_last_number or None

    def update(self, number: int, total: int, has_result: bool) -> None:
        if self.number is not None and number < self.number:
            if number > self._first_number or (self.number == number + 1 and self.number != self._total):
                return  # a rank that is behind, or a mention of the best epoch
            self.has_restarted, self.completed = True, 0.0
        self._lines = (self._lines if number == self.number else 0) + has_result
        self.number, self._first_number, self._total = number, min(self._first_number, number), total or self._total
        if self._lines > LINES_WITHIN_AN_EPOCH and self._lines_mark_ends:
            self._lines_mark_ends, self.completed = False, 0.0
        self.completed = max(self.completed, number - self._first_number + (has_result and self._lines_mark_ends))


class ProgressReader:
    def __init__(self) -> None:
        self._epochs = Epochs()
        self._counters: dict[tuple[float, bool], Counter] = {}  # by their total, and whether they are nested
        self._main: Counter | None = None  # the outermost
        self._fraction = 0.0  # of the current epoch, or of the main counter's current step
        self._has_finished_once = False  # so the job has several phases, and nobody knows how many

    def read(self, line: str, is_nested: bool) -> None:
        """Take one line, or one drawing of a bar. A nested bar is one that is drawn below another."""
        if logged := _TRAINER_LOG.match(line):
            if not self._main:
                self._epochs.number, self._epochs.completed = 0, float(logged["epoch"])
            elif self._main.share < 1:
                self._main.covers_job = True
            return
        if rerun := _RERUN.search(line):  # epochs then cover only one of several runs
            self._epochs.has_restarted = rerun["done"] != rerun["total"]
        bar = _BAR.search(line) or _KERAS_BAR.match(line)
        label = line[: bar.start()] if bar else line
        if bar and _PREPARATION.search(line):
            return
        epoch = _EPOCH.search(label)
        count = bar or _STEP.search(line) or (epoch and _AFTER_EPOCH.match(line, epoch.end()))
        if not (first := count or epoch):
            return
        is_validation = bool(_VALIDATION.search(line, 0, first.start()))
        if is_validation and (
            epoch or self._epochs.number is not None or (self._main and not self._main.is_validation)
        ):
            return
        if epoch and int(epoch["done"]) <= int(epoch["total"] or epoch["done"]):
            before, has_result = self._epochs.completed, not count and bool(_RESULT.search(line, epoch.end()))
            self._epochs.update(int(epoch["done"]), int(epoch["total"] or 0), has_result)
            self._fraction = self._fraction if self._epochs.completed == before else 0.0
        done, total = (parse_number(count["done"]), parse_number(count["total"])) if count else (None, None)
        if count and done is not None and total and done <= total:
            # tqdm draws an inner bar once more, in the outer one's place, as it closes.
            is_nested |= done == total and (total, True) in self._counters
            counter = self._counter(total, is_nested)
            counter.is_bar, counter.is_validation = count.re is not _STEP, is_validation
            if not (counter.rounds or epoch or is_validation or self._epochs.number is not None):
                is_step = count.re is _STEP and not count["batch"]
                counter.covers_job |= is_step or bool(bar and (_NAMES_THE_JOB.search(label) or "epoch/s" in line))
            self._count(counter, done, is_nested)

    def progress(self) -> dict[str, Any] | None:
        main, epochs = self._main, self._epochs
        if main and main.covers_job:
            return _progress(min(main.total, main.done + self._fraction), main.total, not self._has_finished_once)
        is_first_of_unknown = epochs.total is None and main and not (main.is_bar or main.rounds)
        if epochs.number is not None and not is_first_of_unknown:
            done = epochs.completed + self._fraction
            return _progress(min(done, epochs.total or done), epochs.total, not epochs.has_restarted)
        if main and main.rounds:
            return _progress(main.rounds + main.share, None, True)
        return _progress(main.done, main.total, False) if main else None

    def _counter(self, total: float, is_nested: bool) -> Counter:
        if (total, is_nested) not in self._counters:
            if len(self._counters) >= MAX_COUNTERS:
                del self._counters[next(key for key, each in self._counters.items() if each is not self._main)]
            self._counters[total, is_nested] = Counter(total, self._epochs.number)
        return self._counters[total, is_nested]

    def _count(self, counter: Counter, done: float, is_nested: bool) -> None:
        main, before = self._main, counter.done
        counter.update(done, self._epochs.number)
        if is_nested and main and not main.rounds and main.share < 1:
            main.covers_job = True
        main_stays = main and ((main.covers_job and main.share < 1) or main.rounds > counter.rounds)
        if not (is_nested or main_stays or counter is main):
            self._has_finished_once |= bool(main and main.covers_job)
            self._main = main = counter
        if counter is main and counter.covers_job:
            self._fraction = self._fraction if counter.done == before else 0.0
        elif counter.share < 1 or self._fraction:  # at 100% it may be the last drawing for the epoch before
            self._fraction = max(self._fraction, counter.share)


def _progress(done: float, total: float | None, covers_job: bool) -> dict[str, Any]:
    return {"done": round(done, 4), "total": total, "scope": "job" if covers_job else "part"}


def parse_number(text: str | None) -> float | None:
    """Parse a number such as 1,500 or 1.5k. Return None if it is none, or absurdly large."""
    try:
        value = float((text or "").replace(",", "").rstrip("kMG")) * _SCALES.get((text or " ")[-1], 1.0)
    except ValueError:
        return None
    return value if abs(value) < 1e15 else None
