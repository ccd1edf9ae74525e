"""Copies a job's log to the file that its user named with --output. The log itself stays gpuco's."""

from __future__ import annotations

import os

BLOCK_BYTES = 1 << 20


class OutputCopy:
    def __init__(self, log_fd: int, path: bytes, appends: bool) -> None:
        os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
        # O_NONBLOCK: a pipe with no reader must not hang the supervisor.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | (0 if appends else os.O_TRUNC)
        self._log_fd, self._fd, self._copied_to = log_fd, os.open(path, flags, 0o666), 0
        self._is_the_log = os.path.samestat(os.fstat(log_fd), os.fstat(self._fd))  # as /dev/stdout is
        self.problem: str | None = None

    def catch_up(self) -> None:
        if self._is_the_log:
            return
        try:
            size = os.fstat(self._log_fd).st_size
            self._copied_to = self._copied_to if self._copied_to <= size else 0  # the job has emptied its log
            while self._copied_to < size and (block := os.pread(self._log_fd, BLOCK_BYTES, self._copied_to)):
                self._copied_to += os.write(self._fd, block)
            self.problem = None
        except OSError as error:
            self.problem = error.strerror

    def skip_to(self, size: int) -> None:
        """Go on from there, after the log's middle has been cut out."""
        self._copied_to = size
