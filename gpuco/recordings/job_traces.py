"""Reads cluster job traces for simulation: Philly, Alibaba's pods, and Slurm's database or sacct output.

A trace has no data on heat or memory, so only order, fair share, reservations and fractions count. Run times are
predicted only from earlier jobs. Jobs that ask for more cards than `--gpus` are skipped.

A lab's trace takes seconds. With 2,000 jobs on 64 cards and a long queue, each policy takes minutes. `--jobs N` takes
only the first N.
"""

from __future__ import annotations

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from gpuco.common.errors import InputError
from gpuco.common.units import counted
from gpuco.model.job import Job, Kind, Request
from gpuco.model.profile import WorkloadProfile
from gpuco.recordings.reading.cells import tidy, to_number
from gpuco.recordings.reading.source import Source
from gpuco.recordings.reading.timestamps import parse_timestamp
from gpuco.sim.scenario import SimJob

Row = dict[str, str]
SACCT_COMMAND = "sacct -aXP -o User,JobName,Submit,Start,End,Timelimit,AllocTRES"
NO_LIMIT_MINUTES = 500_000  # Slurm's "unlimited", and a year


@dataclass(frozen=True)
class Entry:
    submitted_at: float
    run_s: float
    gpus: float
    user: str = ""
    group: str = ""
    command: str = ""
    cluster: str = ""
    time_limit_s: float | None = None
    details: dict[str, str] = field(default_factory=dict)  # everything else that was known at submission


def read_job_trace(path: str, most_gpus: int, cluster: str | None) -> tuple[list[SimJob], list[str]]:
    """Return the jobs that used GPUs, in order of arrival, and any warnings."""
    source = Source(path)
    rows, read_entry = _rows(source)
    entries: list[Entry] = []
    unreadable = 0
    for row in rows:
        try:
            entries += filter(None, [read_entry(row)])
        except (ValueError, KeyError):
            unreadable += 1
    clusters = sorted({entry.cluster for entry in entries})
    if cluster is not None and cluster not in clusters:
        raise InputError(
            f"{source.name} has no cluster {cluster!r}. It has: {', '.join(filter(None, clusters)) or 'none'}."
        )
    entries = sorted((e for e in entries if cluster in (None, e.cluster) and e.run_s > 0), key=lambda e: e.submitted_at)
    fitting = [entry for entry in entries if entry.gpus <= most_gpus]
    if not fitting:
        raise InputError(
            f"{source.name} has no job that ran on {most_gpus} GPUs or fewer. Check the file, or raise --gpus."
        )
    skipped = {"that could not be read": unreadable, f"that ask for over {most_gpus} GPUs": len(entries) - len(fitting)}
    warnings = source.warnings + [f"Skipped {counted(count, 'row')} {why}." for why, count in skipped.items() if count]
    return [_job(number, entry, fitting[0].submitted_at) for number, entry in enumerate(fitting, 1)], warnings


def _rows(source: Source) -> tuple[Iterator[Row], Callable[[Row], Entry | None]]:
    lines = source.lines()
    for line in itertools.islice(lines, 20):
        for separator in ",|;\t":
            names = [re.sub(r"\W+", "_", tidy(name).lower()) for name in line.split(separator)]
            for wanted, read_entry in FORMATS:
                if wanted <= set(names):
                    return _cells(source, lines, separator, names), read_entry
    raise InputError(
        f"{source.name} is not a workload file (.toml), recorded runs (.jsonl), or a Philly, Alibaba or Slurm trace. "
        f"To export from Slurm, run: {SACCT_COMMAND}"
    )


def _cells(source: Source, lines: Iterator[str], separator: str, names: list[str]) -> Iterator[Row]:
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            if any(map(str.strip, cells)):
                yield dict(zip(names, map(tidy, cells), strict=False))
    except csv.Error as error:
        raise InputError(f"{source.name} is not valid CSV: {error}. Look for a stray quote.") from None


def _philly(row: Row) -> Entry:
    """Philly's jobs. Each virtual cluster counts as a user, and `--cluster` chooses one."""
    gpus = _number(row["num_gpus"])
    cluster = row.get("cluster", "")
    return Entry(
        _timestamp(row["timestamp"]),
        _number(row["duration"]),
        gpus,
        user=cluster,
        cluster=cluster,
        details={"gpus": f"{gpus:g}"},
    )


