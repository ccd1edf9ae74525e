"""Show or change jobs: show job|node|partition|config|hostnames, hold, release, requeue, top, update, ping."""

from __future__ import annotations

import datetime
import os
import re
import signal

from gpuco.cli.jobs.slurm import queues, records, states
from gpuco.cli.jobs.slurm.arguments import Arguments, option_table
from gpuco.cli.jobs.slurm.nodes import nodes
from gpuco.cli.jobs.slurm.row import PARTITION, Row, duration, folded
from gpuco.cli.jobs.slurm.squeue import SHOWS_ENDED_FOR_S
from gpuco.client.connection import call
from gpuco.client.edits import edit_request
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.display.changes import change_lines
from gpuco.integrations.slurm import formats
from gpuco.integrations.slurm.job import REQUEUE_SIGNAL
from gpuco.protocol import requests

OPTIONS = option_table("scontrol", "a:all d:details o:oneliner Q:quiet")
UPDATABLE = "TimeLimit, JobName, Nice, StartTime and ArrayTaskThrottle"


def run(words: list[str]) -> int:
    """Carry out one command.

    `update JobId=ID` takes UPDATABLE. `TimeLimit=UNLIMITED` is refused where a rule gives every job a limit. `requeue`
    takes a job that has ended, and gives it your code and its script as they are now, like `gpuco retry`. If the script
    has been deleted, its stored copy runs. A running job can only requeue itself, as Lightning and submitit do on their
    `--signal`. It then keeps its code.
    """
    arguments = Arguments(OPTIONS, words)
    command, *rest = arguments.words or [""]
    match command.lower():
        case "show":
            _show(rest, "oneliner" in arguments)
        case "hold" | "uhold":
            queues.change(requests.HOLD, _open_jobs(rest))
        case "release":
            queues.change(requests.RELEASE, _open_jobs(rest))
        case "requeue":
            _requeue(rest)
        case "top":
            queues.change(requests.EDIT, _open_jobs(rest), **edit_request({}, (), front=True, current_code=False))
        case "update":
            _update(rest)
        case "ping":
            print(f"Slurmctld(primary) at {call(Home(), requests.PING)['node']} is UP")
        case _:
            problem = f"gpuco's scontrol has no command {command[:100]!r}" if command else "there is no command"
            raise ValueError(f"{problem}. Give show, hold, release, requeue, top, update or ping")
    return 0


def _show(words: list[str], is_one_line: bool) -> None:
    entity, *names = [*words[0].split("=", 1), *words[1:]] if words else [""]
    match entity.lower().removesuffix("s"):
        case "hostname":
            if not (hosts := names[0] if names else os.environ.get("SLURM_JOB_NODELIST")):
                raise ValueError("host list is empty. Give one, or run this in a job")
            print(*formats.host_names(hosts), sep="\n")
        case "config":
            print(*records.of_config(), sep="\n")
        case "job" | "jobid":
            _print(_job_records(names), is_one_line, "No jobs in the system")
        case "node":
            wanted = formats.host_names(",".join(names))
            if not (found := [node for node in nodes() if node.name in wanted or not wanted]):
                raise ValueError(f"Node {names[0]} not found. `sinfo` lists the nodes")
            _print(list(map(records.of_node, found)), is_one_line)
        case "partition":
            record = records.of_partition(names[0] if names else PARTITION, nodes(), call(Home(), requests.PING))
            _print([record], is_one_line)
        case _:
            known = "job, node, partition, config or hostnames"
            raise ValueError(f"gpuco's scontrol cannot show {entity[:100]!r}. Give {known}")


def _print(found: list[list[str]], is_one_line: bool, if_none: str = "") -> None:
    for lines in found:
        print(*map(printable, lines), sep=" " if is_one_line else "\n   ", end="\n" if is_one_line else "\n\n")
    if not found:
        print(if_none)


def _job_records(words: list[str]) -> list[list[str]]:
    try:
        rows = _jobs(words) if words else queues.listed({"last_s": SHOWS_ENDED_FOR_S})
    except GpucoError:
        if _is_own_job(words):  # it runs on while its agent is away
            return [records.of_own_job(os.environ)]
        raise
    if _is_own_job(words):  # an array's first job has the array's id, but scripts look for their own path so
        rows = [row for row in rows if str(row.number) == os.environ["SLURM_JOB_ID"]] or rows
    return list(map(records.of_job, folded(rows)))


