"""Follows a whole job's progress through the epochs, step counts and progress bars that it prints.

A count has the scope "job" only once something shows that it covers the whole job. Until then it is a "part".
What is presumed, such as a total from the job's settings, may give a time left, but never shows that the job is done.
"""

from __future__ import annotations

from gpuco.supervisor import count_patterns as patterns
from gpuco.supervisor.counters import Counter, Epochs
from gpuco.supervisor.eta import Eta
from gpuco.supervisor.last_round import LastRound
from gpuco.supervisor.named_counts import NamedCounts
from gpuco.supervisor.presumed import with_presumed_total

TYPE_CHECKING = False
if TYPE_CHECKING:
    import re
    from collections.abc import Callable
    from typing import Any

    from gpuco.supervisor.hints import LikelyTotals

MAX_COUNTERS = 50
MAX_STAGES = 12  # up to here, "Step 3/3" may announce a long stage of a script

_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}


class ProgressReader:
    """Follows the counts of one attempt.

    Bars for downloads, `map` and validation do not count. Lightning's rich bar prints nothing to a log until it ends,
    so give Lightning a `TQDMProgressBar`.
    """

    def __init__(self, likely_totals: Callable[[], LikelyTotals]) -> None:
        self._likely_totals = likely_totals
        self._epochs = Epochs()
        self._counters: dict[tuple[float, bool], Counter] = {}  # by their total, and whether they are nested
        self._main: Counter | None = None  # the outermost
        self._fraction = 0.0  # of the current epoch, or of the main counter's current step
        self._has_finished_once = False  # so the job has several phases, and nobody knows how many
        self._has_had_a_phase = False  # the same, but that warm-ups and the like do not count
        self._is_sweep = self._has_runs_to_come = False
        self._last_round, self._named, self._eta = LastRound(), NamedCounts(), Eta()
        self._has_said_its_end = self._has_table_of_epochs = False
        self._progress: dict[str, Any] | None = None
        self._has_changed = False

    def read(self, line: str, is_nested: bool) -> None:
        """Take one line, or one drawing of a bar. A nested bar is one that is drawn below another."""
        lowered, self._has_changed = line.lower(), True
        self._is_sweep = self._is_sweep or bool(patterns.SWEEP.search(lowered))
        if not patterns.DIGIT.search(line):
            return
        self._last_round.read(lowered)
        self._named.read(lowered)
        if patterns.LIGHTNING_END.search(line):
            self._has_said_its_end = True
            self._last_round.forget_inner_counts()
        if logged := patterns.TRAINER_LOG.match(line):
            self._read_trainer_log(float(logged["epoch"]))
            return
        if rerun := patterns.RERUN.search(lowered):  # epochs then cover only one of several runs
            self._epochs.has_restarted = self._has_runs_to_come = rerun["done"] != rerun["total"]
        self._read_counts(line, lowered, is_nested)

    def _read_counts(self, line: str, lowered: str, is_nested: bool) -> None:
        has_slash = "/" in line
        bar = (patterns.BAR.search(line) or patterns.KERAS_BAR.match(line)) if has_slash else None
        if bar and patterns.PREPARATION.search(line):
            return
        label = line[: bar.start()] if bar else line
        epoch = self._epoch_in(label) if "epoch" in lowered else None
        if bar and not epoch and (epoch := patterns.YOLO_ROW.match(line)):
            self._has_table_of_epochs = True
        count = bar
        if not bar and (has_slash or "of" in lowered):
            count = patterns.STEP.search(line) or (epoch and patterns.AFTER_EPOCH.match(line, epoch.end()))
        if not (first := count or epoch):
            self._last_round.read_uncounted(lowered)
            self._read_eta(lowered, None)
            return
        done, total = (parse_number(count["done"]), parse_number(count["total"])) if count else (None, None)
        is_validation = bool(patterns.VALIDATION.search(line, 0, first.start()))
        if is_validation and (
            epoch or self._epochs.number is not None or (self._main and not self._main.is_validation)
        ):
            if done is not None and total:
                self._last_round.count_inner(done, total, is_validation=True)
            else:
                self._last_round.read_uncounted(lowered)
            return
        if epoch and int(epoch["done"]) <= int(epoch["total"] or epoch["done"]):
            self._read_epoch(line, epoch, has_count=bool(count))
        self._read_eta(lowered, epoch)
        if count and done is not None and total and done <= total:
            # tqdm draws an inner bar once more, in the outer one's place, as it closes.
            is_nested |= done == total and (total, True) in self._counters
            counter = self._counter(total, is_nested)
            counter.is_bar, counter.is_validation = count.re is not patterns.STEP, is_validation
            counter.is_unnamed = bool(bar and patterns.UNNAMED.fullmatch(label))
            if not (counter.rounds or epoch or is_validation or self._epochs.number is not None):
                is_step = count.re is patterns.STEP and not count["batch"]
                counter.covers_job |= is_step or bool(
                    bar and (patterns.NAMES_THE_JOB.search(label) or "epoch/s" in line)
                )
            before, counter.is_side_work = counter.done, bool(patterns.SIDE_WORK.search(lowered, 0, count.end()))
            self._count(counter, done, is_nested)
            if count.re is patterns.AFTER_EPOCH and done == total and not counter.covers_job:
                self._fraction = 1.0  # unlike a bar, it cannot be left over from the epoch before
            self._follow_rounds(line, count, counter, done, has_advanced=counter.done != before)

    def _epoch_in(self, label: str) -> re.Match[str] | None:
        """Return the epoch that the text names. `epochs=40` is a setting, unless that number has been rising."""
        for found in patterns.EPOCH.finditer(label):
            if found["total"] or not (found["plural"] or "Namespace(" in label) or self._named.has_risen("epochs"):
                return found
        return None

    def _read_eta(self, lowered: str, epoch: re.Match[str] | None) -> None:
        if "eta" in lowered or "time" in lowered:
            self._eta.read(lowered, self._epochs.number, epoch.end() if epoch else 0)

    def step_without_total(self) -> int | None:
        """Return the step of a job that prints only such as `step 300`. It places a metric, but tells no progress."""
        return None if self.progress() else self._named.latest_step()

    def note_signal(self) -> None:
        self._last_round.is_signalled = True

    def has_reached_end(self) -> bool | None:
        """Whether the count of the whole job has reached its end. None if there is no such count, or it is doubtful."""
        main, epochs, last_round, found = (
            self._main,
            self._epochs,
            self._last_round,
            self._count_so_far(self._has_finished_once),
        )
        if (
            epochs.has_restarted
            or (main and main.is_side_work and main.covers_job)
            or not (found and found["scope"] == "job")
        ):
            return None
        if last_round.has_work_left or self._has_table_of_epochs:  # YOLO validates and saves after its last row
            return False
        if not (main and main.covers_job):
            return (epochs.is_last and last_round.is_over) or self._has_said_its_end
        # Steps that were printed before any epoch may turn out to be those of the first one.
        is_outermost = epochs.is_last if epochs.total else epochs.number is None or main.spans_epochs
        is_stage = not main.is_bar and main.total <= MAX_STAGES
        return main.share == 1 and is_outermost and (not is_stage or last_round.is_over)

    def progress(self) -> dict[str, Any] | None:
        if self._has_changed:
            self._progress, self._has_changed = self._best_progress(), False
        return self._progress

    def _best_progress(self) -> dict[str, Any] | None:
        main, found = self._main, self._count_so_far(self._has_had_a_phase)
        if found and main and main.is_side_work and main.covers_job:
            return found | {"scope": "part"}
        only_bar = main if main and main.is_bar and self._epochs.number is None and not main.rounds else None
        found = with_presumed_total(found, only_bar, self._named, self._likely_totals)
        if self._is_sweep or self._has_runs_to_come or self._has_had_a_phase or self._epochs.has_restarted:
            return found and found | {"scope": "part", "is_presumed": False}
        eta_s = self._eta.job_s
        return found if eta_s is None else (found or _progress(0.0, None, False)) | {"eta_s": eta_s}

    def _count_so_far(self, has_phases: bool) -> dict[str, Any] | None:
        main, epochs = self._main, self._epochs
        if main and main.covers_job:
            return _progress(min(main.total, main.done + self._fraction), main.total, not has_phases)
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
        has_result = bool(patterns.RESULT.search(after)) or (
            line.startswith("{") and "loss" in line
        )  # its keys have no order
        epochs.update(number, int(epoch["total"] or 0), has_result and not has_count)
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
        is_ahead = main and main.rounds and (main.rounds, main.total) > (counter.rounds, counter.total)
        main_stays = main and ((main.covers_job and main.share < 1) or is_ahead)
        follows_side_work = main and main.is_side_work and counter.covers_job and not counter.is_side_work
        if not (is_nested or (main_stays and not follows_side_work) or counter is main):
            self._has_finished_once |= bool(main and main.covers_job)
            self._has_had_a_phase |= bool(main and main.covers_job and not main.is_side_work)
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
