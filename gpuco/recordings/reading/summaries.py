"""Tells a table with a row for each run or epoch from a log of samples. Its rows do not add up to a time.

In these cases the rows may sum up runs, so times and energy are unknown unless you give `--interval`:

- A column such as `run`, `epoch` or `trial` changes in over MOST_ROWS of the rows.
- A `duration` of SHORTEST_RUN_S s or more is neither the time elapsed nor the interval.
- The columns have your own names, and the rows are over LONGEST_STEP_S s apart, or uneven and over
  LONGEST_UNEVEN_STEP_S s apart. If most names have `avg` or `mean`, those limits are LONGEST_STEP_OF_MEANS_S s and
  SHORTEST_RUN_S s, and a log without usable times is refused.
- The times turn back in over MOST_STEPS_BACK of the steps.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from gpuco.common.units import duration_text
from gpuco.recordings.trace import Array, Mask

MOST_ROWS = 0.8
MOST_STEPS_BACK, FEW_STEPS_BACK = 0.2, 2  # a share of the steps; and a number that a reset clock explains
SHORTEST_RUN_S = 5.0  # a shorter duration is more likely a step's, or the query's own
CLOCK_TOLERANCE = 0.25
LONGEST_UNEVEN_STEP_S = 30.0  # a busy machine delays a sampler by seconds, and not by more
LONGEST_STEP_S, LONGEST_STEP_OF_MEANS_S = 1200.0, 360.0  # monitors sample every 15 minutes, and average over 5

_LABEL = re.compile(
    r"(run|exp|experiment|trial|job|epoch|fold|seed|config|benchmark|test|task|model)(id|name|idx|index|num|no)?"
    r"|name|batchsize"
)
_DURATION = re.compile(
    r"(duration|runtime|elapsed(time)?|(run|job|epoch|train|total)(time|duration))(s|secs?|seconds)?"
)
# An `epoch` may also be the Unix time, or the progress through one.
_NO_LABEL = re.compile(r"\d{9,}(\.\d*)?|\d*\.\d*[1-9]\d*|")


def clue_reader(name: str) -> Callable[[str], float] | None:
    """Return what turns a cell into a number, for a column that may label a run or give its length."""
    if _LABEL.fullmatch(_key(name)):
        return _label_code
    return _seconds if _DURATION.fullmatch(_key(name)) else None


def are_means(names: Collection[str]) -> bool:
    """Whether most of these readings' names say that they are means, as `avg_power_w` does."""
    return sum(bool(re.search("avg|mean", _key(name))) for name in names) > len(names) / 2


def why_not_samples(
    times_s: Array, clues: dict[str, Array], cards: Sequence[Mask], are_guessed: bool, own_names: Collection[str]
) -> str | None:
    """Say what shows that the rows are not samples in time.

    `cards` has a mask of each card's rows, maybe guessed. `own_names` has the readings that nvidia-smi did not name.
    """

    def steps(values: Array) -> Array:
        return np.concatenate([np.diff(values[rows]) for rows in cards])

    steps_s = steps(times_s)
    for name, values in clues.items():
        if _LABEL.fullmatch(_key(name)):
            if _mostly(np.abs(steps(values)) > 0):
                return f"Each row has its own {name}, so it sums up a run or an epoch"
        elif _are_lengths_of_runs(values, steps(values), steps_s):
            return f"Each row has its own {name}, apart from the clock, so it sums up a run or an epoch"
    pace = _why_no_samplers_pace(np.abs(steps_s[steps_s != 0]), are_means(own_names)) if own_names else None
    if are_guessed:  # times that go round in a cycle would pass for several cards' clocks
        steps_s = np.diff(times_s)
    back = min((steps_s < 0).sum(), (steps_s > 0).sum())  # a log may be sorted newest first
    if back > max(FEW_STEPS_BACK * (1 if are_guessed else len(cards)), MOST_STEPS_BACK * len(steps_s)):
        return f"The times turn back in {back} of {len(steps_s)} steps, so they are not a clock's"
    return pace


def _why_no_samplers_pace(steps_s: Array, are_of_means: bool) -> str | None:
    """Say why rows this far apart were more likely written as runs ended, than by a timer."""
    if not len(steps_s):
        return None
    step_s = float(np.median(steps_s))
    if step_s > (LONGEST_STEP_OF_MEANS_S if are_of_means else LONGEST_STEP_S):
        return f"The rows are {duration_text(step_s)} apart, so each may sum up a run"
    # Each step is compared with the next, since a sampler may change its interval. One gap spoils two such pairs.
    uneven = np.abs(np.diff(steps_s)) > CLOCK_TOLERANCE * np.minimum(steps_s[:-1], steps_s[1:])
    if uneven.sum() > max(2, len(uneven) / 2) and step_s > (SHORTEST_RUN_S if are_of_means else LONGEST_UNEVEN_STEP_S):
        return "The rows come at uneven times, so each may sum up a run"
    return None


def _are_lengths_of_runs(durations_s: Array, changes_s: Array, steps_s: Array) -> bool:
    """Whether durations are neither the time elapsed, nor the sampling interval, nor a setting of the whole log."""
    if np.isnan(durations_s).all() or (usual_s := np.nanmedian(durations_s)) < SHORTEST_RUN_S:
        return False
    step_s = np.median(np.abs(steps_s))
    # The steps are summed, since a clock in whole seconds does not move with every row.
    moving = (changes_s * np.sign(np.median(steps_s) or 1)) >= 0
    is_elapsed = _mostly(moving) and math.isclose(
        changes_s[moving].sum(), steps_s[moving].sum(), rel_tol=CLOCK_TOLERANCE
    )
    if is_elapsed or math.isclose(usual_s, step_s, rel_tol=CLOCK_TOLERANCE):
        return False
    return bool(usual_s < step_s) or (step_s >= SHORTEST_RUN_S and _mostly(np.abs(changes_s) > 0))


def _mostly(mask: Mask) -> bool:
    return bool(mask.sum() > MOST_ROWS * len(mask))


def _label_code(cell: str) -> float:
    text = cell.strip()
    return math.nan if _NO_LABEL.fullmatch(text) else float(hash(text) % 2**52)


def _seconds(cell: str) -> float:
    match = re.fullmatch(r"(\d{1,12}(?:[.,]\d+)?) ?s?", cell.strip())
    return float(match[1].replace(",", ".")) if match else math.nan


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
