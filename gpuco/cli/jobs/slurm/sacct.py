"""List past and present jobs, with how they ended."""

from __future__ import annotations

import datetime
import math
import re
import sys
from collections.abc import Callable, Iterator

from gpuco.cli.jobs.slurm import queues, states
from gpuco.cli.jobs.slurm.arguments import Arguments, option_table
from gpuco.cli.jobs.slurm.row import CLUSTER, Row, duration, folded, memory, moment
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.integrations.slurm import formats
from gpuco.protocol import requests

OPTIONS = option_table(
    "sacct",
    """A:accounts= L:allclusters X:allocations a:allusers array b:brief delimiter= E:endtime= o:format= fields=
    e:helpformat j:jobs= name= noconvert N:nodelist= n:noheader p:parsable P:parsable2 r:partition= S:starttime=
    s:state= u:user= uid= units=""",
)
DEFAULT_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF_FORMAT = "JobID,State,ExitCode"
UNITS = "KMGTP"


class Entry:
    """A job's own line, or that of its script, which Slurm calls the batch step."""

    def __init__(self, row: Row, is_step: bool, unit: str | None) -> None:
        self.row, self.job, self.is_step, self._unit = row, row.job, is_step, unit
        self.suffix = ".batch" if is_step else ""
        self.run_s = int(row.job["run_s"] or 0)
        self.has_started = row.job["started_at"] is not None

    @property
    def state(self) -> str:
        state = self.row.state
        is_cut_short = self.is_step and (state == "TIMEOUT" or (state == "FAILED" and self.job["signal"]))
        return "CANCELLED" if is_cut_short or state == "COMPLETING" else state

    @property
    def exit_code(self) -> str:
        is_on_step_only = not self.is_step and self.row.state in ("TIMEOUT", "CANCELLED")
        return "{}:{}".format(*((0, 0) if is_on_step_only else states.exit_of(self.job)))

    def size(self, mib: int | None, usual: Callable[[int], str]) -> str | None:
        if mib and self._unit:
            return f"{mib * 1024.0 ** (1 - UNITS.index(self._unit)):.2f}".removesuffix(".00") + self._unit
        return usual(mib) if mib else None


Value = Callable[[Entry], object]


def _of_job(value: Value) -> Value:
    return lambda entry: None if entry.is_step else value(entry)


def _limit_minutes(entry: Entry) -> object:
    return math.ceil(limit_s / 60) if (limit_s := entry.row.request["time_limit_s"]) else "UNLIMITED"


# Each has its width, which is negative if it is aligned to the left. An abbreviation means the first that fits.
FIELDS: dict[str, tuple[int, Value]] = {
    "Account": (10, lambda each: each.row.account),
    "AllocCPUS": (10, lambda each: each.row.cpus if each.has_started else 0),
    "AllocNodes": (10, lambda each: each.row.nodes if each.has_started else 0),
    "AllocTRES": (10, lambda each: each.row.resources if each.has_started else None),
    "Cluster": (10, lambda _: CLUSTER),
    "Comment": (14, _of_job(lambda each: each.row.comment)),
    "CPUTime": (10, lambda each: duration(each.row.cpus * each.run_s)),
    "CPUTimeRAW": (10, lambda each: each.row.cpus * each.run_s),
    "Elapsed": (10, lambda each: duration(each.run_s)),
    "ElapsedRaw": (10, lambda each: each.run_s),
    "End": (19, lambda each: moment(each.job["ended_at"])),
    "ExitCode": (8, lambda each: each.exit_code),
    "JobID": (-12, lambda each: each.row.id + each.suffix),
    "JobIDRaw": (-12, lambda each: f"{each.row.label(each.row.number)}{each.suffix}"),
    "JobName": (10, lambda each: "batch" if each.is_step else each.job["name"]),
    "MaxRSS": (10, lambda e: e.size(e.job["peak_ram_mib"], lambda mib: f"{mib << 10}K") if e.is_step else None),
    "NCPUS": (10, lambda each: each.row.cpus),
    "NNodes": (8, lambda each: each.row.nodes),
    "NodeList": (15, lambda each: each.row.hosts or "None assigned"),
    "NTasks": (8, lambda each: 1 if each.is_step else None),
    "Partition": (10, _of_job(lambda each: each.row.partition)),
    "Priority": (10, _of_job(lambda each: each.job["priority"])),
    "QOS": (10, _of_job(lambda _: "normal")),
    "Reason": (22, _of_job(lambda each: states.reason_of(each.job))),
    "ReqCPUS": (8, lambda each: each.row.cpus),
    "ReqMem": (10, _of_job(lambda each: each.size(each.row.request["ram_mib"], memory))),
    "ReqNodes": (8, lambda each: each.row.nodes),
    "ReqTRES": (10, _of_job(lambda each: each.row.resources)),
    "Restarts": (8, _of_job(lambda each: each.row.restarts)),
    "Start": (19, lambda each: moment(each.job["started_at"], "None" if each.job["ended_at"] else "Unknown")),
    "State": (10, lambda each: each.state),
    "StdErr": (20, _of_job(lambda each: each.row.file(is_error=True))),
    "StdOut": (20, _of_job(lambda each: each.row.file(is_error=False))),
    "Submit": (19, lambda each: moment(each.job["submitted_at"])),
    "Timelimit": (10, _of_job(lambda each: duration(each.row.request["time_limit_s"]))),
    "TimelimitRaw": (12, _of_job(_limit_minutes)),
    "UID": (6, _of_job(lambda each: each.row.uid)),
    "User": (9, _of_job(lambda each: each.job["user"])),
    "WorkDir": (20, _of_job(lambda each: each.job["directory"])),
    # Common in formats, but not measured. They are blank, as under a Slurm that gathers no usage.
    **dict.fromkeys(("AveCPU", "AveRSS", "AveVMSize", "MaxVMSize", "TotalCPU"), (10, lambda _: None)),
}


