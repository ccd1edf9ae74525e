"""Stands for a process at the other end of a channel."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from gpuco.direct.streams import read_some

if TYPE_CHECKING:
    from gpuco.direct.channel import Channel

CHUNKS_IN_FLIGHT = 16


class NotStartedError(OSError):
    """Its program or its directory is missing there, or may not be used."""


class RemoteProcess:
    def __init__(
        self,
        channel: Channel,
        request: Mapping[str, object],
        has_one_output: bool = False,
        terminal_size: tuple[int, int] | None = None,
    ) -> None:
        """Have the process started. It raises NotStartedError, or another OSError if the connection is lost."""
        self.is_node_ending = False  # when the process ended, its job was being ended on that node
        self._channel, self._room = channel, threading.Semaphore(CHUNKS_IN_FLIGHT)
        self._notices: queue.SimpleQueue[tuple[str, object]] = queue.SimpleQueue()  # a signal handler may add to it
        self._input_error: OSError | None = None
        channel.send_value("start", {**request, "has_one_output": has_one_output, "terminal_size": terminal_size})
        kind, problem = channel.receive_value(timeout_s=None)
        if kind == "refused":
            raise NotStartedError(*problem)
        threading.Thread(target=self._send_notices, daemon=True).start()

    def send_signal(self, number: int) -> None:
        self._notices.put(("signal", number))

    def resize(self, size: tuple[int, int]) -> None:
        self._notices.put(("resize", size))

    def feed(self, descriptor: int) -> None:
        """Give it what can be read there, and then close the descriptor."""
        threading.Thread(target=self._feed, args=[descriptor], daemon=True).start()

    def wait(self, writers: Mapping[int, Callable[[bytes], None]]) -> int:
        """Pass its output on, by stream, and return its status as `subprocess` does. It raises OSError."""
        open_writers = dict(writers)
        with contextlib.closing(self._channel):
            while (message := self._channel.receive())[0] != "ended":
                kind, content = message
                if kind == "taken":
                    self._room.release()
                elif kind.isdecimal() and (write := open_writers.get(int(kind))):
                    try:
                        write(content)
                    except BrokenPipeError:  # so the process is to get SIGPIPE
                        del open_writers[int(kind)]
                        self._notices.put(("unwanted", int(kind)))
        if self._input_error:
            raise self._input_error
        end = json.loads(message[1])
        self.is_node_ending = end["is_node_ending"]
        return int(end["status"])

    def _send_notices(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._channel.send_value(*self._notices.get())

    def _feed(self, descriptor: int) -> None:
        chunk = b"more"
        while chunk and self._room.acquire():
            try:
                chunk = read_some(descriptor)
            except OSError as error:  # the process must not take a part for the whole
                self._input_error = OSError(error.errno, f"its input could not be read: {error.strerror}")
                self.send_signal(signal.SIGKILL)
                break
            try:
                self._channel.send("input", chunk)
            except OSError:
                break
        os.close(descriptor)
