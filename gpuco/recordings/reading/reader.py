"""Reads any log into one trace for each GPU.

The format is detected. A log can be gzipped, or `-` for standard input. It can also have been saved on Windows or by a
spreadsheet, with UTF-16, semicolons or decimal commas. It needs a temperature, a power, a clock or a utilisation.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuco.common.errors import InputError
from gpuco.common.units import counted, duration_text
from gpuco.model.plain import suggest
from gpuco.recordings.reading import fields, rotation, summaries
from gpuco.recordings.reading.columns import merge_fallbacks, stack_cards
from gpuco.recordings.reading.formats import (
    dcgm_exporter,
    dcgmi,
    dmon,
    gpustat,
    hwinfo,
    query_csv,
    query_text,
    rocm_smi,
    table,
    xml,
)
from gpuco.recordings.reading.source import Progress, Source
from gpuco.recordings.reading.table_builder import BLOCK, CLUE, TableBuilder, UnusableLogError
from gpuco.recordings.reading.timeline import build_timeline
from gpuco.recordings.trace import Array, Recording, Trace

# The first that recognises a log reads it.
FORMATS = (xml, query_text, table, gpustat, hwinfo, rocm_smi, dcgmi, dcgm_exporter, dmon, query_csv)
LINES_TO_DETECT = 300
MAX_GPUS = 256
HIGHEST_BARE_INDEX = 15  # in a column that is named only `gpu`
LONGEST_BARE_STEP = 60  # between times with no unit; a longer one could as well be in milliseconds
HOW_TO_RECORD = "To record a log, run `gpuco record -o gpu.csv`."


@dataclass(frozen=True)
class Hints:
    """Facts from the command line that the log may lack."""

    fields: tuple[str, ...] = ()
    interval_s: float | None = None
    gpus: int | None = None


def read_recording(path: str, hints: Hints = Hints(), progress: Progress | None = None) -> Recording:
    """Read a log, or refuse one whose cards cannot be told apart.

    A log is refused if two hosts' cards have the same index and no UUID. So is one whose column `gpu` goes above
    HIGHEST_BARE_INDEX, since that may be a load.

    Without timestamps, `date` lines between the rows give the times, or else `--interval`. Plain numbers are taken for
    seconds. If they step by over LONGEST_BARE_STEP, put the unit into the name, as in `time_ms`.
    """
    source, builder = Source(path, progress), TableBuilder(is_of_gpus=hints.gpus is not None)
    try:
        _fill(builder, source, hints)
    except UnusableLogError as error:
        raise InputError(f"{source.name} {error}") from None
    columns = merge_fallbacks(stack_cards(builder.finish()))
    # Memory alone is all that was asked of nvidia-smi, but from another tool it means that the rest was not understood.
    is_of_memory = any(name.strip().startswith("memory.") for name in builder.names)
    if not any(map(fields.is_reading if is_of_memory else fields.tells_of_work, columns)):
        problem = f"{source.name} has no readings of temperature, power, clock or utilisation."
        raise InputError(" ".join([problem, *builder.warnings()[:3], HOW_TO_RECORD]))
    recording = Recording(source.name, [], source.warnings + builder.warnings())
    recording.skipped_rows = sum(tally.count for tally in builder.skipped.values())
    if builder.has_lost_much:
        recording.unreliable_because = (
            f"{builder.rows_lost} of the log's {builder.rows_lost + builder.rows_read} rows cannot be read, so its "
            "figures are unknown. Repair those lines, or remove them to analyse the rest."
        )
        recording.warnings.append(recording.unreliable_because)
    clues = {name[len(CLUE) : -1]: columns.pop(name) for name in list(columns) if name.startswith(CLUE)}
    gpus = _gpu_of_each_row(columns, builder, hints, recording)
    _split(columns, gpus, _elapsed_s(columns, gpus, clues, builder, hints, recording), builder, hints, recording)
    return recording


def _fill(builder: TableBuilder, source: Source, hints: Hints) -> None:
    rest = source.lines()
    start = list(itertools.islice(rest, LINES_TO_DETECT))
    lines: Iterator[str] = itertools.chain(start, rest)
    log_format = next((each for each in FORMATS if each.recognises(start)), None)
    if log_format and not (hints.fields and log_format is query_csv and query_csv.has_own_names_only(start)):
        log_format.read(lines, builder, start)
    elif hints.fields and "".join(start).strip():
        _check_fields(hints.fields, builder)
        try:
            layout = query_csv.named_layout(start, list(hints.fields))
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from None
        query_csv.read_rows(lines, builder, layout)
    else:
        raise InputError(f"{source.name} {_why_unreadable(start)}")


def _check_fields(names: Sequence[str], builder: TableBuilder) -> None:
    if not any(fields.is_reading(fields.column_of(name)) for name in names):
        raise InputError(f"--fields names no reading that gpuco uses. {suggest(names[-1], fields.KNOWN_NAMES)}")
    for name in names:
        if not fields.column_of(name) and (suggestion := fields.misspelling_of(name)):
            builder.note(f"--fields: {name!r} is not used. Did you mean {suggestion!r}?")


def _why_unreadable(start: Sequence[str]) -> str:
    text = "".join(start)
    if not text.strip():
        return f"is empty. {HOW_TO_RECORD}"
    if "Kernel Name" in text or "==PROF==" in text or "NVPROF" in text:
        return "is a profiler's export. Read it with `gpuco classify`."
    if "NVSMI LOG" in text:
        return "is from `nvidia-smi -q`, but has no line that starts a card, like GPU 0000:01:00.0. Give all of it."
    if count := query_csv.count_unnamed_fields(start):
        return (
            f"has no header line with names that gpuco knows. If it is a log of a GPU, "
            f"name its {counted(count, 'field')} in order, as in --fields timestamp,temperature.gpu,power.draw"
        )
    return (
        "is not a log from nvidia-smi (--query-gpu CSV, dmon, its table, or -q), DCGM, gpustat, GPU-Z, HWiNFO "
        f"or `rocm-smi --csv`. {HOW_TO_RECORD}"
    )


def _gpu_of_each_row(columns: dict[str, Array], builder: TableBuilder, hints: Hints, recording: Recording) -> Array:
    if "index" in columns and _counts_rows(columns["index"]):
        del columns["index"]
    if "index" in columns and np.nanmax(columns["index"]) > HIGHEST_BARE_INDEX and _has_bare_index(builder):
        raise InputError(
            f"{recording.name}: its column gpu reaches {np.nanmax(columns['index']):g}, so it may be a load and not an "
            "index. Name it gpu_util or gpu_index."
        )
    if "host" in columns and "uuid" not in columns and _mixes_hosts(columns):
        first, second, *_ = builder.texts["host"].codes
        raise InputError(f"{recording.name} has the cards of both {first} and {second}. Give each host a file.")
    if "bus" in columns and "index" not in columns and not np.isnan(columns["bus"]).any():  # PCI order is nvidia-smi's
        columns["index"] = np.argsort(np.argsort(list(builder.texts["bus"].codes)))[columns["bus"].astype(int)].astype(
            float
        )
    if "index" in columns and "uuid" in columns and np.nanmax(columns["uuid"]) >= len(np.unique(columns["index"])):
        recording.warnings.append("Several cards have the same index, so they are numbered by UUID instead.")
        del columns["index"]
        columns.pop("bus", None)
    for name in ("index", *fields.IDENTITIES):
        if name in columns and not np.isnan(columns[name]).any():
            if len(np.unique(columns[name])) > MAX_GPUS:
                raise InputError(
                    f"{recording.name}: its {fields.name_of(name)} has over {MAX_GPUS} different values, "
                    "so it cannot identify a GPU. Rename or remove that column."
                )
            return np.floor(columns[name])
    gpus = rotation.assign_gpus(columns, hints.gpus)
    if gpus.max() > 0 and not hints.gpus:
        recording.warnings.append(
            f"The log has no index. Its rows seem to cycle through {gpus.max() + 1} GPUs. If not, use --gpus N."
        )
    elif fields.TIME in columns and not hints.gpus and np.mean(np.diff(columns[fields.TIME], prepend=0) == 0) > 0.4:
        recording.warnings.append(
            "Rows with equal timestamps are read as one card. If there are several cards, use --gpus N."
        )
    return gpus.astype(float)


def _has_bare_index(builder: TableBuilder) -> bool:
    named = zip(builder.names, builder.columns, strict=True)
    return any(column == "index" and name.strip().lower() == "gpu" for name, column in named)


def _mixes_hosts(columns: dict[str, Array]) -> bool:
    """Whether the cards of several hosts would be taken for one."""
    known = ~np.isnan(columns["host"])
    hosts, index = columns["host"][known], np.nan_to_num(columns.get("index", np.zeros(len(known))))[known]
    return any(np.ptp(hosts[index == card]) > 0 for card in np.unique(index)[:MAX_GPUS])


def _counts_rows(index: Array) -> bool:
    """Whether an index is a row's number, as pandas writes it, rather than a card's."""
    return len(index) > rotation.MAX_GPUS and bool((np.diff(index) == 1).all())


def _split(
    columns: dict[str, Array],
    gpus: Array,
    times_s: Array | None,
    builder: TableBuilder,
    hints: Hints,
    recording: Recording,
) -> None:
    interval_s = hints.interval_s or 1.0
    for name in (BLOCK, "index"):
        columns.pop(name, None)
    timelines, all_rows = [], []
    for index in np.unique(gpus):
        rows = np.flatnonzero(gpus == index)
        if times_s is not None and (np.diff(times_s[rows]) < 0).sum() > (np.diff(times_s[rows]) > 0).sum():
            rows = rows[::-1]  # sorted newest first
        timeline = build_timeline(
            np.arange(len(rows), dtype=np.float64) * interval_s if times_s is None else times_s[rows], interval_s
        )
        timelines.append(timeline)
        all_rows.append(rows)
        recording.traces.append(Trace(int(index), timeline.at_s, timeline.span_s, {}))
    while columns:  # one at a time, so that a long log is never held twice
        name, values = columns.popitem()
        for trace, rows in zip(recording.traces, all_rows, strict=True):
            _store_column(trace, name, values[rows], builder)
    if steps_back := max(timeline.steps_back for timeline in timelines):
        recording.warnings.append(
            f"The clock goes backwards {counted(steps_back, 'time')}. The rows are used in file order."
        )
    if (worst := max(timelines, key=lambda timeline: timeline.gap_s)).gaps:
        recording.warnings.append(
            f"No time or energy is counted for {counted(worst.gaps, 'gap')} of {duration_text(worst.gap_s)} in total."
        )


def _elapsed_s(
    columns: dict[str, Array],
    gpus: Array,
    clues: dict[str, Array],
    builder: TableBuilder,
    hints: Hints,
    recording: Recording,
) -> Array | None:
    """Return the seconds since the first row, or None if the log does not show how far apart its rows are."""
    column_s, date_lines_s = columns.pop(fields.TIME, None), columns.pop("block_time", None)
    times_s = date_lines_s if column_s is None and not hints.interval_s else column_s
    problem = "The log has no timestamps, so times and energy are unknown. Give --interval."
    if times_s is not None:
        known = np.flatnonzero(~np.isnan(times_s))
        times_s = np.interp(np.arange(len(times_s)), known, times_s[known])
        steps_s = np.diff(times_s, prepend=times_s[0])
        began_s = min(times_s[0], times_s[-1]) if np.median(steps_s) < 0 else times_s[0]
        if not builder.time_unit_is_assumed:
            recording.clock_time = time.strftime("%H:%M:%S", time.gmtime(began_s % 86400))
        cards, are_guessed = np.unique(gpus), columns.keys().isdisjoint(("index", *fields.IDENTITIES))
        if len(cards) == len(gpus) or not steps_s.any():
            problem = (
                "The log is of one moment, so times and energy are unknown. Record for longer, or give --interval."
            )
        elif why := summaries.why_not_samples(
            times_s, clues, [gpus == card for card in cards], are_guessed, builder.own_readings.values()
        ):
            problem = f"{why}. Times and energy are unknown. If the rows are evenly spaced samples, give --interval."
        elif builder.time_unit_is_assumed and np.median(np.abs(steps_s[steps_s != 0])) > LONGEST_BARE_STEP:
            problem = (
                "The log's times have no unit, so times and energy are unknown. "
                "Put it in the column's name, as in time_ms, or give --interval."
            )
        else:
            return np.asarray(np.round(times_s - float(began_s), 3))
    if not hints.interval_s:
        if summaries.are_means(builder.own_readings.values()):  # which show neither a peak nor throttling
            raise InputError(
                f"{recording.name} has means, such as of runs, and not samples in time. Give the log that they were "
                "taken from, or --interval if each row stands for the same time."
            )
        recording.timed = False
        recording.warnings.append(problem)
    return None


def _store_column(trace: Trace, name: str, values: Array, builder: TableBuilder) -> None:
    known = values[~np.isnan(values)]
    if not len(known):
        return
    if name in ("name", "uuid"):
        setattr(trace, name, list(builder.texts[name].codes)[int(np.median(known))])
    elif name not in fields.TEXTS:
        trace.columns[name] = values
