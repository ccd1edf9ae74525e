"""Judges the runs of a sweep: by which metric, in which order, and which few metrics are worth a column."""

from __future__ import annotations

import functools
import re
from collections import namedtuple

from gpuco.common.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Literal, NamedTuple, TypedDict, TypeVar

    from gpuco.protocol.replies.jobs import CodedText, ShownState
    from gpuco.protocol.replies.runs import RunView

    Direction = Literal["min", "max"]

    class Run(TypedDict):
        """What a ranking reads of a job. A `JobView` is one."""

        state: ShownState
        metrics: dict[str, float | None]
        warnings: list[CodedText]

    AnyRun = TypeVar("AnyRun", bound=Run)

    class Goal(NamedTuple):
        metric: str
        direction: Direction

else:
    Goal = namedtuple("Goal", "metric direction")  # importing `typing` would slow `results` and `status`

MAIN_METRICS = 4

_LOWER_IS_BETTER = re.compile(r"loss|err(or)?|r?mse|mae|mape|nll|perplexity|ppl|bp[bc]|[wc]er|fid|lpips")
_HIGHER_IS_BETTER = re.compile(
    r"acc(uracy)?\d*|top\d+|f1|auc|auroc|map\d*|m?iou|dice|bleu\d*|rouge\w*|psnr|ssim|ndcg|mrr|r2|reward"
)
_PARTIAL_SCORES = {"precision", "recall", "top5", "acc5"}  # higher is better, but they seldom choose a model
# With one of these a name is about a score or a loss, and is not one: `loss_scale`, `acc_std`, `best_acc_epoch`.
_NOT_A_SCORE = re.compile(r"std(ev|err)?|var|scale|weight|coeff?|time|grad|norm|count|num|neg(ative)?|delta|diff|gap")
_COUNTERS = {"epoch", "epochs", "step", "steps", "iter", "iteration", "it", "batch", "lr", "seed"}
_SPLITS = (  # in the order in which they should choose a run
    {"val", "valid", "validation", "dev", "eval", "evaluation"},
    {"test", "testing"},
)
_TRAINING = {"train", "training", "trn"}
_UNMARKED, _TRAINED_ON = len(_SPLITS), len(_SPLITS) + 1
_WHOLE_LOSS = {"loss", "total", "avg", "mean", "epoch", "step"}.union(_TRAINING, *_SPLITS)


@functools.cache
def direction_of(name: str) -> Direction | None:
    """Return whether a metric is better when lower or when higher, if its name says so."""
    words = _words(name)
    if any(map(_NOT_A_SCORE.fullmatch, words)) or ("best" in words and _COUNTERS.intersection(words)):
        return None
    if any(map(_LOWER_IS_BETTER.fullmatch, words)):  # first, for `dice_loss` and `top1_error`
        return "min"
    return "max" if any(map(_HIGHER_IS_BETTER.fullmatch, words)) or _PARTIAL_SCORES.intersection(words) else None


def parse_goal(text: str) -> Goal | None:
    """Read METRIC:min or METRIC:max."""
    metric, _, direction = text.rpartition(":")
    return Goal(metric, "min" if direction == "min" else "max") if metric and direction in ("min", "max") else None


def typed_goal(text: str) -> Goal:
    """Read a goal as a user gives it. A name such as val_loss says by itself which is better."""
    name, _, direction = text.rpartition(":")
    if goal := parse_goal(f"{name.strip()}:{direction.strip().lower()}"):
        return goal
    if ":" not in text and (implied := direction_of(text)):
        return Goal(text, implied)
    raise InputError(f"{text!r} is not a metric and a direction, such as val_loss:min or acc:max.")


def default_goal(runs: Sequence[RunView]) -> Goal | None:
    """Return what to judge a sweep by.

    A sweep is judged by the metric of its `--stop-early`. Otherwise it is a score or a loss of the validation data,
    then of the test data, and then one that names no data, such as `loss`. For the same data, a score goes before a
    loss. A metric that is marked `train` never counts. If none is left, give `--best METRIC:max`.
    """
    names, stop_early = metric_names(runs), next((run["stop_early"] for run in runs if run["stop_early"]), "")
    if (asked := parse_goal(stop_early)) and asked.metric in names:
        return asked
    for name in sorted(names, key=_importance):
        if (direction := direction_of(name)) and _split(name) != _TRAINED_ON:
            return Goal(name, direction)
    return None


def is_not_finite(run: Run) -> bool:
    """Return whether the run's loss has become NaN or infinite."""
    if run["warnings"] and any(warning["code"] == "not_finite" for warning in run["warnings"]):
        return True
    # An earlier release gave no warning. A `val_loss` beside a finite loss may be NaN for lack of validation data.
    metrics = run["metrics"]
    return None in metrics.values() and {value for name, value in metrics.items() if _is_whole_loss(name)} == {None}


def is_spoiled(run: Run) -> bool:
    """Return whether the run failed or went NaN, so that its numbers must not win."""
    return run["state"] == "failed" or is_not_finite(run)


def ranked(runs: Iterable[AnyRun], goal: Goal | None) -> list[AnyRun]:
    """Order runs from best to worst, then those without a value, and last those that failed or went NaN.

    A run's value is the last of the goal's metric. Equal runs keep their order.
    """

    def key(run: AnyRun) -> tuple[bool, bool, float]:
        value = None if goal is None else run["metrics"].get(goal.metric)
        sign = -1 if goal and goal.direction == "max" else 1
        return is_spoiled(run), value is None, sign * (value or 0.0)

    return sorted(runs, key=key)


def best_run(runs: Iterable[AnyRun], goal: Goal) -> AnyRun | None:
    """Return the run with the best last value, unless none that is sound has one."""
    sound = [run for run in runs if run["metrics"].get(goal.metric) is not None and not is_spoiled(run)]
    return ranked(sound, goal)[0] if sound else None


def metric_names(runs: Iterable[Run]) -> list[str]:
    """Return the name of every metric, in the order in which they first appear."""
    names: dict[str, float | None] = {}
    for run in runs:
        names.update(run["metrics"])
    return list(names)


def main_metrics(runs: Iterable[Run], goal: Goal | None = None, most: int = MAIN_METRICS) -> list[str]:
    """Return the few metrics that matter most: the goal's, held-out scores and losses, training's, and then others."""
    first = goal.metric if goal else None
    return sorted(metric_names(runs), key=lambda name: (name != first, _importance(name)))[:most]


def _importance(name: str) -> tuple[bool, bool, int, bool, int]:
    """Return a key that sorts the most telling name first."""
    words, direction = _words(name), direction_of(name)
    is_minor = bool(_PARTIAL_SCORES.intersection(words) if direction else _COUNTERS.intersection(words))
    # Of two names of one sort, the shorter is the whole: `val_loss` before `val_box_loss`.
    return direction is None, is_minor, _split(name), direction == "min", len(words)


def _split(name: str) -> int:
    words = _words(name)
    if _TRAINING.intersection(words):
        return _TRAINED_ON
    return next((at for at, marks in enumerate(_SPLITS) if marks.intersection(words)), _UNMARKED)


def _is_whole_loss(name: str) -> bool:
    """A part of a loss, such as `mask_loss`, is NaN in a healthy run whose batch had nothing for it."""
    return "loss" in _words(name) and _WHOLE_LOSS.issuperset(_words(name))


@functools.cache
def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    return re.findall(r"[^\W_]+", re.sub(r"\b(top|acc)[-_ @](?=\d)", r"\1", spaced.replace("_", " ")))
