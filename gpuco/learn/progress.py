"""Estimates a job's remaining work from the progress and the loss that it prints."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpuco.learn.duration import Duration
from gpuco.model.job import Progress

POINTS_KEPT = 48
MIN_LOSSES = 4
EXPONENTS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5)
DELAYS = (0.0, 0.1, 0.3, 1.0)  # as shares of the steps seen
MAX_EXTRAPOLATION = 1000.0  # times the steps seen
LOSS_FIT_SPREAD = 1.2  # on real curves it is often out by a factor of three


class ProgressTracker:
    def __init__(self, until_loss: float | None) -> None:
        self.latest: Progress | None = None
        self.goal: float | None = None  # the step at which it should end
        self._until_loss = until_loss
        self._first = self._last = (0.0, 0.0)  # steps done, and seconds of work
        self._losses: list[tuple[float, float]] = []

    def report(self, progress: Progress, worked_s: float) -> None:
        before = self.latest
        if before is None or progress.done < before.done or progress.total != before.total:
            self._first, self._losses = (progress.done, worked_s), []  # a new progress bar has started
        elif progress.done == before.done:
            return
        self.latest, self._last, self.goal = progress, (progress.done, worked_s), progress.total
        if self._until_loss is None or progress.loss is None:
            return
        self._losses.append((progress.done, progress.loss))
        if len(self._losses) > POINTS_KEPT:
            self._losses = self._losses[::2]
        if step := step_at_loss(self._losses, self._until_loss):
            self.goal = min(blend_with_doubling(step, progress.done), progress.total or math.inf)

    def left(self, worked_s: float) -> Duration | None:
        steps, seconds = (last - first for first, last in zip(self._first, self._last, strict=True))
        if self.goal is None or steps <= 0 or seconds <= 0:
            return None
        left_s = (self.goal - self._last[0]) * seconds / steps - (worked_s - self._last[1])
        if left_s < -max(10.0, 2 * seconds / steps):  # that progress bar did not cover the whole job
            return None
        by_loss = self.latest is not None and self.goal != self.latest.total
        return Duration(
            max(left_s, 0.1),
            LOSS_FIT_SPREAD if by_loss else 0.05 + 0.3 * max(0.0, 1 - 3 * steps / self.goal),
            "progress",
        )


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
