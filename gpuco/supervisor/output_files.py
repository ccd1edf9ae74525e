"""The files that get a job's output: its log, and those that its user named. A full disk leaves a marked gap."""

from __future__ import annotations

import contextlib
import errno
import os
import re

from gpuco.supervisor import processes

MIB = 1 << 20
BLOCK_BYTES = 1 << 16  # all that a pipe holds
HELD_BYTES = MIB  # of the latest output, while a file takes none
FIRST_RESERVE_BYTES, RESERVE_BYTES, TAIL_BYTES = MIB // 4, 16 * MIB, 4 * MIB
LAST_WORDS_BYTES, NOTICES_BYTES = 16384, 1024  # a log always has room for these
CUT_NOTICE = b"\n[gpuco: %d bytes were cut out here, because %s]\n"
FULL_NOTICE = b"\n[gpuco: the disk is full, so the log waits here for room]\n"
LOSS_NOTICE = b"\n[gpuco: output may be missing here, because the processes that kept it were killed]\n"
_EARLIER_CUT = re.compile(rb"\n\[gpuco: (\d+) bytes were cut out here, because the log [^\n]*\n")


def bytes_cut(log_fd: int, limit_bytes: int) -> int:
    """Return by how much the cuts at its limit have moved the end of a log."""
    with contextlib.suppress(OSError):
        if cut := _EARLIER_CUT.match(os.pread(log_fd, NOTICES_BYTES, limit_bytes // 2)):
            return int(cut[1]) - len(cut[0])
    return 0


class OutputFile:
    def __init__(self, descriptor: int) -> None:
        self.fd = descriptor
        self.held = b""  # what it has not yet taken
        self.error_number = 0  # of its last failure, unless it has caught up without a gap
        self._size, self._lost_bytes, self._has_gap = 0, 0, False

    @property
    def size(self) -> int:
        """The last that was known, if even this fails, as on NFS once another machine has removed the file."""
        with contextlib.suppress(OSError):
            self._size = os.fstat(self.fd).st_size
        return self._size

    def append(self, data: bytes = b"") -> None:
        """Write what is held, and then the data. Never fail: hold the latest, and count the rest as lost."""
        self.held += data
        try:
            self._flush()
        except OSError as error:
            self.error_number = error.errno or errno.EIO
            self._drop_all_but(HELD_BYTES)
        else:
            self.error_number = self.error_number if self._has_gap else 0

    def _flush(self) -> None:
        if self._lost_bytes:
            is_full = self.error_number in (errno.ENOSPC, errno.EDQUOT)
            cause = b"the disk was full" if is_full else b"of an error: " + os.strerror(self.error_number).encode()
            notice = CUT_NOTICE % (self._lost_bytes, cause)
            self.held, self._lost_bytes = notice[self._write(notice) :] + self.held, 0
        while self.held:
            self.held = self.held[self._write(self.held) :]

    def _write(self, data: bytes) -> int:
        return os.write(self.fd, data)

    def _drop_all_but(self, kept_bytes: int) -> None:
        if (excess := len(self.held) - kept_bytes) > 0:
            self.held, self._lost_bytes, self._has_gap = self.held[excess:], self._lost_bytes + excess, True


class LogFile(OutputFile):
    """It keeps within a limit, and has disk space set aside, so that it can always mark a gap and tell of the end.

    Its descriptor must not be one that appends, which splice(2) refuses.
    """

    def __init__(self, descriptor: int, limit_bytes: int) -> None:
        super().__init__(descriptor)
        self._limit_bytes, self._reserved_to, self._step_bytes = limit_bytes, 0, FIRST_RESERVE_BYTES
        self._is_waiting = self._is_closing = False

    def make_room(self) -> bool:
        """Set space aside for another block, and for the last words. Return False if the disk is too full."""
        size = self.size
        needed_bytes = BLOCK_BYTES + LAST_WORDS_BYTES + NOTICES_BYTES
        if self._reserved_to - size < max(needed_bytes, self._step_bytes // 2):
            step_bytes = self._step_bytes
            with contextlib.suppress(OSError):
                disk = os.fstatvfs(self.fd)
                step_bytes = min(step_bytes, disk.f_blocks * disk.f_frsize // 64)
            for length in (max(needed_bytes, step_bytes), needed_bytes):
                # Another error means that this file system sets nothing aside.
                if processes.allocate(self.fd, size, length) not in (errno.ENOSPC, errno.EDQUOT):
                    self._reserved_to = max(self._reserved_to, size + length)
                    break
            self._step_bytes = step_bytes
        return self._reserved_to - size >= needed_bytes

    def reserve_for_a_long_run(self) -> None:
        self._step_bytes = RESERVE_BYTES
        self.make_room()

    def keep_within_limit(self) -> None:
        """Cut out the middle of a log that is too long. If this is interrupted, the next call does it again."""
        if (size := self.size) <= self._limit_bytes:
            return
        head_bytes = self._limit_bytes // 2
        tail_bytes = min(TAIL_BYTES, head_bytes // 2)
        cut_bytes = size - head_bytes - tail_bytes
        with contextlib.suppress(OSError):
            if earlier := _EARLIER_CUT.match(os.pread(self.fd, NOTICES_BYTES, head_bytes)):
                cut_bytes += int(earlier[1]) - len(earlier[0])
            notice = CUT_NOTICE % (cut_bytes, b"the log had passed jobs.log_limit_mib")
            rest = notice + os.pread(self.fd, tail_bytes, size - tail_bytes)
            os.ftruncate(self.fd, head_bytes + os.pwrite(self.fd, rest, head_bytes))
            self._reserved_to = 0

    def close(self) -> None:
        """Write the last words, if the disk is still full, and give back the rest of the space."""
        self.append()
        self._is_closing = True
        self._drop_all_but(LAST_WORDS_BYTES)
        self.append()
        with contextlib.suppress(OSError):
            if self._reserved_to:
                os.ftruncate(self.fd, self.size)

    def _write(self, data: bytes) -> int:
        if not (self._is_closing or self.make_room()):
            if not self._is_waiting:
                self._is_waiting = bool(os.pwrite(self.fd, FULL_NOTICE, self.size))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._is_waiting = False
        return os.pwrite(self.fd, data[:BLOCK_BYTES], self.size)
