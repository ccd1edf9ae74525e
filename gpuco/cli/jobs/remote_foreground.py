"""The process that the shell waits for during `gpuco run --node`. The job calls it, once it has started there.

`gpuco run --node ws2` is a job that is pinned there. Its output goes to you, and not into its log. It ends when
`gpuco run` does. If that is killed while the job waits, the job fails when its turn comes.
"""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import os
import signal
import socket
import sys

import psutil

from gpuco.cli import terminal
from gpuco.cli.jobs.foreground import FORWARDED, RECORDING_TIMEOUT_S, die_of
from gpuco.client.connection import call
from gpuco.client.submission import TERMINAL_ADDRESSES, Submission
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.direct import keys
from gpuco.direct.channel import Channel, Listener
from gpuco.direct.remote import NotStartedError, RemoteProcess
from gpuco.direct.streams import STDERR, STDIN, STDOUT, write_all
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView

POLL_S = 1.0
ANNOUNCE_AFTER_S = 2.0  # a job that can start at once takes a moment to reach its node
ENDED_BY_GPUCO = ("time_limit", "cancelled")


class RemoteForeground:
    def __init__(self, home: Home, submission: Submission, node: str) -> None:
        """Listen for the job, and put into its environment how to call."""
        self._home, self._node = home, node
        self._listener = Listener(keys.derive(submission.add_channel_secret(), "terminal", node))
        port = self._listener.listen("")
        submission.environment[TERMINAL_ADDRESSES.encode()] = " ".join([str(port), *_own_addresses()]).encode()

    def run(self, job_id: str) -> int:
        self._job_id = job_id
        forwarded = [number for number in FORWARDED if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
        for number in forwarded:
            signal.signal(number, lambda received, _: self._give_up(received))
        with contextlib.closing(self._listener):
            channel = self._await_call()
        try:
            status = self._attend(channel, forwarded)
        except NotStartedError as error:
            raise GpucoError(f"{self._node} could not start {error.filename}: {error.strerror}.") from None
        except OSError as error:
            channel.close()
            if job := self._ended_job():
                raise GpucoError(f"Job {job_id}: {job['reason']}.") from None
            self._cancel()
            raise GpucoError(f"Job {job_id} on {self._node} is given up: {error.strerror or error}.") from None
        job = self._ended_job()  # so that the next command finds it ended
        if job and job["attempts"] and job["attempts"][-1]["cause"] in ENDED_BY_GPUCO:
            print(f"gpuco: job {job_id}: {job['reason']}.", file=sys.stderr)
            status = status or 1  # `&&` must not go on, however cleanly it left
        return die_of(-status) if status < 0 else status

    def _await_call(self) -> Channel:
        timeout_s, is_announced = ANNOUNCE_AFTER_S, False
        while True:
            if channel := self._listener.accept(timeout_s):
                with contextlib.suppress(OSError):
                    channel.receive_value()
                    return channel
                channel.close()
            timeout_s = POLL_S
            try:
                job = call(self._home, requests.SHOW, job=self._job_id)
            except GpucoError:  # the head may be back, and a job that it has handed over starts without it
                continue
            if job["ended_at"] is not None:
                remedy = f" `gpuco logs {self._job_id}` says why." if job["exit_code"] else ""
                raise GpucoError(f"Job {self._job_id} did not reach this terminal: {job['reason']}.{remedy}")
            if job["state"] != "running" and not is_announced:
                print_notice(f"job {self._job_id} is {job['state']}: {job['reason']}. Ctrl-C gives up.")
                is_announced = True

    def _attend(self, channel: Channel, forwarded: list[signal.Signals]) -> int:
        has_terminal = STDIN in terminal.streams_on_terminal(asks_for_keys=True)
        has_one_output = os.path.samestat(os.fstat(STDOUT), os.fstat(STDERR))
        process = RemoteProcess(channel, {}, has_one_output, terminal.size_of([STDOUT]) if has_terminal else None)
        for number in forwarded:
            signal.signal(number, lambda received, _: process.send_signal(received))
        if signal.SIGHUP in forwarded:  # the job hangs up once the connection closes
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
        signal.signal(signal.SIGWINCH, lambda *_: process.resize(terminal.size_of([STDOUT])))
        with terminal.raw() if has_terminal else contextlib.nullcontext():
            process.feed(os.dup(STDIN) if sys.stdin else os.open(os.devnull, os.O_RDONLY))
            status = process.wait({stream: functools.partial(write_all, stream) for stream in (STDOUT, STDERR)})
        for number in forwarded:
            signal.signal(number, signal.SIG_DFL)
        return status

    def _ended_job(self) -> JobView | None:
        with contextlib.suppress(GpucoError, OSError):
            (job,) = call(self._home, requests.WAIT, RECORDING_TIMEOUT_S, jobs=[self._job_id])
            return job
        return None

    def _cancel(self) -> None:
        with contextlib.suppress(GpucoError):
            call(self._home, requests.CANCEL, RECORDING_TIMEOUT_S, jobs=[self._job_id])

    def _give_up(self, number: int) -> None:
        self._cancel()
        raise SystemExit(die_of(number))


def _own_addresses() -> list[str]:
    """Return those that another node may reach, IPv4 first. Loopback is for a node on this very machine."""
    families, stats = (socket.AF_INET, socket.AF_INET6), psutil.net_if_stats()
    found = [
        ipaddress.ip_address(each.address.partition("%")[0])
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family in families and (name not in stats or stats[name].isup)
    ]
    usable = sorted((each for each in found if not (each.is_link_local or each.is_loopback)), key=lambda a: a.version)
    return [*map(str, usable), "127.0.0.1"]
