"""List the jobs that run and wait."""

from __future__ import annotations

import os
import sys
import time

from gpuco.cli.jobs.slurm import queues, states
from gpuco.cli.jobs.slurm.arguments import Arguments, option_table
from gpuco.cli.jobs.slurm.columns import Columns, Field
from gpuco.cli.jobs.slurm.row import CLUSTER, Row, duration, folded, memory, moment
from gpuco.integrations.slurm import formats

OPTIONS = option_table(
    "squeue",
    """A:account= a:all r:array o:format= O:Format= hide i:iterate= j:jobs= l:long me n:name= noconvert w:nodelist=
    h:noheader p:partition= S:sort= start t:states= u:user= users=""",
)
VARIABLES = {"account": "ACCOUNT", "name": "NAMES", "partition": "PARTITION", "sort": "SORT", "states": "STATES"}
VARIABLES |= {"users": "USERS", "array": "ARRAY"}
FORMATS = {
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
}
DEFAULT_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
SHOWS_ENDED_FOR_S = 300


def _time_left_s(row: Row) -> float | None:
    limit_s = row.request["time_limit_s"]
    return limit_s and limit_s - (row.job["run_s"] or 0.0) + (row.job["suspended_s"] or 0.0)


def end_at(row: Row) -> float | None:
    """As in Slurm, a running job's is that of its limit."""
    job, left_s = row.job, _time_left_s(row)
    return job["now"] + left_s if job["started_at"] and job["now"] and left_s is not None else job["ended_at"]


def _nodes_or_reason(row: Row) -> str:
    return f"({states.reason_of(row.job)})" if row.state in ("PENDING", "FAILED", "TIMEOUT") else row.hosts


FIELDS: list[Field[Row]] = [
    Field("i", "JobArrayID", "JOBID", lambda row: row.id),
    Field("A", "JobID", "JOBID", lambda row: row.label(row.number)),
    Field("F", "ArrayJobID", "ARRAY_JOB_ID", lambda row: row.label(row.array_number or row.number)),
    Field("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda row: row.tasks or "N/A"),
    Field("j", "Name", "NAME", lambda row: row.job["name"]),
    Field("u", "UserName", "USER", lambda row: row.job["user"]),
    Field("U", "UserID", "UID", lambda row: row.uid),
    Field("a", "Account", "ACCOUNT", lambda row: row.account),
    Field("P", "Partition", "PARTITION", lambda row: row.partition),
    Field("q", "QOS", "QOS", lambda _: "normal"),
    Field("t", "StateCompact", "ST", lambda row: states.CODES[row.state]),
    Field("T", "State", "STATE", lambda row: row.state),
    Field("r", "Reason", "REASON", lambda row: states.reason_of(row.job)),
    Field("R", "ReasonList", "NODELIST(REASON)", _nodes_or_reason),
    Field("N", "NodeList", "NODELIST", lambda row: row.hosts),
    Field("B", "BatchHost", "EXEC_HOST", lambda row: row.hosts.partition(",")[0] or "n/a"),
    Field("Y", "SchedNodes", "SCHEDNODES", lambda _: None),
    Field("D", "NumNodes", "NODES", lambda row: row.nodes),
    Field("C", "NumCPUs", "CPUS", lambda row: row.cpus),
    Field("c", "MinCpus", "MIN_CPUS", lambda row: row.cpus // row.nodes),
    Field("m", "MinMemory", "MIN_MEMORY", lambda row: memory(mib) if (mib := row.request["ram_mib"]) else 0),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", lambda r: f"gres:gpu:{r.gpus // r.nodes}" if r.gpus else "N/A"),
    Field("", "tres-alloc tres", "TRES_ALLOC", lambda row: row.resources),
    Field("M", "TimeUsed", "TIME", lambda row: duration(row.job["run_s"] or 0.0, is_brief=True)),
    Field("l", "TimeLimit", "TIME_LIMIT", lambda row: duration(row.request["time_limit_s"], is_brief=True)),
    Field("L", "TimeLeft", "TIME_LEFT", lambda row: duration(_time_left_s(row), is_brief=True)),
    Field("V", "SubmitTime", "SUBMIT_TIME", lambda row: moment(row.job["submitted_at"])),
    Field("S", "StartTime", "START_TIME", lambda r: moment(r.job["started_at"] or r.job["expected_start_at"], "N/A")),
    Field("e", "EndTime", "END_TIME", lambda row: moment(end_at(row), "N/A")),
    Field("E", "Dependency", "DEPENDENCY", lambda row: row.dependency),
    Field("Q", "PriorityLong", "PRIORITY", lambda row: row.job["priority"]),
    Field("p", "Priority", "PRIORITY", lambda row: row.job["priority"]),
    Field("y", "Nice", "NICE", lambda row: -row.job["priority"]),
    Field("k", "Comment", "COMMENT", lambda row: row.comment),
    Field("o", "Command", "COMMAND", lambda row: row.command),
    Field("Z", "WorkDir", "WORK_DIR", lambda row: row.job["directory"]),
    Field("f", "Feature", "FEATURES", lambda _: None),
    Field("v", "Reservation", "RESERVATION", lambda _: None),
    Field("", "StdOut", "STDOUT", lambda row: row.file(is_error=False)),
    Field("", "StdErr", "STDERR", lambda row: row.file(is_error=True)),
    Field("", "RestartCnt", "RESTART_COUNT", lambda row: row.restarts),
    Field("", "Cluster", "CLUSTER", lambda _: CLUSTER),
]


def run(words: list[str]) -> int:
    """Print the listing.

    It lists all of gpuco's jobs, however they were submitted. `-t all` adds those that ended in the last
    SHOWS_ENDED_FOR_S s. Another user's script, folder, files, comment, partition and array index are hidden, so their
    arrays look like single jobs.
    """
    arguments = Arguments(OPTIONS, words, {option: f"SQUEUE_{name}" for option, name in VARIABLES.items()})
    arguments.refuse_words()
    arguments.refuse_empty("jobs")
    short = arguments.value("format") or next((FORMATS[option] for option in FORMATS if option in arguments), None)
    long = arguments.value("Format") or (None if short else os.environ.get("SQUEUE_FORMAT2"))
    columns = Columns(FIELDS, short or os.environ.get("SQUEUE_FORMAT") or DEFAULT_FORMAT, long)
    interval_s = formats.count(arguments.value("iterate") or "") if "iterate" in arguments else None
    while True:
        rows = columns.ordered(_rows(arguments), arguments.items("sort") or ["S" if "start" in arguments else "t"])
        if "noheader" not in arguments and ("long" in arguments or interval_s):
            print(time.strftime("%a %b %d %T %Y"))
        sys.stdout.writelines(f"{line}\n" for line in columns.lines(rows, "noheader" not in arguments))
        if not interval_s:
            return 0
        print(flush=True)
        time.sleep(interval_s)


def _rows(arguments: Arguments) -> list[Row]:
    wanted = states.parse(arguments.items("states")) or ({"PENDING"} if "start" in arguments else states.OPEN)
    if words := arguments.items("jobs"):
        rows, unknown = queues.named(words)
        if unknown and len(words) == 1:
            raise ValueError("Invalid job id specified")
    else:
        rows = queues.listed({"last_s": SHOWS_ENDED_FOR_S} if wanted - states.OPEN else None)
    users = [queues.own_user()] if rows and "me" in arguments else arguments.users("user") or arguments.users("users")
    filters = [arguments.items(option) for option in ("name", "account", "partition", "nodelist")]
    rows = [row for row in rows if row.state in wanted and row.matches(users, *filters)]
    return rows if "array" in arguments else folded(rows)
