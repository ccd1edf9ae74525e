"""Reads logs of any size and content in bounded memory."""

from __future__ import annotations

import os
import re
import time

from gpuco.client.connection import call
from gpuco.client.reconnect import call_across_restarts
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from gpuco.protocol.replies.jobs import AttemptView, JobView

BLOCK_BYTES = 1 << 20
LONGEST_LINE_BYTES = 1 << 16
POLL_S = 0.1
_STYLING = re.compile(r"\x1b\[[0-9;]*[mKA]|\x1b\[\?25[hl]")  # colours, and what progress bars redraw with


class LogFile:
    def __init__(self, path: str) -> None:
        self.path = path

    def size(self) -> int:
        return os.stat(self.path).st_size

    def read(self, offset: int, most: int) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), most, offset)


class RelayedLog(LogFile):
    """A log that the agent reads for the client: on another node, or another user's for an administrator."""

    def __init__(self, home: Home, reference: str, attempt: AttemptView, part: int | None = None) -> None:
        super().__init__(attempt["log"] or "")
        self._home = home
        self._which: dict[str, Any] = {"job": reference, "attempt": attempt["number"]}
        self._which |= {} if part is None else {"part": part}

    def size(self) -> int:
        return call_across_restarts(self._home, requests.READ_LOG, **self._which)["size"]

    def read(self, offset: int, most: int) -> bytes:
        reply = call_across_restarts(self._home, requests.READ_LOG, **self._which, offset=offset, most=most)
        return reply["data"].encode("latin-1")


def open_log(home: Home, job: JobView, attempt: AttemptView, part: int | None = None) -> LogFile:
    # The log of a `run` on another node says why it could not reach its terminal.
    is_on_another_node = job.get("remote_id") or job["origin"]
    if job["request"]["attached"] and not is_on_another_node:
        raise GpucoError(f"Job {job['id']} ran in a terminal, so it has no log.")
    path = attempt["log"]
    if path is None:
        raise GpucoError(f"Job {job['id']} is {job['user']}'s. Only its owner or an administrator may read its log.")
    if not home.is_cluster and (os.access(path, os.R_OK) or not os.path.exists(path)):
        return LogFile(path)
    return RelayedLog(home, reference_to(job), attempt, part)


def reference_to(job: JobView) -> str:
    """Return the job's id as its own queue knows it."""
    return str(job["id"]).rpartition(":")[2]


def is_own(home: Home, job: JobView) -> bool:
    """Whether it is the caller's job. Only such a job may write to the terminal unfiltered."""
    return job["user"] == call(home, requests.PING)["user"]


def output_of(
    home: Home,
    job: JobView,
    attempt_number: int | None = None,
    tail: int | None = None,
    follow: bool = False,
    part: int | None = None,
) -> Iterator[bytes]:
    """Yield an attempt's output, by default the latest's. With `follow`, wait for it and for the attempts after it."""
    is_to_come = follow and job["state"] in ("queued", "held")
    number, offset = attempt_number or max(1, len(job["attempts"]) + is_to_come), None
    while True:
        attempt = next((each for each in job["attempts"] if each["number"] == number), None)
        is_over = attempt["ended_at"] is not None if attempt else job["ended_at"] is not None
        if attempt and not (follow and job.get("out_of_reach")):
            log = open_log(home, job, attempt, part)
            try:
                if offset is None and tail is not None:
                    offset = log.size()
                    yield from (piece for span in tail_spans(log, tail, offset) for piece in _read_span(log, *span))
                    tail = None
                size = log.size()
                if offset and offset > size:  # the job or the size limit has cut it back
                    offset = max(0, size - BLOCK_BYTES)
                yield from _read_span(log, offset or 0, size)
                offset = size
            except FileNotFoundError:
                if is_over and attempt["cause"] != "reboot":
                    raise GpucoError(f"The log {log.path} has been deleted.") from None
        is_last = job["ended_at"] is not None and number >= len(job["attempts"])
        if not follow or is_last or (is_over and attempt_number):
            return
        if is_over:
            number, offset = number + 1, None
        else:
            time.sleep(POLL_S)
            job = call_across_restarts(home, requests.SHOW, job=reference_to(job))


def tail_spans(log: LogFile, lines: int, size: int) -> list[tuple[int, int]]:
    """Return where the last lines are. Of a line that a progress bar redrew, only the last drawing counts."""
    spans: list[tuple[int, int]] = []
    block_start, block = size, b""

    def last_of(byte: bytes, before: int, not_before: int) -> int:
        nonlocal block_start, block
        while before > not_before:
            if not block_start < before <= block_start + len(block):
                block_start = max(0, before - BLOCK_BYTES)
                block = log.read(block_start, before - block_start).ljust(before - block_start)
            if (found := block.rfind(byte, max(0, not_before - block_start), before - block_start)) >= 0:
                return block_start + found
            before = block_start
        return not_before - 1

    end = size
    while len(spans) < lines and end > 0:
        start = last_of(b"\n", end - 1, 0) + 1
        spans.append((last_of(b"\r", end - 2, start) + 1, end))  # a CR at its end overwrites nothing
        end = start
    return spans[::-1]


def last_lines(log: LogFile, count: int) -> list[str]:
    """Return the last lines as safe text. It is quick, whatever the log holds."""
    size = log.size()
    first = max(0, size - (BLOCK_BYTES // 8 if isinstance(log, RelayedLog) else BLOCK_BYTES))
    *lines, unended = log.read(first, size - first).rsplit(b"\n", count + 1)
    return [plain_line(line[-2000:]) for line in (*lines, *filter(None, [unended]))][-count:]


def plain_line(line: bytes) -> str:
    """Return what a terminal would end up showing, without colours, and with other control characters escaped."""
    text = _STYLING.sub("", line.decode("utf-8", "surrogateescape")).rstrip("\r\n")
    return printable(text.rpartition("\r")[2].expandtabs())


def plain_lines(pieces: Iterable[bytes]) -> Iterator[str]:
    unended = b""
    for piece in pieces:
        *lines, unended = (unended + piece).split(b"\n")
        yield from map(plain_line, lines)
        unended = unended[unended.rfind(b"\r", 0, -1) + 1 :]
        if len(unended) > LONGEST_LINE_BYTES:
            yield plain_line(unended)
            unended = b""
    if unended:
        yield plain_line(unended)


def _read_span(log: LogFile, start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, BLOCK_BYTES):
        yield log.read(offset, min(BLOCK_BYTES, end - offset))
