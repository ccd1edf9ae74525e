"""Estimates a job's remaining work from the progress and the loss that it prints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpuco.learn.duration import Duration
from gpuco.model.job import Progress

POINTS_KEPT = 48
MIN_LOSSES = 4
EXPONENTS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5)
DELAYS = (0.0, 0.1, 0.3, 1.0)  # as shares of the steps seen
MAX_EXTRAPOLATION = 1000.0  # times the steps seen
AGREES_WITHIN, UNLIKE_BY = 2.5, 2.0  # factors
DOUBTFUL_SPREAD = 0.7
LOSS_FIT_SPREAD = 1.2  # on real curves it is often out by a factor of three


@dataclass
class Timing:
    """The points of a count that give its pace, each as steps done and seconds of work. It outlasts an agent."""

    total: float | None = None
    points: tuple[tuple[float, ...], ...] = ()  # the first two, and the last


class ProgressTracker:
    def __init__(self, until_loss: float | None, timing: Timing | None = None, is_adopted: bool = False) -> None:
        self.latest: Progress | None = None
        self.goal: float | None = None  # the step at which it should end
        self._until_loss, self._timing, self._is_adopted = until_loss, timing or Timing(), is_adopted
        self._losses: list[tuple[float, float]] = []

    def report(self, progress: Progress, worked_s: float) -> None:
        before, self.latest, timing = self.latest, progress, self._timing
        if progress.total != timing.total or (timing.points and progress.done < timing.points[-1][0]):
            timing.total, timing.points, self._losses = progress.total, (), []  # a new progress bar has started
        elif before and progress.done == before.done:
            return
        self.goal = progress.total
        at_s = self._likely_time_s(progress.done, worked_s) if self._is_adopted and not before else worked_s
        if at_s is not None and not (timing.points and progress.done == timing.points[-1][0]):
            timing.points = (*timing.points[:2], (progress.done, at_s))
        if self._until_loss is None or progress.loss is None:
            return
        self._losses.append((progress.done, progress.loss))
        if len(self._losses) > POINTS_KEPT:
            self._losses = self._losses[::2]
        if step := step_at_loss(self._losses, self._until_loss):
            self.goal = min(blend_with_doubling(step, progress.done), progress.total or math.inf)

    def left(self, worked_s: float, expected: Duration | None = None) -> Duration | None:
        """Return the work left, if the progress is known to cover the whole job.

        Where it gives no number of epochs, one that the job's command names counts if it agrees with `expected`.
        """
        if not (self.latest and self.latest.scope == "job"):
            return None
        if self.goal is not None:
            return self._left_until(self.goal, worked_s)
        if not (expected and expected.is_evidence):
            return None
        lefts = filter(None, (self._left_until(total, worked_s) for total in self._likely_totals()))
        errors = {abs(math.log((worked_s + left.seconds) / max(expected.seconds, 0.1))): left for left in lefts}
        return errors[min(errors)] if errors and min(errors) < math.log(AGREES_WITHIN) else None

    def doubtful_left(self, worked_s: float) -> Duration | None:
        """Return the work left if the progress did cover the whole job. It is shown, but nothing is decided on it."""
        goal = self.goal or max(self._likely_totals(), default=None)
        left = self._left_until(goal, worked_s) if goal else None
        return left and Duration(left.seconds, DOUBTFUL_SPREAD, "partial_progress")

    def _likely_time_s(self, done: float, worked_s: float) -> float | None:
        """Return when a count was reached that was printed while no agent ran. Taking it as new skews the pace."""
        if not (pace := self._pace()):
            return None
        last_done, last_s = self._timing.points[-1]
        return min(worked_s, max(last_s + (done - last_done) * pace[1], worked_s - pace[1]))

    def _likely_totals(self) -> list[int]:
        return [total for total in self.latest.likely_totals if total >= self.latest.done] if self.latest else []

    def _left_until(self, goal: float, worked_s: float) -> Duration | None:
        if not (pace := self._pace()):
            return None
        (steps, step_s), (last_done, last_s) = pace, self._timing.points[-1]
        left_s = (goal - last_done) * step_s - (worked_s - last_s)
        if left_s < -max(10.0, 2 * step_s):  # that progress did not cover the whole job
            return None
        by_loss = self.latest is not None and self.goal != self.latest.total
        spread = LOSS_FIT_SPREAD if by_loss else 0.05 + 0.3 * max(0.0, 1 - 3 * steps / goal)
        return Duration(max(left_s, 0.1), spread, "progress")

    def _pace(self) -> tuple[float, float] | None:
        """Return the steps that were timed, and the seconds for each.

        The first stretch is left out if it is unlike the rest: a resumed run leaps, and a new one warms up.
        """
        points = self._timing.points
        spans = [(points[-1][0] - done, points[-1][1] - at_s) for done, at_s in points[:2]]
        paces = [(steps, seconds / steps) for steps, seconds in spans if steps > 0 and seconds > 0]
        if len(paces) == 2:
            (first_done, first_s), (second_done, second_s) = points[:2]
            ratio = (second_s - first_s) / (second_done - first_done) / paces[1][1]
            return paces[0] if 1 / UNLIKE_BY < ratio < UNLIKE_BY else paces[1]
        return paces[0] if paces else None


def blend_with_doubling(fitted_step: float, done: float) -> float:
    """Blend the fitted step with twice `done`. The fit alone does worse, as real curves have sudden drops."""
    return done + math.sqrt(max(0.0, (fitted_step - done) * done))


def step_at_loss(losses: Sequence[tuple[float, float]], target: float) -> float | None:
    """Return the step at which a fit of `floor + scale * (step + delay) ** -exponent` reaches `target`, or None."""
    if len(losses) < MIN_LOSSES:
        return None
    last_step, last_loss = losses[-1]
    if last_loss <= target:
        return last_step
    best: tuple[float, float] | None = None
    for exponent in EXPONENTS:
        for delay in (1 + share * last_step for share in DELAYS):
            error, floor, scale = _fit_line([((step + delay) ** -exponent, loss, step + 1) for step, loss in losses])
            # The user expects the target to be reached, so a curve that levels off above it is the wrong one.
            if scale > 0 and floor < target and (best is None or error < best[0]):
                log_step = math.log(scale / (target - floor)) / exponent
                if log_step < math.log(MAX_EXTRAPOLATION * (last_step + 1)):
                    best = (error, math.exp(log_step) - delay)
    return best and max(best[1], last_step + 1)


def _fit_line(points: Sequence[tuple[float, float, float]]) -> tuple[float, float, float]:
    """Fit a line to (x, y, weight) points by least squares. Return the error, the intercept and the slope."""
    total = sum(weight for _, _, weight in points)
    mean_x = sum(x * weight for x, _, weight in points) / total
    mean_y = sum(y * weight for _, y, weight in points) / total
    xx = sum(weight * (x - mean_x) ** 2 for x, _, weight in points)
    xy = sum(weight * (x - mean_x) * (y - mean_y) for x, y, weight in points)
    slope = xy / xx if xx else 0.0
    return -slope * xy, mean_y - slope * mean_x, slope  # the error omits a term that is the same for every x