def run(words: list[str]) -> int:
    """Print the listing.

    Without `-j` or `-S` it begins at midnight. There is a line for each job and one for its script (`12.batch`). A job
    that ran again shows its last attempt, and one that `gpuco clean` removed is gone. `TotalCPU`, `MaxVMSize` and the
    `Ave` fields are blank.
    """
    if "-D" in words or "--duplicates" in words:
        raise ValueError("gpuco's sacct has no option -D (--duplicates). `gpuco history` counts all attempts of a job")
    arguments = Arguments(OPTIONS, words, {"format": "SACCT_FORMAT"})
    arguments.refuse_words()
    arguments.refuse_empty("jobs")
    if "helpformat" in arguments:
        print(*sorted(FIELDS), sep="\n")
        return 0
    asked = BRIEF_FORMAT.split(",") if "brief" in arguments else arguments.items("format", "fields")
    columns = [_column(word) for item in asked or DEFAULT_FORMAT.split(",") for word in item.split()]
    values = ([FIELDS[name][1](entry) for name, _ in columns] for entry in _entries(arguments))
    table = [["" if value is None else printable(str(value)) for value in its] for its in values]
    header = [] if "noheader" in arguments else [[name for name, _ in columns]]
    if "parsable" in arguments or "parsable2" in arguments:
        delimiter = arguments.value("delimiter") or "|"
        lines = [delimiter.join(cells) + delimiter * ("parsable2" not in arguments) for cells in header + table]
    else:
        widths = [width for _, width in columns]
        header = [[name[: abs(width)] for name, width in columns], ["-" * abs(w) for w in widths]] if header else []
        lines = ["".join(map(_cell, cells, widths)) for cells in header + table]
    sys.stdout.writelines(f"{line}\n" for line in lines)
    return 0


def _column(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\w+)(?:%(-?\d{1,4}))?", text)
    if not (found and (name := next((name for name in FIELDS if name.lower().startswith(found[1].lower())), None))):
        raise ValueError(f'Invalid field requested: "{text[:100]}". `sacct --helpformat` lists those that gpuco has')
    return name, int(found[2] or 0) or FIELDS[name][0]


def _cell(text: str, width: int) -> str:
    text = text if len(text) <= abs(width) else f"{text[: abs(width) - 1]}+"
    return f"{text.rjust(width).ljust(-width)} "


def _entries(arguments: Arguments) -> Iterator[Entry]:
    unit = (arguments.value("units") or "")[:1].upper() or None
    if unit and unit not in UNITS:
        raise ValueError(f"--units is one of {', '.join(UNITS)}")
    steps = [word.partition(".") for word in arguments.items("jobs")]
    rows = _rows(arguments, [job for job, _, _ in steps])
    has_steps = "allocations" not in arguments and (not steps or any(step in ("", "batch") for _, _, step in steps))
    for row in rows if "array" in arguments else folded(rows):
        yield Entry(row, False, unit)
        if has_steps and row.job["started_at"] is not None and not row.request["attached"]:
            yield Entry(row, True, unit)


def _rows(arguments: Arguments, words: list[str]) -> list[Row]:
    wanted = states.parse(arguments.items("state"))
    if queues.is_new(Home()):
        return []
    agent = call(Home(), requests.PING)
    now = datetime.datetime.fromtimestamp(agent["now"])
    given = (arguments.value(option) for option in ("starttime", "endtime"))
    since_at, until_at = (formats.time_at(text, now).timestamp() if text else None for text in given)
    if since_at is None:
        since_at = 0.0 if words else datetime.datetime.combine(now, datetime.time()).timestamp()
    rows = queues.named(words)[0] if words else queues.listed({"since_at": max(0.0, since_at)})
    is_everyones = words or "allusers" in arguments or agent["user"] == "root"
    users = arguments.users("user", "uid") or ([] if is_everyones else [agent["user"]])
    filters = [arguments.items(option) for option in ("name", "accounts", "partition", "nodelist")]
    return [
        row
        for row in rows
        if row.matches(users, *filters)
        and (row.job["ended_at"] or math.inf) >= since_at
        and (until_at is None or row.job["submitted_at"] <= until_at)
        and (not wanted or Entry(row, False, None).state in wanted)
    ]
