"""The tools. An agent reads their docstrings and their parameters' descriptions, so those are short."""

from __future__ import annotations

import json
from typing import Annotated

import anyio
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from gpuco.client.sweep import split_values
from gpuco.common.units import ranges_text
from gpuco.mcp_server.commands import as_data, bounded, run_gpuco

DEFAULT_WAIT_S = 50.0  # many clients give up on a call after a minute

Value = str | bool | int | float
Job = Annotated[int | str, Field(description="An id or a name")]
Jobs = Annotated[list[int | str], Field(min_length=1, description="Ids, names, ranges such as 3-7, or groups")]
Seconds = Annotated[float, Field(ge=0, le=7 * 86_400)]


class Tools:
    """The tools of one server.

    Each tool runs the command of its name, as you. Jobs get the server's directory and environment.

    - A name or `@` means what this server last submitted under it. So several agents of one user do not get each
      other's jobs.
    - `cancel` takes only jobs that this server has submitted since it started, unless it has `--cancel-any`.
    - With `--group` and `--max-gpu-hours`, every job is in that group. No tool can raise its budget.
    """

    def __init__(self, group: str | None, max_gpu_hours: float | None, cancels_any: bool) -> None:
        self._group, self._max_gpu_hours, self._cancels_any = group, max_gpu_hours, cancels_any
        self._own_ids: set[str] = set()
        # Several agents of one user may give the same names, and each means its own job.
        self._latest: dict[str, str] = {}  # by name, and for @

    async def submit(
        self,
        command: Annotated[
            list[Value], Field(min_length=1, description='Words, as in ["python", "train.py"]; no shell')
        ],
        name: str | None = None,
        wait_s: Annotated[Seconds, Field(description="Also wait this long, and give the verdict")] = 0,
        params: Annotated[
            dict[str, list[Value]] | None,
            Field(description="A sweep: a job for each combination; write {lr} in command. '1..5' is a range"),
        ] = None,
        gpus: Annotated[float | None, Field(description="1 by default; 0 for none")] = None,
        vram: Annotated[str | None, Field(description="Its peak, such as 4G; lets it share a GPU")] = None,
        time: Annotated[str | None, Field(description="End it after this long, such as 10m")] = None,
        stop_if: Annotated[str | None, Field(description="stalled, not_finite, or both with a comma")] = None,
        after: Annotated[list[int | str] | None, Field(description="Jobs that must succeed first")] = None,
        group: str | None = None,
        env: dict[str, Value] | None = None,
        cwd: str | None = None,
        key: Annotated[str | None, Field(description="Repeating a call with its key makes no second job")] = None,
    ) -> str:
        """Queue a GPU command. It runs the code as it is now, so edit at once. Print metrics as val_acc=0.91."""
        if self._group and group not in (None, self._group):
            raise ToolError(f"This server puts every job in the group {self._group}. Leave out group.")
        given = {"name": name, "gpus": gpus, "vram": vram, "time": time, "stop-if": stop_if, "key": key}
        given |= {"group": self._group or group, "max-gpu-hours": self._max_gpu_hours}
        options = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
        options += (f"--after={job}" for job in self._resolved(after or []))
        options += (f"--env={variable}={_word(value)}" for variable, value in (env or {}).items())
        options += (_param_option(param, values) for param, values in (params or {}).items())
        with anyio.CancelScope(shield=True):  # or a job could be queued whose id nobody has
            printed = await run_gpuco("submit", "--json", *options, "--", *map(_word, command), directory=cwd)
            ids = list(map(str, (reply := json.loads(printed.out))["ids"]))
            reference = f"{ids[0]}-{ids[-1]}" if ids[1:] else ids[0]
            self._own_ids.update(ids)
            self._latest |= dict.fromkeys(filter(None, ("@", name)), reference)
        in_group = f", in group {reply['group']}" if "group" in reply else ""
        lines = [f"Submitted: {'jobs' if ids[1:] else 'job'} {reference}{in_group}.", printed.notices]
        try:
            lines += [await self.wait([reference], wait_s)] if wait_s else []
        except ToolError as error:  # as an error, it would read as if nothing had been queued
            lines.append(str(error))
        return "\n".join(filter(None, lines))

    async def wait(
        self,
        jobs: Jobs,
        timeout_s: Seconds = DEFAULT_WAIT_S,
        any: Annotated[bool, Field(description="Only until one has ended or has a warning")] = False,
    ) -> str:
        """Wait for jobs to end, and give their outcome, metrics and error. Do not poll: give a long timeout_s."""
        options = ["--brief", f"--timeout={timeout_s:f}", *["--any"] * any]
        return await self._tell("wait", *options, "--", *self._resolved(jobs))

    async def status(self, since: Annotated[str, Field(description="How far back, such as 2h")] = "24h") -> str:
        """Sum up all the user's jobs: what needs attention, failures by cause, the best runs, what runs and waits."""
        return await self._tell("status", f"--since={since}")

    async def results(
        self,
        jobs: Jobs,
        sort: Annotated[str | None, Field(description="Best first, as in val_acc:max or loss:min")] = None,
        columns: Annotated[list[str] | None, Field(description="Metrics to show; by default the main ones")] = None,
    ) -> str:
        """Compare jobs in a table: what differs between them, and the last value of their metrics."""
        options = [f"--columns={column}" for column in columns or ()]
        if sort:
            metric = sort.removesuffix(":max").removesuffix(":min")
            options += [f"--sort={metric}", *["--reverse"] * sort.endswith(":max")]
        return await self._tell("results", *options, "--", *self._resolved(jobs))

    async def logs(self, job: Job, tail: Annotated[int, Field(ge=1, le=200)] = 30) -> str:
        """Give the last lines of a job's output."""
        return await self._tell("logs", "--plain", f"--tail={tail}", "--", self._one(job), keeps_end=True)

    async def why(self, job: Job) -> str:
        """Explain why a job waits, or why it ran where and when it did."""
        return await self._tell("why", "--", self._one(job))

    async def cancel(self, jobs: Jobs) -> str:
        """Cancel jobs that were submitted through this server."""
        references = self._resolved(jobs)
        if not self._cancels_any:
            listed = json.loads((await run_gpuco("queue", "--fields=id", "--", *references)).out)
            if not (references := [str(job["id"]) for job in listed]):
                return "They have all ended."
            if others := [job_id for job_id in references if job_id not in self._own_ids]:
                raise ToolError(
                    f"Nothing was cancelled, since this server did not submit job {ranges_text(others)}. "
                    "Ask the user, who can also start it as `gpuco mcp --cancel-any`."
                )
        out, notices = await run_gpuco("cancel", "--", *references)
        return "\n".join(filter(None, (bounded(out), notices)))

    def _resolved(self, jobs: list[int | str]) -> list[str]:
        if "@" in jobs and "@" not in self._latest:
            raise ToolError("@ means this server's last submission, and there is none. Give an id.")
        return [job if job.isdecimal() else self._latest.get(job, job) for job in map(str, jobs)]

    def _one(self, job: int | str) -> str:
        (reference,) = self._resolved([job])
        if reference != str(job) and "-" in reference:
            raise ToolError(f"{job} is a sweep, of jobs {reference}. Give the id of one.")
        return reference

    async def _tell(self, *words: str, keeps_end: bool = False) -> str:
        out, notices = await run_gpuco(*words)
        return as_data("\n".join(filter(None, (bounded(out, keeps_end=keeps_end), notices))) or "(no output)")


def _word(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _param_option(name: str, values: list[Value]) -> str:
    escaped = [_word(value).replace(",", "\\,") for value in values]
    if split_values(listing := ",".join(escaped)) != escaped:
        raise ToolError(f"params.{name} needs values, and none may end in a backslash or leave a bracket open.")
    return f"--param={name}={listing}"
