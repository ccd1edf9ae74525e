"""Turns decisions into the lines that `why` prints."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from gpuco.common.units import counted
from gpuco.display import figures
from gpuco.display.job import BEING_ENDED
from gpuco.protocol.rows import shown_state
from gpuco.protocol.troubles import PRESENT_WARNINGS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import Decision, Explanation

WHY_LABELS = {"why_now": "why then:", "why_here": "why there:"}
OBVIOUS_CODES = ("only_choice", "first_of_equals")


def story_line(decision: Decision, when: str, with_subject: bool) -> str:
    if decision["topic"] in WHY_LABELS:
        return f"{' ' * len(when)}    {WHY_LABELS[decision['topic']]:<10} {decision['text']}"
    subject = "node: " if decision["gpu"] is None else f"GPU {decision['gpu']}: "
    subject = subject if decision["job"] is None else f"job {decision['job']}: "
    return f"{when}  {subject if with_subject else ''}{decision['text']}"


def dated_lines(decisions: list[Decision], with_subject: bool) -> Iterator[str]:
    for decision in decisions:
        yield story_line(decision, f"  {figures.moment(decision['at'], '%b %d %H:%M:%S')}", with_subject)


def why_lines(answer: Explanation) -> Iterator[str]:
    yield _headline(answer)
    if answer["blocked"]:
        yield f"  Waiting will not help: {answer['blocked']}."
    for card in answer["gpus"]:
        yield (label := f"  GPU {card['index']}  ") + card["text"]
        yield from (" " * len(label) + detail for detail in card["details"])
    width = max((len(node["name"]) for node in answer.get("nodes", ())), default=0)
    yield from (f"  {node['name']:{width}}  {node['text']}" for node in answer.get("nodes", ()))
    yield from dated_lines(_without_repeated_ending(answer["decisions"]), with_subject=False)
    if saving := figures.power_saving(answer):
        yield f"  Power limit: {saving}"
    yield from (f"  GPU {alert['gpu']}: {alert['text']}" for alert in answer["alerts"])
    yield from (f"  Warning: {each['text']}" for each in answer["warnings"] if each["code"] in PRESENT_WARNINGS)
    if answer["work_left"]:
        yield f"  Work left, at full speed: {figures.estimate(answer['work_left'])}"


def _without_repeated_ending(decisions: list[Decision]) -> list[Decision]:
    """Drop the repetition where a rule notes why it ends a job, and the job's end gives the same reason."""
    return [
        each
        for each, following in itertools.zip_longest(decisions, decisions[1:])
        if not (following and following["state"] and each["topic"] == "note" and each["text"] == following["text"])
    ]


def _headline(answer: Explanation) -> str:
    known_class = "" if answer["class"] == "unknown" else f", {answer['class']}"
    subject = f"Job {answer['id']} ({answer['name']}{known_class})"
    if answer["reason_code"] == "over_user_limit":
        return f"{subject} {answer['reason']}."
    if answer["state"] == "queued" and answer["jobs_ahead"] is not None:
        cards_tell_all = any(card["code"] != "free" for card in answer["gpus"])
        ahead = f"behind {counted(answer['jobs_ahead'], 'job')}" if answer["jobs_ahead"] else "first in line"
        ahead = "overdue, so it goes next" if answer["is_overdue"] else ahead
        if answer["expected_start_at"] and answer["now"]:
            times = answer["expected_start_low_at"], answer["expected_start_high_at"]
            ahead += f", expected to start in about {figures.wait(answer['now'], answer['expected_start_at'], *times)}"
        return f"{subject} is waiting, {ahead}" + ("." if cards_tell_all else f": {answer['reason'].rstrip('.')}.")
    if answer["state"] == "queued" and answer.get("nodes"):
        return f"{subject} is waiting for a node."
    if "nodes" in answer and answer["state"] in ("queued", "running", "paused"):
        return f"{subject} is {shown_state(answer)}: {answer['reason']}."
    if answer["state"] in ("queued", "held", "paused"):
        return f"{subject} is {answer['reason']}."
    if answer["state"] == "running" and answer["reason_code"] in BEING_ENDED:
        return f"{subject} is ending: {answer['reason']}."
    if answer["reason_code"] == "stopped_early":
        return f"{subject} was stopped early."
    verb = {"running": "is running", "done": "is done", "failed": "failed", "cancelled": "was cancelled"}
    return f"{subject} {verb[answer['state']]}."