def _requeue(words: list[str]) -> None:
    if _is_own_job(words):
        if "GPUCO_SLURM_NO_REQUEUE" in os.environ:
            raise ValueError("this job was submitted with --no-requeue")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the job is ended at once, and its caller must see a success
        os.kill(int(os.environ["GPUCO_SLURM_SUPERVISOR"]), REQUEUE_SIGNAL)
        return
    rows = _jobs(words)
    for row in (row for row in rows if row.state in states.OPEN - {"PENDING"}):
        raise ValueError(f"job {row.id} is running, so only it can requeue itself. Cancel it, and requeue it then")
    changes = queues.change(requests.RETRY, rows, states=["done", "failed", "cancelled"])
    if blocked := [change for change in changes if change.get("dependency_failed")]:
        raise ValueError(" ".join(change_lines(requests.RETRY, blocked)))


def _update(words: list[str]) -> None:
    if words[1:] and words[0].lower() in ("job", "jobid"):
        words = [f"job={words[1]}", *words[2:]]
    settings = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
    if not (job := settings.pop("jobid", None) or settings.pop("job", None)) or not settings:
        raise ValueError(f"update needs a job and a setting, as in JobId=42 TimeLimit=30. It can set {UPDATABLE}")
    rows = _open_jobs([job])
    options: dict[str, object] = {}
    for key, value in settings.items():
        try:
            options |= _edit_option(key, value, rows[0])
        except ValueError as error:
            raise ValueError(f"{key[:100]}={value[:100]} cannot be obeyed. {error}") from None
    unset = [name.replace("_", "-") for name, value in options.items() if value is None]
    changes = queues.change(requests.EDIT, rows, **edit_request(options, unset, front=False, current_code=False))
    if not any(change.get("edited") for change in changes):
        raise ValueError(f"job {job} has started or ended, and can no longer take that")
    if "time" in unset:  # the rules of its owner or its node may differ from those that the caller has here
        for row in (row for row in _jobs([job]) if row.state in states.OPEN and row.request["time_limit_s"]):
            raise ValueError(
                f"a rule gives job {row.id} a time limit, so it has {duration(row.request['time_limit_s'])}"
            )


def _edit_option(key: str, value: str, row: Row) -> dict[str, object]:
    """Return the option of `gpuco edit` for a setting. None unsets it."""
    match key:
        case "timelimit" | "timelimit+" | "timelimit-":
            sign, text = (
                (key[9:], value) if key[9:] else (value[0], value[1:]) if value[:1] in ("+", "-") else ("", value)
            )
            limit_s, old_s = formats.time_limit_s(text), row.request["time_limit_s"]
            if not sign and limit_s is None:
                _refuse_no_limit()
            if not sign:
                return {"time": limit_s}
            if not (limit_s and old_s) or (new_s := old_s + int(f"{sign}{limit_s}")) <= 0:
                raise ValueError("Give the whole limit")
            return {"time": new_s}
        case "jobname" | "name":
            return {"name": value}
        case "nice":
            return {"priority": -formats.niceness(value)}
        case "starttime":
            return {"at": (formats.begin_at(value, now := datetime.datetime.now()) - now).total_seconds()}
        case "arraytaskthrottle":
            return {"max_running": None if value == "0" else formats.count(value)}
        case "numcpus" | "mincpusnode" | "cpuspertask":
            raise ValueError("Use `gpuco edit --cpus`")
    raise ValueError(f"gpuco's scontrol updates only {UPDATABLE}")


def _refuse_no_limit() -> None:
    """Refuse where a rule would give the job a limit again, which might even be shorter than its present one."""
    agent = call(Home(), requests.PING)
    if agent["default_time_s"] or agent["max_time_s"]:
        most = f", of at most {duration(agent['max_time_s'])} unless you are an administrator"
        raise ValueError(f"Every job has a time limit here. Give one{most if agent['max_time_s'] else ''}")


def _jobs(words: list[str]) -> list[Row]:
    if not words:
        raise ValueError("too few arguments. Give a job's id")
    rows, unknown = queues.named(_ids(words))
    if unknown:
        raise ValueError(f"Invalid job id specified for job {unknown[0]}")
    return rows


def _open_jobs(words: list[str]) -> list[Row]:
    if not (rows := [row for row in _jobs(words) if row.state in states.OPEN]):
        raise ValueError(f"Job has already finished for job {words[0]}")
    return rows


def _ids(words: list[str]) -> list[str]:
    return [each for word in words for each in formats.entries(re.sub(r"(?i)^job(id)?=", "", word))]


def _is_own_job(words: list[str]) -> bool:
    own = os.environ
    ids = (own.get("SLURM_JOB_ID"), f"{own.get('SLURM_ARRAY_JOB_ID')}_{own.get('SLURM_ARRAY_TASK_ID')}")
    return "GPUCO_SLURM_SUPERVISOR" in own and len(named := _ids(words)) == 1 and named[0] in ids
