"""A job in Slurm's terms, as one row of a listing."""

from __future__ import annotations

import os
import pwd
import re
import time

from gpuco.cli.jobs.slurm import states
from gpuco.common.units import ranges_text
from gpuco.integrations.slurm import formats, ids

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gpuco.protocol.replies.jobs import JobView

PARTITION = CLUSTER = "gpuco"


class Row:
    def __init__(self, job: JobView) -> None:
        self.job, self.request, self.slurm = job, job["request"], job["slurm"]
        self.number, self.state = ids.number_of(job["id"]), states.state_of(job)
        self.other_node = str(job["id"]).rpartition(":")[0]  # in a lab, if the job is in that node's own queue
        place = ids.place_in_array(job)
        self.array_number = place[0] if place else None
        self.indices = [place[1]] if place else []  # several, if it stands for an array's waiting jobs
        self.is_folded = False
        self.partition = (self.slurm and self.slurm["partition"]) or PARTITION
        self.account, self.comment = self.request["project"], self.slurm and self.slurm["comment"]
        self.nodes = self.request["nodes"]
        self.cpus = self.nodes * max(1, round(self.request["cpus"] or 1))
        self.gpus = self.nodes * self.request["gpus"]

    @property
    def id(self) -> str:
        if not self.indices:
            return self.label(self.number)
        return f"{self.label(self.array_number)}_{f'[{self.tasks}]' if self.is_folded else self.tasks}"

    def label(self, number: int | None) -> str:
        """Return a number of its queue as an id that means the same when it is typed here."""
        return f"{self.other_node}:{number}" if self.other_node else str(number)

    @property
    def tasks(self) -> str:
        most = self.request["max_running"] if self.is_folded else None
        return ranges_text(self.indices, len(self.indices)).replace(" ", "") + (f"%{most}" if most else "")

    @property
    def hosts(self) -> str:
        """Its nodes, once it has started."""
        names = [part["node"] for part in self.job.get("parts", ())] or [self.job["node"] or ""]
        return ",".join(dict.fromkeys(map(short_host_name, names))) if self.job["started_at"] is not None else ""

    @property
    def uid(self) -> str:
        try:
            return str(pwd.getpwnam(self.job["user"]).pw_uid)
        except KeyError:
            return self.job["user"] if self.job["user"].isdecimal() else ""

    @property
    def command(self) -> str | None:
        """Its script, which a job from `--wrap` or standard input lacks."""
        if self.slurm:
            return self.slurm["script"] and os.path.join(self.job["directory"] or "", self.slurm["script"])
        return " ".join(self.job["command"]) or None

    @property
    def dependency(self) -> str | None:
        """As it was given, while the job waits for it."""
        is_unmet = states.reason_of(self.job).startswith("Dependency")
        return ((self.slurm and self.slurm["dependency"]) or ",".join(self.job["after"])) if is_unmet else None

    @property
    def restarts(self) -> int:
        return max(0, len(self.job["attempts"]) - (self.state != "PENDING"))

    @property
    def resources(self) -> str:
        """What Slurm calls its TRES."""
        ram_mib = self.nodes * (self.request["ram_mib"] or 0)
        counts = {"cpu": self.cpus, "gres/gpu": self.gpus, "mem": ram_mib and memory(ram_mib), "node": self.nodes}
        return ",".join(f"{name}={count}" for name, count in counts.items() if count)

    def file(self, is_error: bool) -> str | None:
        """Return the path of its standard output or error."""
        job, slurm = self.job, self.slurm
        if not (slurm and (pattern := (is_error and slurm["error"]) or slurm["output"])):
            return os.path.join(job["directory"] or "", job["output"]) if job["output"] else job["log"]
        variables = {"SLURM_JOB_ID": str(self.number), "SLURM_JOB_USER": job["user"], "SLURM_JOB_NAME": job["name"]}
        variables |= {"SLURMD_NODENAME": self.hosts.partition(",")[0] or "%N", "SLURM_PROCID": "0"}
        if self.indices:
            variables |= {"SLURM_ARRAY_JOB_ID": str(self.array_number), "SLURM_ARRAY_TASK_ID": str(self.indices[0])}
        return os.path.join(job["directory"] or "", formats.file_name(pattern, variables))

    def matches(
        self, users: list[str], names: list[str], accounts: list[str], partitions: list[str], hosts: list[str]
    ) -> bool:
        """Whether it has one of the values of each list that is not empty."""
        own = (
            [self.job["user"]],
            [self.job["name"]],
            [self.account or ""],
            self.partition.split(","),
            self.hosts.split(","),
        )
        wanted = (users, names, accounts, partitions, hosts and formats.host_names(",".join(hosts)))
        return all(not some or any(value in some for value in its) for its, some in zip(own, wanted, strict=True))


def short_host_name(name: str) -> str:
    return name.partition(".")[0]


def folded(rows: Iterable[Row]) -> list[Row]:
    """Join the jobs of an array that have never started, and that are held or not alike, into one row."""
    firsts: dict[object, Row] = {}
    for row in rows:
        is_waiting = bool(row.indices) and row.state == "PENDING" and not row.job["attempts"]
        key = (row.label(row.array_number), row.job["state"]) if is_waiting else row.label(row.number)
        first = firsts.setdefault(key, row)
        first.is_folded = is_waiting
        if first is not row:
            first.indices += row.indices
    return list(firsts.values())


def duration(seconds: float | None, is_brief: bool = False) -> str:
    """Format seconds as 1-02:03:04 or 00:03:04, which is 3:04 if brief."""
    if seconds is None:
        return "UNLIMITED"
    minutes, second = divmod(max(0, int(seconds)), 60)
    days, minute = divmod(minutes, 1440)
    clock = f"{minute // 60:02}:{minute % 60:02}:{second:02}"
    return f"{days}-{clock}" if days else re.sub(r"^(00:)?0?", "", clock) if is_brief else clock


def moment(at: float | None, otherwise: str = "Unknown") -> str:
    pattern = os.environ.get("SLURM_TIME_FORMAT", "")
    return otherwise if at is None else time.strftime(pattern if "%" in pattern else "%FT%T", time.localtime(at))


def memory(mib: int) -> str:
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"
