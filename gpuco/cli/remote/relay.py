"""Joins the laptop's input, output and signals to a command that runs on the box."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import select
import signal
from collections.abc import Callable, Iterator

from gpuco.cli import terminal
from gpuco.cli.remote.channel import (
    BLOCK_BYTES,
    STDERR,
    STDIN,
    STDOUT,
    Channel,
    LostConnectionError,
    in_thread,
    write_all,
)
from gpuco.cli.remote.ports import Connections, Forwarder

PASSED_ON = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
MOST_INTERRUPTS = 3  # then it stops waiting for a box that may be out of reach
POLL_S = 0.5  # on Windows, a signal ends no wait


class Output:
    """Standard output. When a submission is sent again, what it has already printed is left out."""

    def __init__(self, is_repeatable: bool) -> None:
        self._is_repeatable, self._printed, self._expected = is_repeatable, bytearray(), b""

    def start_again(self) -> None:
        self._expected, self._printed = bytes(self._printed), bytearray()

    def write(self, data: bytes) -> None:
        if self._is_repeatable:
            self._printed += data
            repeated = data[: len(self._expected)]
            length = len(repeated) if self._expected.startswith(repeated) else 0
            data, self._expected = data[length:], self._expected[length:] if length else b""
        write_all(STDOUT, data)


def relay(channel: Channel, write_output: Callable[[bytes], None], on_terminal: list[int], forwards_ports: bool) -> int:
    """Return the command's exit status, which is negative for a signal."""
    connections, status, interrupts = Connections(channel), None, 0
    write = Forwarder(channel, connections, write_output).write if forwards_ports else write_output
    with terminal.raw() if STDIN in on_terminal else contextlib.nullcontext(), _signals_as_messages(channel):
        writers = [
            in_thread(_pass_output, channel, stream, each)
            for stream, each in ((STDOUT, write), (STDERR, functools.partial(write_all, STDERR)))
        ]
        ended_streams = 0
        while status is None or ended_streams < len(writers):
            try:
                message = channel.messages.get(timeout=POLL_S)
            except queue.Empty:
                continue
            if (kind := message["kind"]) == "exit":
                status = int(message["status"])
            elif kind == "output_ended":
                ended_streams += 1
            elif kind == "output_failed":
                raise BrokenPipeError
            elif kind == "disconnect":
                connections.disconnect(message["stream"])
            elif kind == "closed" and status is None:
                for writer in writers:
                    writer.join()
                raise KeyboardInterrupt if interrupts else LostConnectionError("The connection was lost.")
            elif kind == "signal" and message["name"] == "SIGWINCH":
                in_thread(functools.partial(channel.send, "resize", size=terminal.size_of(on_terminal)))
            elif kind == "signal":
                interrupts += message["name"] in ("SIGINT", "SIGTERM")
                if status is not None or (interrupts >= MOST_INTERRUPTS and STDIN not in on_terminal):
                    raise KeyboardInterrupt
                in_thread(functools.partial(channel.send, "signal", name=message["name"]))
    return status


def pass_input(channel: Channel) -> None:
    channel.send_all(STDIN, read_input)


def read_input() -> bytes:
    while True:
        try:
            return os.read(STDIN, BLOCK_BYTES)
        except BlockingIOError:
            select.select([STDIN], [], [])


def _pass_output(channel: Channel, stream: int, write: Callable[[bytes], None]) -> None:
    try:
        channel.receive_all(stream, write)
    except OSError:
        channel.messages.put({"kind": "output_failed"})
    else:
        channel.messages.put({"kind": "output_ended"})


@contextlib.contextmanager
def _signals_as_messages(channel: Channel) -> Iterator[None]:
    def note(number: int, _: object) -> None:
        channel.messages.put({"kind": "signal", "name": signal.Signals(number).name})

    numbers = [getattr(signal, name) for name in (*PASSED_ON, "SIGWINCH") if hasattr(signal, name)]
    usual = {number: signal.signal(number, note) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
