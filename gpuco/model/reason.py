"""A reason is a code and its facts. This is the one place where they become words."""

from __future__ import annotations

import string
from dataclasses import dataclass
from typing import Any

from gpuco.model.units import counted, duration_text, memory_text

WORDING = {
    # Why a card is not taken
    "lost": "lost: {problem}",
    "denied": "not accessible: {problem}",
    "excluded": "left out by the config",
    "no_reading": "waiting for a fresh reading",
    "running": "running {jobs:jobs}",
    "stray": "in use by job {job}, which was not given this card",
    "releasing": "waiting for job {job}'s memory to be freed",
    "outside_active": "in use outside gpuco: pid {pid} is active",
    "outside_large": "in use outside gpuco: pid {pid} holds {used_mib:memory}",
    "outside_exclusive": "in use outside gpuco: pid {pid}, and the card takes one process only",
    "outside_hidden": "in use by a process that NVML does not identify",
    "near_limit": "cooling: {temperature_c:celsius}, near its hard limit of {limit_c:celsius}",
    "not_asked_for": "not among the cards asked for",
    "mig_instance": "a MIG instance, which a multi-GPU job cannot use",
    "too_small": "needs {need_mib:memory}, has {capacity_mib:memory} in all",
    "short_of_memory": "needs {need_mib:memory}, has {free_mib:memory} free",
    "reserved": "reserved for job {job}, which needs {gpus:gpus}",
    "free": "free",
    # Cooldowns
    "cooling": "cooling: {temperature_c:celsius}, throttled for {throttled_s:duration}; "
    "resumes at {resume_c:celsius} or in {left_s:duration}",
    "levelling": "cooling: {temperature_c:celsius}; every job starts from {resume_c:celsius}, "
    "or in {left_s:duration} at the latest",
    "resting": "resting: the policy's fixed rest ends in {left_s:duration}",
    "cooled": "cooldown over after {rested_s:duration}, at {temperature_c:celsius}",
    # Why a job waits
    "no_card": "waiting for {gpus:gpus}; {usable} free for it",
    "no_cpu_slot": "all {slots} slots for CPU jobs are taken",
    "one_at_a_time": "the policy runs one job at a time, and job {job} is running",
    "card_blocked": "GPU {gpu}: {why}",
    "cannot_run": "it no longer fits this node. {problem}",
    "its_turn": "waiting for its turn",
    # Why a job went next
    "oldest": "it was the oldest job that could start",
    "priority": "its priority of {priority} came first",
    "overdue": "it had been overtaken {times:times}, and may be no more",
    "try_unknown": "its kind was new, and one run tells about the {others} more that wait",
    "cool_after_hot": "a cool job after a hot one lets the card recover for free",
    "hot_after_cool": "the card had cooled, so it was a hot job's turn",
    "memory_turn": "no other memory-intensive job was running",
    "avoids_contention": "job {job} would have contended for memory with {rivals:jobs}",
    "instead_of_idling": "job {job} is hot and had to wait for a cooler card; this one could run meanwhile",
    "others_blocked": "job {job}, which is older, could not start",
    # Why on those cards
    "only_choice": "no other card was free for it",
    "asked_for": "those were the cards asked for",
    "first_of_equals": "the free cards were equally good, so it took the first",
    "most_headroom": "it had the best thermal position: {headroom_c:celsius} of headroom, {hot} hot neighbours",
    "best_forecast": "its thermal model forecast the most headroom for this job: {headroom_c:celsius}",
    "spares_cool_card": "a cool job takes the warm card, which leaves the cooler ones to hot jobs",
    "away_from_memory": "it was furthest from memory-intensive {rivals:jobs}",
    "closest_cards": "those were the closest free cards to each other",
    "no_gpu": "it needs no GPU",
    "expected": "expected {job_class} ({evidence})",
    "after_cooldown": "GPU {gpu} had cooled for {rested_s:duration} first",
    # What became of it
    "started": "started on {gpus:cards} after waiting {waited_s:duration}",
    "stopping": "cancelled; waiting for it to end",
    "strayed": "NVML shows it on GPU {gpu}, which it was not given",
    "finished": "finished",
    "exit_code": "exited with code {code}",
    "signalled": "killed by {signal}",
    "time_limit": "reached its time limit of {limit_s:duration}",
    "trial_over": "profiled for {limit_s:duration}, and then ended",
    "cancelled": "cancelled",
    "cannot_start": "could not start: {detail}",
    "never_launched": "its launch was interrupted before the program began, so it is queued again",
    "reboot": "the machine rebooted while it ran",
    "unsupervised": "its supervisor was killed, so its exit code is unknown",
    "leftovers": "ended {count:processes} that it left behind",
    "fitted": "thermal model fitted: its heat sink takes {tau_s:duration}, and the model is off by {error_c:.1f} °C",
    "card_back": "answers again",
}


class _Wording(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        match format_spec:
            case "duration":
                return duration_text(value)
            case "memory":
                return memory_text(value)
            case "celsius":
                return "an unknown temperature" if value is None else f"{value:.0f} °C"
            case "jobs" | "cards":
                noun = "job" if format_spec == "jobs" else "GPU"
                return f"{noun}{'s' * (len(value) > 1)} {', '.join(map(str, value))}" if value else f"no {noun}"
            case "gpus" | "times" | "processes":
                return counted(value, {"gpus": "GPU", "times": "time", "processes": "process"}[format_spec])
        return super().format_field(value, format_spec)


@dataclass(frozen=True)
class Reason:
    code: str
    facts: dict[str, Any]

    @property
    def text(self) -> str:
        return _Wording().vformat(WORDING[self.code], (), self.facts)


def because(code: str, /, **facts: Any) -> Reason:
    return Reason(code, facts)
