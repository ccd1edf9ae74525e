"""Puts a status into words: a headline, sections of entries, and a last line on what was wasted."""

from __future__ import annotations

from collections import namedtuple

from gpuco.common.units import DAY_S, counted, duration_text, ranges_text, tally_text
from gpuco.display import figures
from gpuco.display.outcome import marked
from gpuco.display.run_settings import settings_text
from gpuco.protocol.rows import TROUBLE_NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import NamedTuple

    from gpuco.protocol.replies.jobs import JobId
    from gpuco.protocol.replies.status import Attention, Failure, Finished, Running, Status, Sweep

    class Entry(NamedTuple):
        subject: str
        text: str
        command: str

    class Section(NamedTuple):
        title: str
        style: str
        entries: list[Entry]
        for_more: str  # the command that lists those for which there is no room

else:  # importing `typing` would slow the command
    Entry, Section = namedtuple("Entry", "subject text command"), namedtuple("Section", "title style entries for_more")

LISTED_ONE_BY_ONE = 2  # more jobs than these, if they are done or have one warning, share an entry


def headline(status: Status) -> str:
    since_at, ago_s = status["since_at"], status["now"] - status["since_at"]
    ended = tally_text(status["ended"]) or "no job of yours has ended"
    if status["since"] == "default":
        return f"In the last {ago_s / 3600:.0f} hours: {ended}."
    start = figures.moment(since_at, "%a %H:%M" if ago_s < 6 * DAY_S else "%Y-%m-%d %H:%M")
    why = (
        f"your last look, {duration_text(ago_s)} ago"
        if status["since"] == "last_look"
        else f"{duration_text(ago_s)} ago"
    )
    return f"Since {start} ({why}): {ended}."


def sections(status: Status) -> list[Section]:
    # This look has ended the period, so the command must name it.
    everything = f"gpuco status --json --since {int(status['now'] - status['since_at']) // 3600 + 1}h"
    now, swept = status["now"], {sweep["group"]: sweep for sweep in status["sweeps"]}
    every = [
        Section("Needs you", "red", _attention(status["attention"]), everything),
        Section("Failed", "red", list(map(_failure, status["failures"])), "gpuco history --state failed"),
        Section("Sweeps", "bold", list(map(_sweep, status["sweeps"])), everything),
        Section("Done", "bold", _finished(status["finished"]), "gpuco history --state done"),
        Section("Running", "bold", _running(status["running"], swept, now), "gpuco queue"),
        Section("Lost to heat", "bold", _attention([status["heat"]] if status["heat"] else []), everything),
    ]
    return [section for section in every if section.entries]


def cut_to(section: Section, lines: int) -> Section:
    """Keep that many entries at most. If some must go, the last says how many."""
    if len(section.entries) <= lines:
        return section
    kept = section.entries[: max(0, lines - 1)]
    more = Entry("", f"and {len(section.entries) - len(kept):,} more", section.for_more)
    return section._replace(entries=[*kept, more])


def waiting_line(status: Status) -> str | None:
    waiting = status["waiting"]
    if not (counts := tally_text({"queued": waiting["queued"], "held": waiting["held"]})):
        return None if status["running"] else "Nothing of yours runs or waits."
    if not (first := waiting["next"]):
        return f"Waiting: {counts}."
    start_at = first["expected_start_at"]
    outlook = f", in {figures.roughly(start_at - status['now'])}" if start_at else f": {first['reason']}"
    return f"Waiting: {counts}. Next is {first['id']}{outlook}."


def waste_line(status: Status) -> str | None:
    waste, used = status["wasted_gpu_hours"], status["gpu_hours"]
    if not waste["total"]:
        return f"No GPU time wasted, of {_hours(used)} hours." if used else None
    parts = {"stalled": waste["stalled"], "on NaN": waste["not_finite"], "in jobs that failed": waste["failed"]}
    causes = ", ".join(f"{_hours(hours)} {cause}" for cause, hours in parts.items() if hours)
    return f"Wasted: {_hours(waste['total'])} of {_hours(used)} GPU hours ({causes})."


def retry_line(status: Status, width: int) -> str | None:
    """Say how to run the failed jobs again. The command names their groups, or else their ids, if those fit."""
    if not status["failures"]:
        return None
    groups = [sweep["group"] for sweep in status["sweeps"] if "failed" in sweep["counts"]]
    ids = [str(job_id) for failure in status["failures"] for job_id in failure["ids"]]
    line = "To run failed jobs again: `gpuco retry --failed {}`."
    named = line.format(" ".join(groups or ids))
    return named if len(named) <= width and named.isascii() else line.format("GROUP" if groups else "ID")


