"""`gpuco.Client`: the queue from Python. Its calls block, need no event loop, and are safe from several threads."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, overload

from gpuco.client import logs, resource_request, sweep, values
from gpuco.client.api_types import Command, Event, Job, Options, Reference
from gpuco.client.connection import call, stream
from gpuco.client.expansion import add_sweep
from gpuco.client.parse_time import seconds_until
from gpuco.client.reconnect import RESTART_TIMEOUT_S, await_agent, wait_for_jobs
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot import submit_with_snapshot
from gpuco.client.submission import Submission, shell_command
from gpuco.common.errors import InputError, NoAgentError, NoAnswerError
from gpuco.common.limits import MAX_SWEEP_JOBS
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.protocol import requests

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gpuco.protocol.replies.jobs import JobView

References = Reference | Iterable[Reference]


class Client:
    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        """`home` stands for GPUCO_HOME. No agent is started before the first submission."""
        self._home = Home(None if home is None else os.fspath(home))

    def submit(self, command: Command, **options: Unpack[Options]) -> int:
        """Queue a list of arguments, or a string as a line of shell, and return the job's id."""
        submission, words = _submission(options), _words(command)
        argv = shell_command(words, submission.environment) if isinstance(words, str) else words
        submission.add(argv, options.get("name"))
        job_ids = self._send(submission, options, {})
        if not job_ids:
            raise InputError("skip_done left nothing to submit. Use `map`, which can return no ids.")
        return job_ids[0]

    def map(
        self,
        command: Command,
        parameters: Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]],
        **options: Unpack[Options],
    ) -> list[int]:
        """Queue a sweep, whole or not at all: each combination of a dict's values, or each dict of a list."""
        submission, rows = _submission(options), _rows(parameters)
        if not rows:
            return []
        unused = add_sweep(submission, [_words(command)], rows, options.get("name"))
        return self._send(submission, options, {"is_sweep": True, "unused_parameters": unused})

    @overload
    def wait(self, jobs: int | Job, timeout: float | None = None) -> Job: ...

    @overload
    def wait(self, jobs: str | Iterable[Reference], timeout: float | None = None) -> list[Job]: ...

    def wait(self, jobs: References, timeout: float | None = None) -> Job | list[Job]:
        """Return the jobs once they have ended, well or not, or once a failing sweep is held.

        After `timeout` seconds it raises TimeoutError. That, like an interrupt, leaves the jobs alone.
        """
        if not (references := _references(jobs)):
            return []
        try:
            views = wait_for_jobs(self._home, timeout, jobs=references)
        except NoAnswerError:
            raise TimeoutError(f"The jobs had not ended after {timeout} s.") from None
        return Job.from_view(views[0]) if isinstance(jobs, (int, Job)) else list(map(Job.from_view, views))

    def show(self, job: Reference) -> Job:
        return Job.from_view(self._view(job))

    def queue(self, ended_too: bool = False) -> list[Job]:
        return list(map(Job.from_view, stream(self._home, requests.QUEUE, ended_too=ended_too)))

    def cancel(self, jobs: References, grace: float | None = None) -> None:
        """Cancel the jobs, and return at once. A running job has `grace` seconds to end by itself."""
        call(self._home, requests.CANCEL, jobs=_references(jobs), grace_s=grace)

    def hold(self, jobs: References) -> None:
        call(self._home, requests.HOLD, jobs=_references(jobs))

    def release(self, jobs: References) -> None:
        call(self._home, requests.RELEASE, jobs=_references(jobs))

    def retry(self, jobs: References) -> None:
        """Queue again the jobs that failed or were cancelled."""
        call(self._home, requests.RETRY, jobs=_references(jobs))

    def logs(self, job: Reference, tail: int | None = None, attempt: int | None = None) -> str:
        """Return what the job has printed so far, or the last `tail` lines. Bytes that are not UTF-8 become U+FFFD."""
        view = self._view(job)
        text = b"".join(logs.output_of(self._home, view, attempt, tail)).decode(errors="replace")
        return text if logs.is_own(self._home, view) else "\n".join(logs.plain_lines([text.encode()]))

    def follow(self, job: Reference) -> Iterator[str]:
        """Yield the job's lines as safe text, as it prints them, from its start to its end."""
        return logs.plain_lines(logs.output_of(self._home, self._view(job), follow=True))

    def events(self, after: int | None = None, timeout: float | None = None) -> Iterator[Event]:
        """Yield the decisions from now on, or after the one with that id. It ends after `timeout` quiet seconds."""
        if after is None:
            after = next((each["id"] for each in call_or_start(self._home, requests.DECISIONS, {"most": 1})), 0)
        return self._events(after or 0, timeout)

    def _view(self, job: Reference) -> JobView:
        return call(self._home, requests.SHOW, job=_reference(job))

    def _events(self, after: int, timeout: float | None) -> Iterator[Event]:
        while True:
            try:
                for decision in stream(self._home, requests.EVENTS, timeout, after=after):
                    after = decision["id"]
                    yield Event.from_view(decision)
            except NoAnswerError:
                return
            except NoAgentError:
                await_agent(self._home, RESTART_TIMEOUT_S)

    def _send(self, submission: Submission, options: Options, more_terms: dict[str, Any]) -> list[int]:
        parsed = {name: _parsed(name, value) for name, value in options.items() if value is not None}
        request = (
            submission.request()
            | resource_request.resources(parsed)
            | {"terms": resource_request.terms(parsed) | more_terms}
        )
        if options.get("snapshot"):
            reply = submit_with_snapshot(self._home, submission.directory, request)
        else:
            reply = call_or_start(self._home, requests.SUBMIT, request)
        for notice in reply.get("notices", ()):
            _say_once(notice)
        return list(map(int, reply["ids"]))


@functools.cache
def _say_once(notice: str) -> None:
    print(f"gpuco: {printable(notice)}", file=sys.stderr)


def _submission(options: Options) -> Submission:
    for name in options.keys() - Options.__annotations__.keys():
        raise InputError(f"There is no option {name!r}. There are: {', '.join(Options.__annotations__)}.")
    added = {os.fsencode(name): os.fsencode(str(value)) for name, value in (options.get("env") or {}).items()}
    directory = options.get("cwd")
    return Submission(dict(os.environb) | added, None if directory is None else os.fspath(directory))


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


def _parsed(name: str, value: Any) -> Any:
    """Read an option's value as the command line would."""
    readers: dict[str, Callable[[str], Any]] = {
        "gpus": values.gpu_count,
        "vram": values.memory_mib,
        "mem": values.memory_mib,
        "time": values.positive_seconds,
        "estimate": values.positive_seconds,
        "checkpoint": values.checkpoint_signal,
        "progress": values.progress_pattern,
        "at": seconds_until,
    }
    if name in ("after", "after_any"):
        return _references(value)
    if name == "output":
        return os.fspath(value)
    if name == "on":
        return [value] if isinstance(value, int) else list(value)
    if name == "at" and not isinstance(value, str):
        value = f"{value.timestamp() if isinstance(value, datetime) else value:.3f}"
    try:
        return readers[name](f"{value:f}" if isinstance(value, float) else str(value)) if name in readers else value
    except ArgumentTypeError as error:
        raise InputError(f"{name}: {error}.") from None


def _reference(job: Reference) -> str:
    return str(job.id if isinstance(job, Job) else job)


def _references(jobs: References) -> list[str]:
    return [_reference(jobs)] if isinstance(jobs, (int, str, Job)) or jobs is None else list(map(_reference, jobs))
