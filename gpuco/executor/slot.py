"""The client's thread for one worker: it submits the job, waits for it to connect, and hands it calls."""

from __future__ import annotations

import contextlib
import pickle
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuco.client.main_script import MainScript
from gpuco.client.pickles import Captured, restore
from gpuco.common.errors import GpucoError, WorkerLostError
from gpuco.executor.arrival import Arrival
from gpuco.executor.backlog import Backlog, Call
from gpuco.executor.channel import Channel
from gpuco.executor.jobs import WorkerJobs
from gpuco.executor.pickling import CallWriter
from gpuco.executor.start import Start, absolute_import_path

POLL_S, RETRY_S = 0.05, 1.0
ASK_EVERY_S = 0.2
IDLE_FOR_ANYONE_S = 1.0  # after this, any waiting job may have the card
TURN_IN_SETUPS = 5  # a worker gives way to its own priority only after this many times its set-up
TIME_LIMIT_MARGIN = 1.5  # times the longest call
START_UP_S = 1.0  # of a job, before its worker connects
MAX_TIMES_UNREAD = 2


@dataclass
class Setup:
    """What every worker of an executor starts with."""

    idle_s: float
    most_calls: int | None
    clients_directory: str | None
    script: MainScript | None = None
    initializer: Sequence[bytes] = ()
    name: str = "worker"


