"""Turns recorded runs into a scenario, with the code that reads a real job's command and output.

It is here because the simulator may not import the supervisor. What the reader finds depends on the output alone, so
each run is read once for all policies, and the simulator reveals each finding only when its time has come.
"""

from __future__ import annotations

import itertools
import math
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from gpuco.client.command import plain_words, split_script
from gpuco.client.programs.command_hints import hints_of_command
from gpuco.common.units import counted
from gpuco.learn.command_kind import identify
from gpuco.model.activity import BadLoss, Silence
from gpuco.model.job import Job, Kind, Outcome, Progress, Request
from gpuco.model.plain import SchemaError, from_plain
from gpuco.model.profile import WorkloadProfile
from gpuco.recordings.recorded_runs import RecordedRun, read_recorded_runs
from gpuco.sim.scenario import RECORDED_SETUP_S, CardSpec, Recording, Report, Scenario, SimJob
from gpuco.supervisor.hints import likely_totals
from gpuco.supervisor.output_reader import READ_INTERVAL_S, OutputReader
from gpuco.supervisor.silence import SILENCE_S

T = TypeVar("T")
IDS_NAMED = 5
KILLED = Outcome("exited", 0.0, 128 + signal.SIGKILL, signal.SIGKILL.name)


def recorded_scenario(path: str, cards: Sequence[CardSpec], most_runs: int | None = None) -> tuple[Scenario, list[str]]:
    """Return the scenario of a file's first runs, and any warnings."""
    runs, warnings = read_recorded_runs(path)
    runs = runs[:most_runs]
    if wide := [str(run.id) for run in runs if run.gpus > len(cards)]:
        named = ", ".join(wide[:IDS_NAMED]) + (", ..." if wide[IDS_NAMED:] else "")
        warnings.append(
            f"{counted(len(wide), 'run')} had more than {counted(len(cards), 'GPU')} ({named}). "
            "Each takes all the GPUs here, and longer in proportion, so that its GPU-hours are the same."
        )
    jobs = (_sim_job(number, run, len(cards)) for number, run in enumerate(runs, 1))
    return Scenario(tuple(cards), tuple(jobs), contention=0.0, has_physics=False, has_users=True), warnings


def _sim_job(number: int, run: RecordedRun, card_count: int) -> SimJob:
    hints, stretch = hints_of_command(run.command), max(1.0, run.gpus / card_count)
    request = Request(min(run.gpus, card_count), framework=hints.framework, stops_by_clock=hints.stops_by_clock)
    words = plain_words(run.command)
    script, arguments = split_script(words)
    kind, name, named = identify(Kind(run.user, f"~{run.user}", words[0], script), arguments)
    # The commit is all that a recording says of its files.
    job = Job(number, name, kind, run.at_s, request, named, fingerprint=run.commit)
    reader = OutputReader(None, lambda: likely_totals(words, "", {}))
    outcome = KILLED if run.exit_code is None else Outcome("exited", 0.0, run.exit_code)
    reports = list(_reports(run, reader))
    concluded = cast(dict[str, Any], reader.conclusions(outcome.exit_code))
    if bad_loss := _checked(BadLoss, concluded.pop("bad_loss")):
        reports.append(reports[-1]._replace(t_s=run.run_s, bad_loss=bad_loss))
    outcome = replace(outcome, **concluded)
    length = WorkloadProfile(name, "compute", 0.0, 0.0, 0.0, 0.0, 1.0, RECORDED_SETUP_S, run.run_s, 0)
    return SimJob(job, length, recording=Recording(run.id, run.run_s, run.samples, tuple(reports), outcome, stretch))


def _reports(run: RecordedRun, reader: OutputReader) -> Iterator[Report]:
    """Feed the reader all the output, and yield what it has found whenever that changes."""
    latest, before = Report(0.0, None, {}), dict[str, Any]()
    for t_s, data in _reads(run):
        reader.feed(data, t_s, to_the_end=t_s == run.run_s)
        found = {**reader.findings(), "has_shown_work": reader.has_shown_work}
        changed: dict[str, Any] = {name: value for name, value in found.items() if value != before.get(name)}
        for name, kind in (("progress", Progress), ("silence", Silence), ("bad_loss", BadLoss)):
            changed |= {name: _checked(kind, changed[name])} if name in changed else {}
        if changed:
            changed["progress"] = changed.get("progress") or latest.progress
            latest, before = latest._replace(t_s=t_s, **changed), found
            yield latest


def _checked(kind: type[T], found: object) -> T | None:
    """Return what was found as that type, unless the agent would refuse it from a supervisor."""
    try:
        return None if found is None else from_plain(kind, found)
    except SchemaError:
        return None


def _reads(run: RecordedRun) -> list[tuple[float, bytes]]:
    """Return the times at which a supervisor would read the log, with what is new. The last is the run's end.

    Of the reads that find nothing, only two of each silence matter: the first, and that which shows it to be one.
    """

    def read_at_s(t_s: float) -> float:
        return min(run.run_s, max(0, math.ceil(t_s / READ_INTERVAL_S)) * READ_INTERVAL_S)

    reads = {0.0: b"", run.run_s: b""}
    for t_s, pieces in itertools.groupby(run.output, lambda piece: read_at_s(piece[0])):
        reads[t_s] = "".join(text for _, text in pieces).encode(errors="replace")
    for t_s, next_s in itertools.pairwise(sorted(reads)):
        reads |= {t_s + after_s: b"" for after_s in (READ_INTERVAL_S, SILENCE_S) if t_s + after_s < next_s}
    return sorted(reads.items())
