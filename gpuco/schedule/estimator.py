"""Estimates each job's behaviour from its request, from earlier runs, and from the jobs that run now."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from gpuco.learn.arguments import differ_in_size, work_counts, work_ratio
from gpuco.learn.classify import LIGHT_BELOW_PCT
from gpuco.learn.duration import ENDLESS, SHORTEST_S, UNKNOWN_DURATION, Duration
from gpuco.learn.kinds import Estimate
from gpuco.learn.past_memory import PastMemory
from gpuco.learn.progress import may_be_one_of_several
from gpuco.learn.slowdown import stretch
from gpuco.learn.tree import requested_resources
from gpuco.learn.usage import MIN_WORK_S
from gpuco.model.job import Job, Kind
from gpuco.model.profile import Usage, Verdict
from gpuco.schedule.state.attempt import Attempt
from gpuco.schedule.state.claims import OwnPeak
from gpuco.schedule.state.needs import JobEstimate, RunningNeeds
from gpuco.schedule.state.node import Node

SHORT_MEASUREMENT_S = 30.0  # earlier runs outweigh a measurement shorter than this
SIBLINGS_CONSULTED = 3  # the oldest, which have shown the most
ESTIMATE_SPREAD, SIBLING_SPREAD, EARLIER_ATTEMPT_SPREAD = 0.4, 0.4, 0.2
STALLED_FOR_S = 3600.0  # the least that a stalled job is assumed to stay
NOTICEABLE_CHANGE = 0.1  # in the logarithm of a run time


class Estimator:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._expected: dict[int, tuple[Job, Estimate, Duration]] = {}
        self._behaviours: dict[int, Estimate] = {}
        self._left: dict[int, Duration] = {}
        self._by_user: dict[str | None, Duration | None] = {}

    def invalidate_cache(self) -> None:
        """Forget the estimates. Call it whenever the node's state has changed."""
        self._expected, self._behaviours, self._left, self._by_user = {}, {}, {}, {}

    def expect(self, job: Job) -> Estimate:
        """Return what a job is expected to do from its next start."""
        return self._estimate_and_whole_run(job)[0]

    def needs(self, job: Job) -> JobEstimate:
        return JobEstimate(job, self.expect, self._node.config.sharing)

    def running_needs(self, attempt: Attempt) -> JobEstimate:
        worked_s, left_s, footprint = self.worked_s(attempt), self.left(attempt).median_s, attempt.meter.footprint
        estimate = self.behaviour(attempt)
        to_come_mib = 0.0 if attempt.job.request.has_no_end else footprint.growth_mib_s * left_s
        own = OwnPeak(attempt.meter.peak_mib or 0, footprint.is_settled, to_come_mib)
        if (cpus := attempt.meter.watch.cpus).seconds >= SHORT_MEASUREMENT_S:
            estimate = replace(estimate, busy_cpus=cpus.value)
        run_s = worked_s + (left_s if self.left(attempt).is_evidence else 0.0)
        run_s = 0.0 if attempt.rests else max(run_s, attempt.limited_s(self._node.now))
        return RunningNeeds(attempt.job, estimate, self._node.config.sharing, run_s, own)

    def usage(self, attempt: Attempt, ended: bool = False) -> Usage:
        """Return a job's usage so far, with its class taken from the strongest evidence."""
        usage = _measured(attempt, ended)
        return replace(
            usage,
            gpu_s=self._node.accounts.job_s(attempt.job.id, self._node.now),
            suspended_s=attempt.suspended_s(self._node.now) or None,
            verdict=self._strongest_verdict(attempt, usage.verdict),
        )

    def _strongest_verdict(self, attempt: Attempt, measured: Verdict) -> Verdict:
        expected = self.expect(attempt.job).verdict
        if expected.source == "declared" or (expected.source != "none" and self.is_doubtful(attempt, measured)):
            return expected
        return measured

    def is_doubtful(self, attempt: Attempt, verdict: Verdict) -> bool:
        """Whether the attempt's own measurement is less reliable than earlier runs."""
        meter = attempt.meter
        if verdict.job_class == "unknown" or (meter.disturbed and meter.utilization.seconds < SHORT_MEASUREMENT_S):
            return True
        # Any job looks light while its neighbours slow it down.
        looks_light = (
            verdict.job_class == "light"
            and (meter.utilization.value or 0.0) * self._stretch(attempt) >= LIGHT_BELOW_PCT
        )
        return looks_light and self.expect(attempt.job).verdict.job_class not in ("light", "unknown")

    def behaviour(self, attempt: Attempt) -> Estimate:
        """Return the estimate of a running job, corrected by its measurements."""
        if attempt.job.id not in self._behaviours:
            expected = self.expect(attempt.job)
            if (verdict := self._strongest_verdict(attempt, _measured(attempt).verdict)) is not expected.verdict:
                expected = replace(expected, verdict=verdict)
            self._behaviours[attempt.job.id] = self._as_measured(expected, attempt)
        return self._behaviours[attempt.job.id]

    def worked_s(self, attempt: Attempt) -> float:
        """Return how long the attempt's work so far would have taken alone on the fastest card."""
        node = self._node
        speed = min(map(node.speed_of, node.cards_of(attempt)), default=1.0)
        lost_s = attempt.meter.pace.lost_s + attempt.suspended_s(node.now)
        return max(0.0, node.now - attempt.started_at - lost_s) * speed / self._stretch(attempt)

    def left(self, attempt: Attempt) -> Duration:
        """Return the attempt's remaining work, in the same unit as `worked_s`, unless it `includes_contention`."""
        if attempt.job.id not in self._left:
            self._left[attempt.job.id] = self._compute_left(attempt).within(self._allowed_s(attempt))
        return self._left[attempt.job.id]

    def left_to_show(self, attempt: Attempt) -> Duration:
        """Return `left`, or where that is a mere guess, what progress of doubtful scope suggests."""
        left = self.left(attempt)
        is_guess = not (left.is_evidence or attempt.job.request.has_no_end or attempt.is_stalled)
        if is_guess and (doubtful := attempt.progress.doubtful_left(self.worked_s(attempt))):
            return doubtful.times(self._stretch(attempt)).within(self._allowed_s(attempt))
        return left

    def _compute_left(self, attempt: Attempt) -> Duration:
        worked_s, whole = self.worked_s(attempt), self._estimate_and_whole_run(attempt.job)[1]
        if whole.is_endless:
            return whole
        if attempt.is_stalled:  # neither its progress nor its estimate says when it will end
            return Duration(max(worked_s, STALLED_FOR_S), UNKNOWN_DURATION.spread, "elapsed")
        done_s = self._credited_s(attempt.job, whole)
        passed_s = worked_s * self._stretch(attempt) if whole.includes_contention else worked_s
        return self._left_by_progress(attempt, whole, done_s) or whole.left_after(done_s + passed_s)

    def _left_by_progress(self, attempt: Attempt, whole: Duration, done_s: float) -> Duration | None:
        """Return the work left at the pace that the job has shown beside its neighbours."""
        worked_s, stretched = self.worked_s(attempt), self._stretch(attempt)
        expected = whole.left_after(done_s).times(1 / stretched if whole.includes_contention else 1)
        speed = min(1.0, worked_s / max(1.0, attempt.limited_s(self._node.now))) or 1.0
        if not (left := attempt.progress.left(worked_s, expected, speed)):
            return None
        run_s = max(done_s + worked_s + left.seconds, attempt.progress.whole_s() or 0.0) * stretched
        estimate_s = attempt.job.request.estimate_s
        if estimate_s and may_be_one_of_several(run_s, estimate_s, self._node.knowledge.estimate(attempt.job).duration):
            return None
        return left.times(stretched)

    def _allowed_s(self, attempt: Attempt) -> float:
        return max(0.0, attempt.time_limit_s - attempt.limited_s(self._node.now))

    def user_duration(self, user: str | None) -> Duration | None:
        """Return the run time of the user's GPU jobs, or of everyone's. Return None until one has ended."""
        if user not in self._by_user:
            run_times = self._node.knowledge.users.run_times(user)
            mean = run_times.left_after(0.0, "user")
            # One quick crash must not make a user's sweep look short. Everyone's mean is left as it is, or a newcomer
            # would rank behind each of the jobs that it was taken from.
            if user is not None and mean and mean.seconds < UNKNOWN_DURATION.seconds:
                with_default = replace(run_times, ended_s=(*run_times.ended_s, UNKNOWN_DURATION.seconds))
                mean = with_default.left_after(0.0, "user")
            self._by_user[user] = mean
        return self._by_user[user]

    def sibling_evidence(self) -> dict[Kind, list[object]]:
        """Summarise what the running jobs show about their kinds, coarsely enough that it seldom changes."""
        evidence: dict[Kind, list[object]] = {}
        for attempt in self._working():
            known, facts = self._node.knowledge.estimate(attempt.job), evidence.setdefault(attempt.job.kind, [])
            if known.peak_mib is None and attempt.meter.footprint.is_settled:
                facts.append((attempt.job.id, attempt.meter.footprint.grown_to_mib))
            if not known.duration.is_evidence:
                worked_s = self.worked_s(attempt)
                left = self._left_as_sibling(attempt)
                facts.append(
                    (attempt.job.id, bool(left), coarse(max(60.0, worked_s + (left.seconds if left else 0.0))))
                )
        return evidence

    def _estimate_and_whole_run(self, job: Job) -> tuple[Estimate, Duration]:
        cached = self._expected.get(job.id)
        if cached is None or cached[0] is not job:
            cached = self._expected[job.id] = (job, *self._compute_estimate(job))
        return cached[1:]

    def _compute_estimate(self, job: Job) -> tuple[Estimate, Duration]:
        estimate, request = self._node.knowledge.estimate(job), job.request
        if request.declared_class:
            estimate = replace(
                estimate, verdict=Verdict(request.declared_class, 1.0, "declared", "declared with --class")
            )
        if estimate.peak_mib is None and request.gpus == 1:
            estimate = self._with_siblings_memory(job, estimate)
        whole = self._whole_run(job, estimate.duration)
        duration = whole.left_after(self._credited_s(job, whole)).within(request.time_limit_s or math.inf)
        return estimate if duration is estimate.duration else replace(estimate, duration=duration), whole

    def claimed_s(self, job: Job) -> float | None:
        """Return the length of the whole run by its user's word, where other users are affected by that."""
        if not self._node.has_users:
            return None
        whole = self._at_face_value(job, self._node.knowledge.estimate(job).duration)
        return max(whole.seconds, SHORTEST_S) if whole.is_claimed else None

    def _whole_run(self, job: Job, from_history: Duration) -> Duration:
        """Estimate the whole run. A claim gives way to a longer measured time as far as its user has lost credit."""
        whole, weight = (
            self._at_face_value(job, from_history),
            self._node.knowledge.users.credit_of(job.kind.user).weight,
        )
        if weight == 1 or not whole.is_claimed:
            return whole
        measured = from_history if from_history.is_evidence else self._guess(job)
        if measured.seconds <= whole.seconds:
            return whole
        seconds = whole.seconds**weight * measured.seconds ** (1 - weight)
        return Duration(seconds, max(whole.spread, measured.spread), "discounted") if weight else measured

    def _at_face_value(self, job: Job, from_history: Duration) -> Duration:
        """Estimate the whole run from the first known: progress, `--estimate`, earlier runs, a sibling, a guess."""
        if job.request.has_no_end:
            return ENDLESS
        if job.whole_run_s:
            return Duration(job.whole_run_s, EARLIER_ATTEMPT_SPREAD, "progress")
        if job.request.estimate_s:
            return Duration(job.request.estimate_s, ESTIMATE_SPREAD, "estimate")
        if from_history.is_evidence:
            return from_history
        guess, counts = self._guess(job), work_counts(job.arguments)
        for sibling in itertools.islice(self._siblings(job), SIBLINGS_CONSULTED):
            worked_s, ratio = self.worked_s(sibling), work_ratio(counts, work_counts(sibling.job.arguments))
            if left := self._left_as_sibling(sibling):
                return Duration((worked_s + left.seconds) * ratio, max(SIBLING_SPREAD, left.spread), "sibling")
            if 2 * worked_s * ratio > guess.seconds:
                guess = Duration(2 * worked_s * ratio, 1.0, "elapsed")
        return guess

    def _left_as_sibling(self, attempt: Attempt) -> Duration | None:
        """Return what the attempt's output alone says. Its other estimates may rest on the job that asks."""
        return attempt.progress.left(self.worked_s(attempt), UNKNOWN_DURATION)

    def _guess(self, job: Job) -> Duration:
        """Guess the run time of a kind that has never run, from its user's jobs, or for a new user from everyone's."""
        knowledge = self._node.knowledge
        if job.request.gpus and (by_user := self.user_duration(job.kind.user)):
            return by_user
        if knowledge.tree:
            return knowledge.tree.predict(job.kind, requested_resources(job.request))
        return (self.user_duration(None) if job.request.gpus else None) or UNKNOWN_DURATION

    def _with_siblings_memory(self, job: Job, estimate: Estimate) -> Estimate:
        """Count the settled peaks of running jobs of its kind and its size as those of earlier runs."""
        peaks_mib = [
            each.meter.peak_mib
            for each in self._siblings(job)
            if each.meter.footprint.is_settled and each.meter.footprint.worked_s and each.meter.peak_mib
            if len(each.gpus) == 1 and not differ_in_size(job.arguments, each.job.arguments)
        ]
        if not peaks_mib:
            return estimate
        past = estimate.past_memory
        peaks_mib += [past.peak_mib or 0] * past.runs if not past.may_be_larger else []
        return replace(estimate, past_memory=PastMemory(max(peaks_mib), len(peaks_mib), False, past.ran_out))

    def _working(self) -> Iterator[Attempt]:
        """Return the attempts that say something of other jobs. A stalled one does not."""
        return (attempt for attempt in self._node.running.values() if not attempt.is_stalled)

    def _siblings(self, job: Job) -> list[Attempt]:
        of_its_kind = (a for a in self._working() if a.job.kind == job.kind and a.job.id != job.id)
        return [a for a in of_its_kind if a.job.request.is_service == job.request.is_service]

    def _as_measured(self, estimate: Estimate, attempt: Attempt) -> Estimate:
        meter = attempt.meter
        if meter.utilization.seconds < (SHORT_MEASUREMENT_S if estimate.utilization is not None else MIN_WORK_S):
            # It has never had its card to itself, or never used it.
            shown_pct = meter.footprint.usual_pct
            return estimate if shown_pct is None else replace(estimate, rough_utilization=shown_pct / 100)
        return replace(
            estimate,
            power_w=meter.power_w.value,
            power_limit_w=None,
            utilization=min(1.0, (meter.utilization.value or 0.0) / 100 * self._stretch(attempt)),
            memory_utilization=(meter.memory_utilization.value or 0.0) / 100,
            most_pressure=estimate.most_pressure if (seen := meter.pace.most_pressure) is None else seen,
            setup_s=estimate.setup_s if meter.setup_s is None else meter.setup_s,
        )

    def _stretch(self, attempt: Attempt) -> float:
        """Return the factor by which jobs on other cards have slowed the attempt."""
        return stretch(self._node.knowledge.slowdowns.contention, attempt.meter.pace.pressure.value or 0.0)

    @staticmethod
    def _credited_s(job: Job, whole: Duration) -> float:
        """Return the work of earlier attempts to subtract from the whole run. It is 0 if that is only a default."""
        return job.done_before_s if whole.is_evidence or whole.run_times else 0.0


def coarse(seconds: float) -> int:
    """Round a run time to a logarithmic step of about 10%."""
    return round(math.log(max(seconds, 1.0)) / NOTICEABLE_CHANGE)


def _measured(attempt: Attempt, ended: bool = False) -> Usage:
    return attempt.meter.usage(ended) if attempt.gpus else Usage(Verdict(evidence="it uses no GPU"))