class Slot:
    def __init__(self, backlog: Backlog, jobs: WorkerJobs, setup: Setup) -> None:
        self._backlog, self._jobs, self._setup = backlog, jobs, setup
        self._successor: Arrival | None = None
        self._ran_s = 0.0  # of its latest worker

    def run(self) -> None:
        while self._successor or self._backlog.keeps_slot():
            try:
                arrival, self._successor = self._successor or self._submit(), None
                self._job_id = arrival.job_id
                with contextlib.closing(arrival):
                    channel = self._accept(arrival)
                if channel:
                    with contextlib.closing(channel):
                        self._serve(channel)
            except Exception as error:  # no call may be left waiting for ever
                self._backlog.note_failed_start(str(error))
                time.sleep(RETRY_S if self._backlog.has_calls else 0)

    def _submit(self, ran_s: float = 0.0) -> Arrival:
        return Arrival(self._jobs, self._setup.name, self._estimate_s(ran_s))

    def _queue_successor(self) -> None:
        """Queue the next worker before this one ends, or any waiting job could take the card in between."""
        if self._backlog.has_calls:
            with contextlib.suppress(GpucoError):  # it is tried again afterwards
                self._successor = self._submit(self._ran_s)

    def _estimate_s(self, ran_s: float) -> float | None:
        """Estimate a worker's run time. An executor that has been busy for long is likely to get more calls."""
        estimate_s = self._backlog.estimate_s(self._setup.most_calls)
        return estimate_s and max(estimate_s, ran_s)

    def _accept(self, arrival: Arrival) -> Channel | None:
        """Wait for the worker. Return None if its job has ended first, or is no longer wanted."""
        backlog, wanted_at = self._backlog, time.monotonic()
        while not arrival.has_ended():
            if channel := arrival.accept(POLL_S):
                return channel
            wanted_at = time.monotonic() if (has_calls := backlog.has_calls) else wanted_at
            is_unwanted = not has_calls and (backlog.is_closed or time.monotonic() - wanted_at > IDLE_FOR_ANYONE_S)
            if is_unwanted:
                self._jobs.cancel(self._job_id)
                self._jobs.await_end(self._job_id)
                return None
        backlog.note_failed_start(self._ending())
        return None

    def _serve(self, channel: Channel) -> None:
        began_at = time.monotonic()
        try:
            failure = self._set_up(channel)
        except (EOFError, OSError):
            self._backlog.note_failed_start(self._ending())
            return
        if not failure:
            self._backlog.note_start(time.monotonic() - began_at)
            lost_call = self._hand_out_calls(channel, began_at)
            self._backlog.note_end()
            if not channel.has_closed():
                self._queue_successor()
        else:
            lost_call, (step, captured) = None, failure
            self._backlog.fail(f"{step} failed in job {self._job_id}: {captured[1]}", restore(captured))
        channel.close()
        ending = self._ending()
        if lost_call:
            self._backlog.finish(None)
            lost_call.future.set_exception(WorkerLostError(f"The worker ended during this call. {ending}"))

    def _set_up(self, channel: Channel) -> tuple[str, Captured] | None:
        """Have the worker import the script and run the initializer. Return the step that failed, with its error."""
        self._import_path = list(sys.path)
        channel.send([pickle.dumps(Start(self._setup.script, self._setup.idle_s, self._setup.clients_directory))])
        if captured := pickle.loads(channel.receive()):
            return "Importing the main script", captured
        channel.send(self._setup.initializer)
        succeeded, value, _ = pickle.loads(channel.receive())
        return None if succeeded else ("The initializer", value)

    def _hand_out_calls(self, channel: Channel, began_at: float) -> Call | None:
        """Serve the worker until it should end. If it dies, return the call that fails with it.

        A worker ends between two calls, and a new one is queued if calls are left. That happens when:

        - it has had no call for `idle_s`, or for IDLE_FOR_ANYONE_S s while another job waits for its card;
        - it has run `max_tasks_per_child` calls, or a CUDA error has broken its context;
        - a job of higher priority needs its card;
        - a job of the same priority is ahead of a new worker in line, and this one has run for TURN_IN_SETUPS times its
          set-up;
        - its `time` limit is so near that its longest call so far might not fit.
        """
        backlog = self._backlog
        busy_at = asked_at = time.monotonic()
        turn_s, longest_s, calls = TURN_IN_SETUPS * (busy_at - began_at), 0.0, 0
        while True:
            if call := backlog.take(min(ASK_EVERY_S, self._setup.idle_s)):
                sent_at, calls = time.monotonic(), calls + 1
                try:
                    if not self._run_call(channel, call) or calls == self._setup.most_calls:
                        return None
                except (EOFError, OSError) as error:
                    return self._after_loss(call, was_read=isinstance(error, EOFError))
                busy_at = time.monotonic()
                longest_s = max(longest_s, busy_at - sent_at)
            now = time.monotonic()
            self._ran_s, idle_s = now - began_at, now - busy_at
            if not call and (backlog.is_closed or idle_s >= self._setup.idle_s or channel.has_closed()):
                return None
            if longest_s and self._ran_s + TIME_LIMIT_MARGIN * longest_s + START_UP_S > self._jobs.time_limit_s:
                return None
            if now - asked_at >= ASK_EVERY_S:
                asked_at = now
                if self._makes_way(idle_s, has_had_its_turn=self._ran_s >= turn_s):
                    return None

    def _run_call(self, channel: Channel, call: Call) -> bool:
        """Run the call, and return whether the worker can take another."""
        sent_at = time.monotonic()
        if sys.path != self._import_path:
            self._import_path = list(sys.path)
            channel.send(CallWriter().dumps((_set_import_path, (absolute_import_path(),), {})))
            channel.receive()
        channel.send(call.pickled)
        try:
            message = channel.receive()
            succeeded, value, can_go_on = _unpickled(message)
        except MemoryError as error:
            succeeded, value, can_go_on = False, error, False
        self._backlog.finish(time.monotonic() - sent_at)
        call.future.set_result(value) if succeeded else call.future.set_exception(value)
        return can_go_on

    def _after_loss(self, call: Call, was_read: bool) -> Call | None:
        """Queue the call again if it never began or may be retried, and otherwise return it."""
        if not was_read and call.times_unread < MAX_TIMES_UNREAD:
            call.times_unread += 1
        elif call.retries_left:
            call.retries_left -= 1
        else:
            return call
        self._backlog.finish(None, again=call)
        return None

    def _makes_way(self, idle_s: float, has_had_its_turn: bool) -> bool:
        for_whom = "anyone" if idle_s >= IDLE_FOR_ANYONE_S else "ahead" if has_had_its_turn else "higher_priority"
        return bool(self._jobs.job_to_make_way_for(self._job_id, self._estimate_s(self._ran_s), for_whom))

    def _ending(self) -> str:
        """Wait for the job to end, and say how it did."""
        view = self._jobs.await_end(self._job_id)
        causes = (view["reason"], view["error"]) if view else ("the agent cannot say why",)
        return f"Job {self._job_id}: {'; '.join(filter(None, causes))}. See `gpuco logs {self._job_id}`."


def _unpickled(message: bytes) -> tuple[bool, Any, bool]:
    try:
        succeeded, value, can_go_on = pickle.loads(message)
    except (Exception, SystemExit) as error:  # such as a CUDA tensor, where the client has no card
        return False, error, True
    return succeeded, value if succeeded else restore(value), can_go_on


def _set_import_path(folders: list[str]) -> None:
    sys.path += (folder for folder in folders if folder not in sys.path)