def _attention(items: Sequence[Attention]) -> list[Entry]:
    alike: dict[object, list[Attention]] = {}
    for at, item in enumerate(items):
        alike.setdefault((item["code"], item["state"]) if item["code"] in TROUBLE_NAMES else at, []).append(item)
    entries = []
    for its in alike.values():
        for shared in [its] if its[LISTED_ONE_BY_ONE:] else [[item] for item in its]:
            first, ids = shared[0], [job_id for item in shared for job_id in item["ids"]]
            word, text = TROUBLE_NAMES.get(first["code"], ""), first["text"]
            text = text if word in text or first["code"] == "not_finite" else f"{word}: {text}"
            text = f"done, but {text}" if first["state"] == "done" else text
            name = f"{len(ids)} jobs, such as {ids[0]}" if shared[1:] else first["name"]
            subject, text = (_ids(ids), f"{name}: {text}" if name else text) if ids else (name or "", text)
            entries.append(Entry(subject, text, first["command"]))
    return entries


def _failure(failure: Failure) -> Entry:
    who = failure["name"] if failure["count"] == 1 else f"{failure['count']:,} jobs"
    return Entry(_ids(failure["ids"]), f"{who}: {failure['cause']}", failure["command"])


def _sweep(sweep: Sweep) -> Entry:
    text, slowed_ids = tally_text(sweep["counts"]), sweep.get("slowed_ids", [])
    text = f"{len(slowed_ids):,} slowed by sharing; {text}" if slowed_ids else text
    if best := sweep["best"]:
        so_far = " so far" if {"running", "queued", "held"} & sweep["counts"].keys() else ""
        settings = marked(settings_text(best["parameters"], best["parameters"]), best["state"])
        settings = ", ".join(filter(None, (settings, "slowed" * (best["id"] in slowed_ids))))
        value = f"{best['metric']}={figures.metric(best['value'])}"
        text = f"best{so_far} {value} by {best['id']}{f' ({settings})' if settings else ''}; {text}"
    return Entry(sweep["group"], text if best else f"{sweep['name']}: {text}", sweep["command"])


def _finished(jobs: Sequence[Finished]) -> list[Entry]:
    texts = [f"{job['name']} {figures.metrics(job['metrics'])}".rstrip() for job in jobs[:LISTED_ONE_BY_ONE]]
    if not jobs[LISTED_ONE_BY_ONE:]:
        return [Entry(str(job["id"]), text, "") for job, text in zip(jobs, texts, strict=True)]
    text = f"{len(jobs):,} jobs; the last is {jobs[0]['id']}, {texts[0]}"
    return [Entry(_ids([job["id"] for job in jobs]), text, "gpuco history")]


def _running(jobs: Sequence[Running], sweeps: Mapping[str, Sweep], now: float) -> list[Entry]:
    """Return an entry for each job, but one for all those of a sweep."""
    alike: dict[object, list[Running]] = {}
    for job in jobs:
        alike.setdefault(job["group"] if job["group"] in sweeps else (job["id"],), []).append(job)
    return [
        _running_sweep(its, sweeps[key], now) if isinstance(key, str) else _running_job(its[0], now)
        for key, its in alike.items()
    ]


def _running_job(job: Running, now: float) -> Entry:
    if job["out_of_reach"]:
        return Entry(str(job["id"]), f"{job['name']}: its node is out of reach", "")
    facts = [
        "suspended" if job["is_suspended"] else "paused" if job["state"] == "paused" else None,
        *map(TROUBLE_NAMES.get, job["warnings"]),
        None if job["progress"] is None else f"{job['progress']:.0%}",
        _end(job["expected_end_at"], now) or "no end is known",
        figures.metrics(job["metrics"]),
    ]
    return Entry(str(job["id"]), f"{job['name']}: {', '.join(filter(None, facts))}", "")


def _running_sweep(jobs: Sequence[Running], sweep: Sweep, now: float) -> Entry:
    ends_at = [job["expected_end_at"] for job in jobs]
    if not all(ends_at):  # as with one that has stalled
        known = [at for at in ends_at if at]
        outlook = f"the next {_end(min(known), now)}" if known else "no end is known"
    elif whole_at := sweep["expected_end_at"] if "queued" in sweep["counts"] else max(filter(None, ends_at)):
        outlook = f"the sweep {_end(whole_at, now)}"
    else:
        outlook = f"the next {_end(min(filter(None, ends_at)), now)}"
    if unreachable := sum(job["out_of_reach"] for job in jobs):
        outlook = f"{unreachable:,} on a node that is out of reach"
    ids = [job["id"] for job in jobs]
    return Entry(_ids(ids), f"{counted(len(ids), 'job')} of {sweep['group']}; {outlook}", "")


def _end(at: float | None, now: float) -> str | None:
    if at is None:
        return None
    clock = figures.moment(at, "%H:%M" if at - now < DAY_S / 2 else "%a %H:%M" if at - now < 6 * DAY_S else "%b %d")
    return f"ends in {figures.roughly(at - now)} ({clock})"


def _ids(ids: Sequence[JobId]) -> str:
    return ranges_text(ids, max_ranges=3).replace(" ", "")


def _hours(hours: float) -> str:
    return (
        f"{hours:,.0f}"
        if hours >= 100
        else f"{hours:.1f}"
        if hours >= 1
        else f"{hours:.2f}"
        if hours >= 0.005
        else "<0.01"
    )
