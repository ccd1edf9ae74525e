"""Runs a process whose input, output and signals are at the other end of a channel."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import queue
import signal
import struct
import subprocess
import termios
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpuco.direct.streams import STDERR, STDIN, STDOUT, output_of, write_all

if TYPE_CHECKING:
    from gpuco.direct.channel import Channel

TO_ITS_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGKILL)  # as a terminal sends the first three
IUTF8 = 0o40000  # `termios` has it only from Python 3.13


class HostedProcess:
    def __init__(self, channel: Channel, on_lost: Callable[[], None]) -> None:
        """`on_lost` is called in a thread if the other end goes first. Later output then goes to this process's own."""
        self.takes_signal: Callable[[int], bool] = lambda _: True
        self._channel, self._on_lost = channel, on_lost
        self._outputs: dict[int, int] = {}  # this end of each, by the number of its stream
        self._unwanted: set[int] = set()  # the streams whose reader has gone
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._terminal_fd: int | None = None
        self._has_ended = False

    def start(
        self, argv: Sequence[str], environment: Mapping[str, str], directory: str | None, streams: Mapping[str, Any]
    ) -> int:
        """Start it, and return 0, or else the errno that the other end was told. `streams` is as that has sent it."""
        theirs = self._open_streams(streams)
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=theirs[STDIN],
                stdout=theirs[STDOUT],
                stderr=theirs[STDERR],
                cwd=directory,
                env=environment,
                start_new_session=True,
                preexec_fn=_take_terminal if self._terminal_fd is not None else None,
            )
        except OSError as error:
            self._channel.send_value("refused", [error.errno, error.strerror, os.fsdecode(error.filename or argv[0])])
            return error.errno or 1
        finally:
            for descriptor in set(theirs.values()):
                os.close(descriptor)
        with contextlib.suppress(OSError):  # `wait` finds that the other end has gone
            self._channel.send_value("started", None)
        return 0

    def wait(self) -> int:
        """Serve it until it has ended, and return its status as `subprocess` does."""
        ended_fd, ended_in = os.pipe()
        copiers = [
            threading.Thread(target=self._copy, args=(stream, ended_fd), daemon=True) for stream in self._outputs
        ]
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        for thread in (*copiers, self._receiver, threading.Thread(target=self._feed, daemon=True)):
            thread.start()
        status = self._process.wait()
        self._has_ended = True
        os.close(ended_in)
        for copier in copiers:
            copier.join()
        return status

    def report(self, status: int, is_node_ending: bool = False) -> None:
        """Tell the other end how it has ended. Closing first could discard output that is still on its way."""
        with contextlib.suppress(OSError):
            self._channel.send_value("ended", {"status": status, "is_node_ending": is_node_ending})
        self._receiver.join()

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            if not self._has_ended:
                (os.killpg if number in TO_ITS_GROUP else os.kill)(self._process.pid, number)

    def _open_streams(self, streams: Mapping[str, Any]) -> dict[int, int]:
        """Return the process's own descriptors."""
        if size := streams["terminal_size"]:
            self._terminal_fd, theirs = os.openpty()
            modes = termios.tcgetattr(theirs)
            termios.tcsetattr(theirs, termios.TCSANOW, [modes[0] | IUTF8, *modes[1:]])
            self._resize(*size)
            self._input_fd, self._outputs[STDOUT] = self._terminal_fd, os.dup(self._terminal_fd)
            own = {STDIN: theirs, STDOUT: theirs}
        else:
            (reader, self._input_fd), (self._outputs[STDOUT], writer) = os.pipe(), os.pipe()
            own = {STDIN: reader, STDOUT: writer}
        if streams["has_one_output"]:
            return own | {STDERR: own[STDOUT]}
        self._outputs[STDERR], writer = os.pipe()
        return own | {STDERR: writer}

    def _resize(self, columns: int, lines: int) -> None:
        if self._terminal_fd is not None:
            size = struct.pack("4H", lines, columns, 0, 0)
            fcntl.ioctl(self._terminal_fd, termios.TIOCSWINSZ, size)

    def _copy(self, stream: int, ended_fd: int) -> None:
        for chunk in output_of(self._outputs[stream], ended_fd):
            if stream in self._unwanted:
                break
            try:
                self._channel.send(str(stream), chunk)
            except OSError:
                with contextlib.suppress(OSError):
                    write_all(stream, chunk)
        os.close(self._outputs[stream])

    def _receive(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                kind, content = self._channel.receive()
                if kind == "input":
                    self._chunks.put(content)
                elif kind == "signal" and self.takes_signal(json.loads(content)):
                    self.send_signal(json.loads(content))
                elif kind == "resize":
                    self._resize(*json.loads(content))
                elif kind == "unwanted":
                    self._unwanted.add(json.loads(content))
        if not self._has_ended:
            self._on_lost()

    def _feed(self) -> None:
        """Each chunk is acknowledged, so that input which is not read never stands before a signal."""
        with contextlib.suppress(OSError):  # it has closed its input, and is sent no more
            while chunk := self._chunks.get():
                write_all(self._input_fd, chunk)
                self._channel.send("taken")
            if self._terminal_fd is None:
                os.close(self._input_fd)


def _take_terminal() -> None:
    fcntl.ioctl(STDIN, termios.TIOCSCTTY, 0)
