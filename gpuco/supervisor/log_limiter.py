"""Keeps a job's log within its limit, and preallocates disk space for it, since a failed print ends most jobs."""

from __future__ import annotations

import contextlib
import errno
import os
import stat

from gpuco.supervisor import processes

MIB = 1 << 20
FIRST_RESERVE_BYTES, RESERVE_BYTES, TAIL_BYTES = MIB // 4, 16 * MIB, 4 * MIB
MIN_RESERVE_BYTES = 16384
NOTICE = b"\n[gpuco: %d bytes were cut out here, because %s]\n"


class LogLimiter:
    def __init__(self, log_fd: int, limit_bytes: int) -> None:
        self._fd, self._limit_bytes = log_fd, limit_bytes
        self._reserved_to = 0
        self._cut_to: int | None = None
        self._is_file = stat.S_ISREG(os.fstat(log_fd).st_mode)
        self._wanted_bytes = FIRST_RESERVE_BYTES

    def enforce(self) -> int | None:
        """Cut the log if it is too long, or the disk is full. Return its new size if it was cut."""
        self._cut_to = None
        with contextlib.suppress(OSError):
            size = os.fstat(self._fd).st_size if self._is_file else 0
            if size > self._limit_bytes:
                size = self._cut(size, self._limit_bytes // 2, b"the log had passed jobs.log_limit_mib")
            if self._is_file and self._reserved_to - size < self._wanted_bytes // 2:
                is_full = not self._reserve(size)
                if is_full and self._reserved_to - size < FIRST_RESERVE_BYTES // 2 < size // 2:
                    self._reserve(self._cut(size, size // 4, b"the disk was full"))
            self._wanted_bytes = RESERVE_BYTES
        return self._cut_to

    def release(self) -> None:
        with contextlib.suppress(OSError):
            if self._reserved_to:
                os.ftruncate(self._fd, os.fstat(self._fd).st_size)

    def _reserve(self, size: int) -> bool:
        """Preallocate space after the log's end, less on a small disk. Return False if the disk is full."""
        disk = os.fstatvfs(self._fd)
        self._wanted_bytes = max(MIN_RESERVE_BYTES, min(self._wanted_bytes, disk.f_blocks * disk.f_frsize // 64))
        code = processes.allocate(self._fd, size, self._wanted_bytes)
        if code in (errno.ENOSPC, errno.EDQUOT):
            return False
        self._reserved_to = size + self._wanted_bytes  # also if preallocation is unsupported, to avoid retries
        return True

    def _cut(self, size: int, head_bytes: int, cause: bytes) -> int:
        """Cut out the middle of the log, and return the new size. The job appends, so it continues at the new end."""
        tail_bytes = min(TAIL_BYTES, head_bytes // 2)
        tail = os.pread(self._fd, tail_bytes, size - tail_bytes)
        os.ftruncate(self._fd, head_bytes)
        self._reserved_to = 0
        self._cut_to = head_bytes + os.write(self._fd, NOTICE % (size - head_bytes - tail_bytes, cause) + tail)
        return self._cut_to
