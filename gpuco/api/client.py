"""`gpuco.Client`: the queue from Python. Its calls block, need no event loop, and are safe from several threads."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, overload

from gpuco.api.metric_events import metric_events
from gpuco.client import logs, part_logs, sweep
from gpuco.client.api_options import as_references, check, new_submission, parse, send
from gpuco.client.api_types import Command, Event, Job, JobId, MetricEvent, Reference, References
from gpuco.client.connection import call, stream
from gpuco.client.edits import edit_request
from gpuco.client.expansion import add_sweep
from gpuco.client.queue_choice import asked_for, choose_queue
from gpuco.client.reconnect import await_agent, patience_s
from gpuco.client.routing import routes
from gpuco.client.selectors import select_by_queue
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot.renewal import call_with_current_code
from gpuco.client.submission import Submission, shell_command
from gpuco.client.waiting import wait_in_queues
from gpuco.common.errors import GpucoError, InputError, NoAgentError, NoAnswerError, WaitTimeoutError
from gpuco.common.limits import MAX_SWEEP_JOBS
from gpuco.common.paths import Home
from gpuco.display import ranking
from gpuco.display.best_point import move_to_best
from gpuco.display.changes import change_lines, took_effect
from gpuco.display.result_rows import as_json, ordered, rows_of
from gpuco.display.status_query import status_of
from gpuco.protocol import requests
from gpuco.protocol.rows import needs_attention, unpacked

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gpuco.client.option_types import ClientOptions, EditOptions
    from gpuco.protocol.replies.jobs import Change, JobView
    from gpuco.protocol.replies.results import Result
    from gpuco.protocol.replies.status import Status
    from gpuco.protocol.requests import Request


class Client:
    """The queue from Python.

    Calls block, need no event loop, and are safe from several threads. A job gets this process's directory and
    environment, and no standard input.

    - The options are those of `submit`, with `_` for `-`. `--class` is `job_class`, and `env` is a dict.
    - A number means MiB for memory, and seconds for a duration. A string needs its unit, as in `"4G"` or `"2h"`.
    - `jobs` takes ids, `Job`s, and what the command line takes: names, ranges, groups and `"@"`.
    - With `cluster=True`, `node` or `nodes`, a job goes to the cluster. Its id is then text, such as `"c12"`.
    - Bad input raises `gpuco.InputError`, and any other failure `gpuco.GpucoError`.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, cluster: bool | None = None) -> None:
        """`home` stands for GPUCO_HOME. No agent is started before the first submission.

        With `cluster=True` it uses the cluster's queue, and with False this node's. The default is the lab's on a lab's
        node, and otherwise the node's. Either way, an id such as "c12" or "ws2:7" finds its own queue.
        """
        self._node, self._is_for_cluster = Home(None if home is None else os.fspath(home)), cluster

    @property
    def _home(self) -> Home:
        if self._is_for_cluster is None:
            return self._node.default_queue()
        return self._node.cluster() if self._is_for_cluster else self._node

    def submit(self, command: Command, **options: Unpack[ClientOptions]) -> JobId:
        """Queue a list of arguments, or a string as a line of shell, and return the job's id."""
        (home, submission, parsed), words = self._begin(options), _words(command)
        argv = shell_command(words, submission.environment) if isinstance(words, str) else words
        submission.add(argv, options.get("name"))
        job_ids = send(home, submission, parsed)
        if not job_ids:
            raise InputError("skip_done left nothing to submit. Use `map`, which can return no ids.")
        return job_ids[0]

    def map(
        self,
        command: Command,
        parameters: Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]],
        **options: Unpack[ClientOptions],
    ) -> list[JobId]:
        """Queue a sweep, whole or not at all: each combination of a dict's values, or each dict of a list."""
        (home, submission, parsed), rows = self._begin(options), _rows(parameters)
        if not rows:
            return []
        unused = add_sweep(submission, [_words(command)], rows, options.get("name"))
        return send(home, submission, parsed, is_sweep=True, unused_parameters=unused)

    @overload
    def wait(self, jobs: int | Job, timeout: float | None = None) -> Job: ...

    @overload
    def wait(self, jobs: str | Iterable[Reference], timeout: float | None = None) -> list[Job]: ...

    def wait(self, jobs: References, timeout: float | None = None) -> Job | list[Job]:
        """Return the jobs once they have ended, well or not, or once a failing sweep is held.

        One id gives a `Job`, and anything else a list. After `timeout` seconds it raises TimeoutError. That, like an
        interrupt, leaves the jobs alone.
        """
        views = self._wait(jobs := _listed(jobs), timeout, until_any=False)
        is_one = isinstance(jobs, (int, Job)) or (isinstance(jobs, str) and re.fullmatch(r"(c|[\w.-]+:)\d+", jobs))
        return Job.from_view(views[0]) if is_one else list(map(Job.from_view, views))

    def wait_any(self, jobs: References, timeout: float | None = None) -> list[Job]:
        """Return those of the jobs that have ended or have a warning, once there is one, or once all are held."""
        views = self._wait(_listed(jobs), timeout, until_any=True)
        return list(map(Job.from_view, filter(needs_attention, views)))

    def show(self, job: Reference) -> Job:
        """Return one job as it is now."""
        return Job.from_view(self._find(job)[1])

    def queue(self, ended_too: bool = False) -> list[Job]:
        """Return the jobs that run or wait, and with `ended_too` all the others."""
        return list(map(Job.from_view, stream(self._home, requests.QUEUE, ended_too=ended_too)))

    def results(self, jobs: References, best: str | None = None, history: bool = False) -> list[Result]:
        """Return what `gpuco results --json` prints. `best`, such as "val_acc:max", ranks them by their best point."""
        places = self._routes(jobs) if as_references(jobs := _listed(jobs)) else []
        rows = rows_of([unpacked(run) for home, words in places for run in call(home, requests.RUNS, jobs=words)])
        goal = ranking.typed_goal(best) if best else None
        if goal and (names := ranking.metric_names(row.run for row in rows)) and goal.metric not in names:
            raise InputError(f"No job has a metric {goal.metric!r}. There are: {', '.join(names)}.")
        if goal or history:
            found = (each for home, words in places for each in call(home, requests.CURVES, jobs=words))
            curves = {each["id"]: each["curves"] for each in found}
            for row in rows:
                row.curves = curves.get(row.run["id"], {})
        if goal:
            for row in rows:
                move_to_best(row, goal)
            rows = ordered(rows, goal.metric, highest_first=goal.direction == "max")
        return [as_json(row, None, goal, history) for row in rows]

    def status(self, since: float | str | datetime | None = None) -> Status:
        """Return what `gpuco status --json` prints: since that time, that long ago, or else the user's last look."""
        query: dict[str, object] = {}
        if isinstance(since, datetime):
            query["since_at"] = since.timestamp()
        elif since is not None:
            query["last_s"] = parse({"time": since})["time"]
        return status_of(self._node, query, self._is_for_cluster)

    def edit(
        self,
        jobs: References,
        unset: Iterable[str] = (),
        front: bool = False,
        current_code: bool = False,
        **options: Unpack[EditOptions],
    ) -> None:
        """Change what jobs ask for, as `gpuco edit` does. It raises an error if none of them can take the change."""
        check(options, "edit")
        names = [name.replace("_", "-").removeprefix("job-") for name in ([unset] if isinstance(unset, str) else unset)]
        request = edit_request(parse(options), names, front, current_code)
        send = call_with_current_code if current_code else call
        changes = [
            change
            for home, references in self._routes(jobs)
            for change in send(home, requests.EDIT, jobs=references, **request)
        ]
        if changes and not any(took_effect(requests.EDIT, change) for change in changes):
            raise GpucoError(" ".join(change_lines(requests.EDIT, changes)))

    def cancel(self, jobs: References, grace: float | None = None) -> None:
        """Cancel the jobs, and return at once. A running job has `grace` seconds to end by itself."""
        self._change(requests.CANCEL, jobs, grace_s=grace)

    def hold(self, jobs: References) -> None:
        """Keep waiting jobs from starting."""
        self._change(requests.HOLD, jobs)

    def release(self, jobs: References) -> None:
        """Let held jobs start."""
        self._change(requests.RELEASE, jobs)

    def retry(self, jobs: References, same_code: bool = False) -> None:
        """Queue again the jobs that failed or were cancelled. They run the code as it is now, unless `same_code`."""
        send = call if same_code else call_with_current_code
        for home, references in self._routes(jobs):
            send(home, requests.RETRY, jobs=references)

    def logs(self, job: Reference, tail: int | None = None, attempt: int | None = None, node: str | None = None) -> str:
        """Return what the job has printed so far, or the last `tail` lines. Bytes that are not UTF-8 become U+FFFD."""
        home, view = self._find(job)
        text = b"".join(part_logs.output_of(home, view, attempt, tail, node=node)).decode(errors="replace")
        return text if logs.is_own(home, view) else "\n".join(logs.plain_lines([text.encode()]))

    def follow(self, job: Reference) -> Iterator[str]:
        """Yield the job's lines as safe text, as it prints them, from its start to its end."""
        return logs.plain_lines(part_logs.output_of(*self._find(job), follow=True))

    def events(self, after: int | None = None, timeout: float | None = None) -> Iterator[Event]:
        """Yield the decisions from now on, or after the one with that id. It ends after `timeout` quiet seconds.

        It goes on across restarts of the agent.
        """
        if after is None:
            after = next((each["id"] for each in call_or_start(self._home, requests.DECISIONS, {"most": 1})), 0)
        return self._events(after or 0, timeout)

    def metric_events(self, jobs: References, timeout: float | None = None) -> Iterator[MetricEvent]:
        """Yield the jobs' metrics as they are printed, from the first value until the jobs have ended or are held.

        It also ends after `timeout` quiet seconds. An attempt that is retried at once can lose its last values.
        A long curve is thinned, so some of its points are left out.
        """
        places = self._routes(jobs) if as_references(jobs := _listed(jobs)) else []
        # @ must go on meaning the same jobs.
        fixed = [(home, [call(home, requests.LAST_SUBMISSION) if w == "@" else w for w in its]) for home, its in places]
        for home, references in fixed:
            call(home, requests.RUNS, jobs=references)  # so that a wrong name is refused now
        return metric_events(fixed, timeout)

    def _wait(self, jobs: References, timeout: float | None, until_any: bool) -> list[JobView]:
        places = self._routes(jobs, removed_too=True) if as_references(jobs) else []
        with contextlib.suppress(WaitTimeoutError):
            if not (waited := wait_in_queues(places, timeout, until_any)).is_timed_out:
                return waited.jobs
        raise TimeoutError(f"The jobs had not ended after {timeout} s.")

    def _begin(self, options: Mapping[str, Any]) -> tuple[Home, Submission, dict[str, Any]]:
        options = {"cluster": self._is_for_cluster, **options}
        submission, parsed = new_submission(options, "client"), parse(options)
        home = (asked_for if options["cluster"] is False else choose_queue)(self._node, parsed)
        return home, submission, parsed

    def _routes(self, jobs: References, removed_too: bool = False) -> list[tuple[Home, list[str]]]:
        return select_by_queue(as_references(jobs), self._routes_of_names, removed_too)

    def _routes_of_names(self, references: list[str]) -> list[tuple[Home, list[str]]]:
        """Sort references by queue. Unlike on the command line, @ and names are this client's own, but in a lab."""
        if self._is_for_cluster is None and self._node.is_in_lab():
            return routes(self._node, references)
        elsewhere = [word for word in references if re.fullmatch(r"(c|[\w.-]+:)g?\d+([-.]+c?\d+)?", word)]
        own = [word for word in references if word not in elsewhere] if elsewhere else references
        return [(self._home, own)] * bool(own or not elsewhere) + (routes(self._node, elsewhere) if elsewhere else [])

    def _change(self, request: Request[list[Change]], jobs: References, **arguments: Any) -> None:
        for home, references in self._routes(jobs):
            call(home, request, jobs=references, **arguments)

    def _find(self, job: Reference) -> tuple[Home, JobView]:
        home, references = self._routes(job)[0]
        return home, call(home, requests.SHOW, job=" ".join(references))

    def _events(self, after: int, timeout: float | None) -> Iterator[Event]:
        while True:
            try:
                for decision in stream(self._home, requests.EVENTS, timeout, after=after):
                    after = decision["id"]
                    yield Event.from_view(decision)
            except NoAnswerError:
                return
            except NoAgentError:
                await_agent(self._home, patience_s(self._home))