def _alibaba(row: Row) -> Entry | None:
    """Alibaba's pods, with fractions of a card."""
    count = _number(row["num_gpu"])
    if not count or not row["scheduled_time"]:
        return None
    details = {name: row.get(name, "") for name in ("cpu_milli", "memory_mib", "gpu_milli", "num_gpu")}
    gpus = count if count > 1 else max(0.01, _number(row["gpu_milli"]) / 1000)
    run_s = _number(row["deletion_time"]) - _number(row["scheduled_time"])
    return Entry(
        _number(row["creation_time"]), run_s, gpus, group=row.get("qos", ""), command=" ".join(details.values())
    )


def _slurm_database(row: Row) -> Entry | None:
    """The job table of Slurm's database."""
    gpus = re.search(r"(?:^|,)100[12]=(\d+)", row["tres_alloc"])
    if not gpus or not _number(row["time_start"]):
        return None
    minutes = _number(row.get("timelimit") or "0")
    return Entry(
        _number(row["time_submit"]),
        _number(row["time_end"]) - _number(row["time_start"]),
        int(gpus[1]),
        user=row["id_user"],
        group=row.get("partition", ""),
        command=row.get("job_name") or row.get("job_type", ""),
        time_limit_s=60 * minutes if 0 < minutes < NO_LIMIT_MINUTES else None,
        details={name: row.get(name, "") for name in ("id_array_job", "cpus_req", "mem_req", "timelimit", "tres_req")},
    )


def _sacct(row: Row) -> Entry | None:
    """The output of `sacct`. Job steps are left out."""
    gpus = re.search(r"gres/gpu(?::[\w.-]+)?=(\d+)", row["alloctres"])
    if not gpus or _is_job_step(row) or {row["start"], row["end"]} & {"Unknown", "None"}:
        return None
    limit = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", row.get("timelimit", ""))
    return Entry(
        _timestamp(row["submit"]),
        _timestamp(row["end"]) - _timestamp(row["start"]),
        int(gpus[1]),
        user=row.get("user", ""),
        command=row.get("jobname", ""),
        time_limit_s=sum(int(n) * s for n, s in zip(limit.groups("0"), (86400, 3600, 60, 1), strict=True))
        if limit
        else None,
        details={"tres": row["alloctres"]},
    )


def _is_job_step(row: Row) -> bool:
    """Without -X, sacct adds rows such as 12.batch and 12.0. They have no user and no time limit of their own."""
    if job_id := row.get("jobid") or row.get("jobidraw"):
        return "." in job_id
    own = [row[name] for name in ("user", "timelimit") if name in row]
    return not any(own) if own else row.get("jobname") in ("batch", "extern")


FORMATS: tuple[tuple[set[str], Callable[[Row], Entry | None]], ...] = (
    ({"timestamp", "duration", "num_gpus"}, _philly),
    ({"num_gpu", "gpu_milli", "creation_time", "deletion_time", "scheduled_time"}, _alibaba),
    ({"tres_alloc", "id_user", "time_submit", "time_start", "time_end"}, _slurm_database),
    ({"alloctres", "submit", "start", "end"}, _sacct),
)


def _number(text: str) -> float:
    if not 0 <= (value := to_number(text, prefer_thousands=False)) < 1e15:
        raise ValueError(text)
    return value


def _timestamp(text: str) -> float:
    if re.match(r"\d\d?[./-]\d\d?[./-]", text):
        raise InputError(f"The trace's date {text!r} could be day or month first. Write it as 2026-01-31 09:00:00.")
    if math.isnan(seconds := parse_timestamp(text)[0]):
        raise ValueError(text)
    return seconds


def _job(number: int, entry: Entry, began_at: float) -> SimJob:
    fraction = entry.gpus if 0 < entry.gpus < 1 else None
    request = Request(math.ceil(entry.gpus), fraction=fraction, time_limit_s=entry.time_limit_s)
    kind = Kind(entry.user, entry.group, entry.command)
    job = Job(number, entry.command, kind, entry.submitted_at - began_at, request, entry.details)
    return SimJob(job, replace(_UNKNOWN_WORKLOAD, utilization=fraction or 1.0, work_s=entry.run_s))


_UNKNOWN_WORKLOAD = WorkloadProfile("from a trace", "compute", 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0)
