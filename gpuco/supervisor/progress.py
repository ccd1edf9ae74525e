"""Follows a whole job's progress through the epochs, step counts and progress bars that it prints.

A count has the scope "job" only once something shows that it covers the whole job. Until then it is a "part".
"""

from __future__ import annotations

import re

from gpuco.supervisor.last_round import LastRound

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.supervisor.hints import LikelyTotals

MAX_COUNTERS = 50
LINES_WITHIN_AN_EPOCH = 4  # more lines than this with one epoch's number do not each mark its end
MAX_STAGES = 12  # up to here, "Step 3/3" may announce a long stage of a script

_NUMBER = r"\d[\d,]{0,14}"
_COUNT = rf"(?P<done>{_NUMBER})\]?\s*(?:/|of)\s*(?P<total>{_NUMBER})(?![\d/]|\.\d)"
_EPOCH = re.compile(r"(?i)\bepochs?\W{0,4}(?P<done>\d{1,9})(?![\d%]|\.\d)(?:\]?\s*(?:/|of)\s*(?P<total>\d{1,9}))?")
_STEP = re.compile(rf"(?i)(?:(?:\b|_)(?:step|iter|iteration|update|episode|(?P<batch>batch))s?\W{{0,4}}){_COUNT}")
_AFTER_EPOCH = re.compile(rf"[\s\],:|-]*[\[(]?\s*{_COUNT}")  # as in "Epoch: [3][100/600]"
_BAR = re.compile(r"(?:\|[^|]*\||[━╸╺])\s*(?P<done>[\d.]+[kMG]?)/(?P<total>[\d.]+[kMG]?)")  # tqdm and rich
_KERAS_BAR = re.compile(rf"\s*{_COUNT} (?:[━\[]|- )")
_TRAINER_LOG = re.compile(r"\{'.*'epoch': '?(?P<epoch>\d+(?:\.\d+)?)")  # Hugging Face's
_LIGHTNING_END = re.compile(r"`Trainer.fit` stopped: `max_(?:epochs|steps)=\d+` reached")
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
_SIDE_WORK = re.compile(r"(?i)warm.?up|calibrat|compil|profil|(?<![a-z])(?:val|valid|eval|test)_(?:step|iter)")
_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}


