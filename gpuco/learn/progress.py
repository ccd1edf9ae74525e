"""Estimates a job's remaining work from the progress and the loss that it prints.

- A *presumed* end counts if it agrees with `--estimate` or earlier runs, within a factor of AGREES_WITHIN. Without
  `--estimate`, it also counts once PRESUMED_FROM of it is done. An unnamed bar must then also have lasted
  LONE_BAR_S s, and earlier runs must not speak against it.
- A total of epochs that is only in the environment, the script or a config file counts only if it agrees so.
- *Doubtful* progress decides nothing. It is shown only if nothing better is known.
- The pace of a resumed run is measured from where it resumed.
- `--until-loss` fits a power law to the printed loss. The result is rough, since no fit foresees a drop in the learning
  rate. It does not end the job.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuco.learn.duration import Duration
from gpuco.model.job import Progress

POINTS_KEPT = 48
MIN_LOSSES = 4
EXPONENTS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5)
DELAYS = (0.0, 0.1, 0.3, 1.0)  # as shares of the steps seen
MAX_EXTRAPOLATION = 1000.0  # times the steps seen
AGREES_WITHIN, UNLIKE_BY = 2.5, 2.0  # factors
SEVERAL_RUNS = (3.0, 10.0)  # an estimate of fewer is only rough, and one of more is a loose bound
OVERRUN_S = 10.0
DOUBTFUL_SPREAD, PRESUMED_SPREAD = 0.7, 0.3
PRESUMED_FROM = 0.2  # of its total; a run that stops early, or by the clock, seldom gets as far
LEAST_CAP, CAP_SHOWN_FROM = 99_999, 0.02
LONE_BAR_S = 120.0  # an unnamed bar that has not lasted this long is more often an epoch than a job
ETA_SPREAD, ETA_PATIENCE_S = 0.3, 120.0
LOSS_FIT_SPREAD = 1.2  # on real curves it is often out by a factor of three


@dataclass
class Timing:
    """The points of a count that give its pace, each as steps done and seconds of work. It outlasts an agent."""

    total: float | None = None
    points: tuple[tuple[float, ...], ...] = ()  # the first two, and the last
    stride: float = 0.0  # the steps between the last two points


class OwnEta:
    """The time left that the program itself prints. Each is kept as its seconds, and the work done by then."""

    def __init__(self) -> None:
        self._latest: tuple[float, float] | None = None
        self._highest = (0.0, 0.0)

    def report(self, eta_s: float | None, worked_s: float) -> None:
        if eta_s is None:
            self._latest, self._highest = None, (0.0, 0.0)
        elif not self._latest or eta_s != self._latest[0]:
            self._latest = (eta_s, worked_s)
            self._highest = self._latest if eta_s > self._highest[0] else self._highest

    def left(self, worked_s: float, speed: float) -> Duration | None:
        if not self._latest:
            return None
        (eta_s, at_s), (highest_s, highest_at_s) = self._latest, self._highest
        since_s, left_s = at_s - highest_at_s, eta_s * speed - (worked_s - at_s)
        stands_still = since_s > ETA_PATIENCE_S and highest_s - eta_s < since_s / 4  # so it is a time of day
        return None if stands_still or left_s < -OVERRUN_S else Duration(max(left_s, 0.1), ETA_SPREAD, "progress")


class ProgressTracker:
    def __init__(self, until_loss: float | None, timing: Timing | None = None, is_adopted: bool = False) -> None:
        self.latest: Progress | None = None
        self.goal: float | None = None  # the step at which it should end
        self._until_loss, self._timing, self._is_adopted = until_loss, timing or Timing(), is_adopted
        self._losses: list[tuple[float, float]] = []
        self._eta = OwnEta()

    def report(self, progress: Progress, worked_s: float) -> None:
        before, self.latest, timing = self.latest, progress, self._timing
        self._eta.report(progress.eta_s, worked_s)
        if progress.total != timing.total or (timing.points and progress.done < timing.points[-1][0]):
            timing.total, timing.points, self._losses = progress.total, (), []  # a new progress bar has started
        elif before and progress.done == before.done:
            return
        self.goal = progress.total
        at_s = self._likely_time_s(progress.done, worked_s) if self._is_adopted and not before else worked_s
        if at_s is not None and not (timing.points and progress.done == timing.points[-1][0]):
            timing.stride = progress.done - timing.points[-1][0] if timing.points else 0.0
            timing.points = (*timing.points[:2], (progress.done, at_s))
        if self._until_loss is None or progress.loss is None:
            return
        self._losses.append((progress.done, progress.loss))
        if len(self._losses) > POINTS_KEPT:
            self._losses = self._losses[::2]
        if step := step_at_loss(self._losses, self._until_loss):
            self.goal = min(blend_with_doubling(step, progress.done), progress.total or math.inf)

    def left(self, worked_s: float, expected: Duration | None = None, speed: float = 1.0) -> Duration | None:
        """Return the work left by the job's count or by its own `eta`, if either covers the whole job.

        An end that is only presumed is weighed against `expected`, the run's length by other means, and does not count
        without it. `speed` is the job's work in each second of the clock.
        """
        by_count, by_eta = self._left_by_count(worked_s, expected), self._eta.left(worked_s, speed)
        return (by_eta or by_count) if self.latest and self.latest.is_presumed else (by_count or by_eta)

    def doubtful_left(self, worked_s: float) -> Duration | None:
        """Return the work left if the progress did cover the whole job. It is shown, but nothing is decided on it."""
        goal = self.goal or max(self._likely_totals(), default=None)
        left = self._left_until(goal, worked_s) if goal and not self._is_far_from_a_cap() else None
        return left and Duration(left.seconds, DOUBTFUL_SPREAD, "partial_progress")

    def whole_s(self) -> float | None:
        """Return how long the whole count takes, with the part that was done before a run was resumed."""
        pace = self._pace()
        return self.goal * pace[1] if pace and self.goal else None

    def _is_far_from_a_cap(self) -> bool:
        """Whether the total is so large, and so far off, that it probably stands for "until it is stopped"."""
        latest, goal = self.latest, self.goal or 0.0
        return bool(latest and latest.is_presumed and goal >= LEAST_CAP and latest.done < CAP_SHOWN_FROM * goal)

    def _left_by_count(self, worked_s: float, expected: Duration | None) -> Duration | None:
        latest = self.latest
        if not (latest and (latest.scope == "job" or latest.is_presumed)):
            return None
        if self.goal is None:
            return self._closest(self._likely_totals(), worked_s, expected)
        if not latest.is_presumed:
            return self._left_until(self.goal, worked_s)
        if not expected or (latest.scope == "part" and expected.source == "estimate"):
            return None
        left = self._closest([self.goal], worked_s, expected) if expected.is_reliable else None
        if not left and self._stands_alone(latest, expected):
            left = self._left_until(self.goal, worked_s)
        least_spread = PRESUMED_SPREAD if latest.scope == "job" else DOUBTFUL_SPREAD  # no card is kept idle for a bar
        return left and replace(left, spread=max(left.spread, least_spread))

    def _closest(self, totals: Sequence[float], worked_s: float, expected: Duration | None) -> Duration | None:
        """Return the work left until the total that agrees best with what is expected, if any agrees."""
        if not (expected and expected.is_evidence):
            return None
        lefts = filter(None, (self._left_until(total, worked_s) for total in totals))
        errors = {abs(math.log((worked_s + left.seconds) / max(expected.seconds, 0.1))): left for left in lefts}
        return errors[min(errors)] if errors and min(errors) < math.log(AGREES_WITHIN) else None

    def _stands_alone(self, latest: Progress, expected: Duration) -> bool:
        """Whether a presumed end counts although nothing agrees with it."""
        points = self._timing.points
        if not points or latest.done < PRESUMED_FROM * (latest.total or math.inf):
            return False
        if latest.scope == "job":
            return expected.source != "estimate"
        return points[-1][1] - points[0][1] >= LONE_BAR_S and not expected.is_reliable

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
        if left_s < -max(OVERRUN_S, 2 * step_s):  # that progress did not cover the whole job
            return None
        stride = min(self._timing.stride, goal - last_done)
        if stride > 0 and worked_s - last_s > stride * step_s:  # the next count is late, as behind a long validation
            slower_s = min((steps * step_s + worked_s - last_s) / (steps + stride), UNLIKE_BY * step_s)
            left_s = max(left_s, (goal - last_done - stride) * slower_s)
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


def may_be_one_of_several(run_s: float, estimate_s: float, earlier: Duration) -> bool:
    """Whether a user's estimate has room for several counts of this length, as a loop over seeds would need.

    The output cannot tell until the count starts again. Earlier runs that held no more than that settle it.
    """
    fewest, most = SEVERAL_RUNS
    was_alone = earlier.source == "history" and earlier.median_s < fewest * run_s
    return fewest * run_s <= estimate_s <= most * run_s and not was_alone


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
