"""Presents the story of each simulated job, for `simulate --details`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuco.cli import output
from gpuco.cli.analysis.simulate_json import SimulatedJob
from gpuco.cli.table import print_table
from gpuco.common.units import ESTIMATE_SOURCES, duration_text
from gpuco.protocol.reasons import because
from gpuco.sim.stories import Story

DIGITS = 6  # of a second; the simulation is no finer


def story_json(story: Story) -> SimulatedJob:
    job = story.sim_job.job
    told: SimulatedJob = {
        "id": story.id,
        "name": job.name,
        "user": job.kind.user,
        "at_s": round(job.submitted_at, DIGITS),
        "state": story.state,
        "metrics": story.metrics,
        "attempts": [
            {
                "gpus": list(attempt.gpus),
                "start_s": round(attempt.start_s, DIGITS),
                "end_s": attempt.end_s and round(attempt.end_s, DIGITS),
                "out_of_memory": attempt.out_of_memory,
                "reason": {"code": attempt.reason.code, "text": attempt.reason.text} if attempt.reason else None,
            }
            for attempt in story.attempts
        ],
        "warnings": [
            {"code": warning.reason.code, "t_s": round(warning.t_s, DIGITS), "text": warning.reason.text}
            for warning in story.warnings
        ],
        "time_left": [(round(t_s, DIGITS), round(left_s, DIGITS), source) for t_s, left_s, source in story.time_left],
    }
    return told if story.node is None else {**told, "node": story.node}


def print_stories(title: str, stories: Sequence[Story]) -> None:
    output.say(title, style="bold")
    for story in stories:
        job = story.sim_job.job
        whose = f"{job.kind.user}'s " if job.kind.user else ""
        where = "" if story.node is None else f", on node {story.node}"
        output.say("", f"Job {story.id}, {whose}{job.name}{where}: {story.state}")
        events = [(f"  {_clock_text(at_s)}", text) for at_s, text in sorted(_events(story), key=lambda each: each[0])]
        print_table(("", ""), [*events, *((f"  {name}", text) for name, text in _findings(story))])
    output.say("")


def _events(story: Story) -> Iterator[tuple[float, str]]:
    waiting_since_s = story.sim_job.job.submitted_at
    yield waiting_since_s, "submitted"
    for warning in story.warnings:
        yield warning.at_s, f"warning: {warning.reason.text}"
    for attempt in story.attempts:
        waited_s = max(0.0, attempt.start_s - waiting_since_s)
        yield attempt.start_s, because("started", gpus=list(attempt.gpus), waited_s=waited_s).text
        if attempt.end_s is not None and attempt.reason:
            waiting_since_s = attempt.end_s
            cause = "its simulated card had no room: " if attempt.out_of_memory else ""
            yield attempt.end_s, cause + attempt.reason.text


def _findings(story: Story) -> Iterator[tuple[str, str]]:
    half_s = story.sim_job.workload.work_s / 2
    for check in [check for check in story.time_left if check.t_s == half_s][:1]:
        is_told = check.source == "estimate" and story.sim_job.is_length_told
        source = "this baseline is told its true length" if is_told else ESTIMATE_SOURCES[check.source]
        truly = duration_text(story.sim_job.work_s / 2)
        yield "half-way", f"{duration_text(check.left_s)} left ({source}); truly {truly}"
    if metrics := story.metrics:
        values = (f"{name}={'not finite' if value is None else format(value, 'g')}" for name, value in metrics.items())
        yield "metrics", ", ".join(values)


def _clock_text(at_s: float) -> str:
    minutes, seconds = divmod(round(at_s), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