class Counter:
    """One progress bar, or one series of lines such as "step 3/100"."""

    def __init__(self, total: float, epoch: int | None) -> None:
        self.total, self.done, self.rounds = total, 0.0, 0  # rounds: how often it has started again
        self.covers_job = self.is_bar = self.is_validation = self.spans_epochs = self.is_side_work = False
        self._epoch = epoch

    def update(self, done: float, epoch: int | None) -> None:
        """Take a new count. Ranks that print a little behind each other do not start a new round."""
        is_new_epoch = None not in (epoch, self._epoch) and epoch != self._epoch
        if done < self.done and (is_new_epoch or (2 * done < self.done and 2 * self.done >= self.total)):
            self.rounds, self.done, self.covers_job = self.rounds + 1, done, False
        elif done != self.done or not self.done:
            if is_new_epoch and not self.rounds and done > self.done > 0:
                self.covers_job = self.spans_epochs = True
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

    @property
    def is_last(self) -> bool:
        """Whether the number is the printed total. After an "Epoch 0/10", "Epoch 9/10" may or may not be the last."""
        return 0 < self._total == self.number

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
    def __init__(self, likely_totals: Callable[[], LikelyTotals]) -> None:
        self._likely_totals = likely_totals
        self._epochs = Epochs()
        self._counters: dict[tuple[float, bool], Counter] = {}  # by their total, and whether they are nested
        self._main: Counter | None = None  # the outermost
        self._fraction = 0.0  # of the current epoch, or of the main counter's current step
        self._has_finished_once = False  # so the job has several phases, and nobody knows how many
        self._last_round = LastRound()
        self._has_said_its_end = False

    def read(self, line: str, is_nested: bool) -> None:
        """Take one line, or one drawing of a bar. A nested bar is one that is drawn below another."""
        self._last_round.read(line)
        if _LIGHTNING_END.search(line):
            self._has_said_its_end = True
            self._last_round.forget_inner_counts()
        if logged := _TRAINER_LOG.match(line):
            self._read_trainer_log(float(logged["epoch"]))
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
            self._last_round.read_uncounted(line)
            return
        done, total = (parse_number(count["done"]), parse_number(count["total"])) if count else (None, None)
        is_validation = bool(_VALIDATION.search(line, 0, first.start()))
        if is_validation and (
            epoch or self._epochs.number is not None or (self._main and not self._main.is_validation)
        ):
            if done is not None and total:
                self._last_round.count_inner(done, total, is_validation=True)
            else:
                self._last_round.read_uncounted(line)
            return
        if epoch and int(epoch["done"]) <= int(epoch["total"] or epoch["done"]):
            self._read_epoch(line, epoch, has_count=bool(count))
        if count and done is not None and total and done <= total:
            # tqdm draws an inner bar once more, in the outer one's place, as it closes.
            is_nested |= done == total and (total, True) in self._counters
            counter = self._counter(total, is_nested)
            counter.is_bar, counter.is_validation = count.re is not _STEP, is_validation
            if not (counter.rounds or epoch or is_validation or self._epochs.number is not None):
                is_step = count.re is _STEP and not count["batch"]
                counter.covers_job |= is_step or bool(bar and (_NAMES_THE_JOB.search(label) or "epoch/s" in line))
            before, counter.is_side_work = counter.done, bool(_SIDE_WORK.search(line, 0, count.end()))
            self._count(counter, done, is_nested)
            self._follow_rounds(line, count, counter, done, has_advanced=counter.done != before)

    def note_signal(self) -> None:
        self._last_round.is_signalled = True

    def has_reached_end(self) -> bool | None:
        """Whether the count of the whole job has reached its end. None if there is no such count, or it is doubtful."""
        main, epochs, last_round, found = self._main, self._epochs, self._last_round, self.progress()
        if (
            epochs.has_restarted
            or (main and main.is_side_work and main.covers_job)
            or not (found and found["scope"] == "job")
        ):
            return None
        if last_round.has_work_left:
            return False
        if not (main and main.covers_job):
            return (epochs.is_last and last_round.is_over) or self._has_said_its_end
        # Steps that were printed before any epoch may turn out to be those of the first one.
        is_outermost = epochs.is_last if epochs.total else epochs.number is None or main.spans_epochs
        is_stage = not main.is_bar and main.total <= MAX_STAGES
        return main.share == 1 and is_outermost and (not is_stage or last_round.is_over)

    def progress(self) -> dict[str, Any] | None:
        found = self._count_so_far()
        has_no_total = found and not found["total"]
        return found | {"likely_totals": self._likely_totals().get("epochs", [])} if found and has_no_total else found

    def _count_so_far(self) -> dict[str, Any] | None:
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

    def _read_trainer_log(self, epoch: float) -> None:
        if not self._main:
            self._epochs.number, self._epochs.completed = 0, epoch
        elif self._main.share < 1:
            self._main.covers_job = True

    def _read_epoch(self, line: str, epoch: re.Match[str], has_count: bool) -> None:
        epochs, number, after = self._epochs, int(epoch["done"]), line[epoch.end() :]
        number_before, completed_before = epochs.number, epochs.completed
        epochs.update(number, int(epoch["total"] or 0), not has_count and bool(_RESULT.search(after)))
        self._fraction = self._fraction if epochs.completed == completed_before else 0.0
        if is_new := epochs.number != number_before:
            self._has_said_its_end = False
            self._last_round.begin_round()
        if epochs.number == number and not has_count:
            self._last_round.name_round(line[: epoch.start()], after, is_new)

    def _follow_rounds(
        self, line: str, count: re.Match[str], counter: Counter, done: float, has_advanced: bool
    ) -> None:
        last_round = self._last_round
        if not (counter is self._main and counter.covers_job):
            last_round.count_inner(done, counter.total, counter.is_validation)
        elif has_advanced and counter.is_bar:
            last_round.begin_round()
            last_round.sum_up()
            last_round.forget_inner_counts(counter.total)
        elif has_advanced:
            last_round.begin_round()
            last_round.forget_inner_counts()  # a run of so many steps may end in the middle of an epoch
            last_round.name_round(line[: count.start()], line[count.end() :], is_new=True)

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