def _listed(jobs: References) -> References:
    """Read an iterator now, since it can be read only once."""
    return list(jobs) if isinstance(jobs, Iterator) else jobs


def _words(command: Command) -> list[str] | str:
    command = command or ""
    words = (
        command if isinstance(command, str) else [os.fsdecode(w) if isinstance(w, bytes) else str(w) for w in command]
    )
    if not words or not (words if isinstance(words, str) else words[0]).strip():
        raise InputError("There is no command. Give a list such as ['python', 'train.py'].")
    return words


def _rows(parameters: Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]]) -> list[dict[str, str]]:
    def bounded(items: Iterable[Any]) -> list[Any]:
        some = [items] if isinstance(items, (str, int, float)) else itertools.islice(items, MAX_SWEEP_JOBS + 1)
        sweep.check_size(len(listed := list(some)))
        return listed

    if isinstance(parameters, Mapping):
        rows = sweep.combine([[{name: str(value)} for value in bounded(its)] for name, its in parameters.items()])
    else:
        rows = [{name: str(value) for name, value in row.items()} for row in bounded(parameters)]
    if any(row.keys() != rows[0].keys() for row in rows):
        raise InputError("The rows of a sweep must all have the same names. Give each a value for every one.")
    for name in rows[0] if rows else ():
        sweep.check_name(name, "map")
    return rows
