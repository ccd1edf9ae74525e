"""The counts that a job prints with their totals: its bars, its series of steps, and its epochs."""

from __future__ import annotations

LINES_WITHIN_AN_EPOCH = 4  # more lines than this with one epoch's number do not each mark its end


class Counter:
    """One progress bar, or one series of lines such as "step 3/100"."""

    def __init__(self, total: float, epoch: int | None) -> None:
        self.total, self.done, self.rounds = total, 0.0, 0  # rounds: how often it has started again
        self.covers_job = self.is_bar = self.is_validation = self.spans_epochs = self.is_side_work = False
        self.is_unnamed = False  # a bar with no description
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
        self._has_advanced = False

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
        if self.number is not None and number < self.number and not (self._has_advanced or self._total):
            self.number, self.completed = None, 0.0  # that was a setting, such as `epoch: 100`
        self._has_advanced |= self.number is not None and number > self.number
        if self.number is not None and number < self.number:
            if number > self._first_number or (self.number == number + 1 and self.number != self._total):
                return  # a rank that is behind, or a mention of the best epoch
            self.has_restarted, self.completed = True, 0.0
        self._lines = (self._lines if number == self.number else 0) + has_result
        self.number, self._first_number, self._total = number, min(self._first_number, number), total or self._total
        if self._lines > LINES_WITHIN_AN_EPOCH and self._lines_mark_ends:
            self._lines_mark_ends, self.completed = False, 0.0
        self.completed = max(self.completed, number - self._first_number + (has_result and self._lines_mark_ends))
