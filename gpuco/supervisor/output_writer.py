"""Moves a job's output from its pipes to its files. It can be killed at any moment, and the next one loses nothing.

The kernel takes a block out of a pipe only as it puts it into the log. The copy to a user's file comes after that, so
the two files' sizes are noted first, from which the next writer can tell what is left to copy.
"""

from __future__ import annotations

import contextlib
import os
import select
import time

from gpuco.supervisor.output_files import BLOCK_BYTES, LOSS_NOTICE, LogFile, OutputFile

RETRY_S = 0.5  # of a file that takes nothing
SHORT_RUN_S = 0.05  # a run that outlasts it is worth the time that it takes to set much space aside
LAST_BLOCKS = 32  # once the job has ended, for a process that is not its own may hold a pipe and go on writing
NOTE_BYTES = 80
NO_STREAM, FINISHED = 0, -1


class OutputWriter:
    def __init__(self, pipes: dict[int, int], log: LogFile, files: dict[int, OutputFile], note_fd: int) -> None:
        """The pipes, which must not block, and the files are by the number of their stream."""
        self._pipes, self._log, self._files, self._note_fd = dict(pipes), log, files, note_fd

    def run(self, finish_fd: int | None = None) -> int:
        """Write until every pipe has been closed, or until a byte arrives at `finish_fd`.

        Return the number of the error that has left a user's file incomplete, or 0. With no `finish_fd`, there is no
        supervisor that has held the pipes open meanwhile.
        """
        os.lockf(self._note_fd, os.F_LOCK, 0)  # until an earlier writer has gone
        if not self._take_over():
            return 0
        if not self._move_blocks() and not self._pipes and finish_fd is None:
            self._mark_loss()  # a pipe forgets what it holds once nobody has it open
        controls, long_run_at = [] if finish_fd is None else [finish_fd], time.monotonic() + SHORT_RUN_S
        while self._pipes:
            timeout_s = SHORT_RUN_S if long_run_at else RETRY_S if self._holders() else None
            ready = select.select([*self._pipes.values(), *controls], [], [], timeout_s)[0]
            if long_run_at and time.monotonic() >= long_run_at:
                long_run_at = 0.0
                self._log.reserve_for_a_long_run()
            if controls and controls[0] in ready and os.read(controls.pop(), 1):
                all(self._move_blocks() for _ in range(LAST_BLOCKS))
                break
            if not self._move_blocks() and (holders := self._holders()):
                for file in holders:
                    file.append()
                self._note(NO_STREAM)
        return self._finish()

    def _take_over(self) -> bool:
        """Complete what an earlier writer had begun. Return False if that one had finished."""
        if not (note := os.pread(self._note_fd, NOTE_BYTES, 0).split()):
            self._note(NO_STREAM)  # now, while the disk has room for it
            return True
        stream, log_size, file_size, was_holding = map(int, note)
        if was_holding:
            self._mark_loss()
        elif (file := self._files.get(stream)) and os.path.isfile(file.fd):
            missing_bytes = (self._log.size - log_size) - (file.size - file_size)
            if 0 < missing_bytes <= BLOCK_BYTES:
                file.append(os.pread(self._log.fd, missing_bytes, self._log.size - missing_bytes))
        return stream != FINISHED

    def _move_blocks(self) -> bool:
        """Move a block from each pipe that has one, and drop those that are closed. Return whether any had."""
        has_moved = False
        for stream in list(self._pipes):
            with contextlib.suppress(BlockingIOError):
                if self._move_block(stream):
                    has_moved = True
                else:
                    del self._pipes[stream]
        return has_moved

    def _move_block(self, stream: int) -> int:
        log, file = self._log, self._files.get(stream)
        log_size, held_before = log.size, self._holders()
        if self._files:
            self._note(stream, log_size, file.size if file else 0)
        if (count := self._splice(stream, log_size)) is not None:
            data = os.pread(log.fd, count, log_size) if file else b""
        else:
            count = len(data := os.read(self._pipes[stream], BLOCK_BYTES))
            log.append(data)
        if file:
            file.append(data)
        if held_before or self._holders():
            self._note(NO_STREAM)
        log.keep_within_limit()
        return count

    def _splice(self, stream: int, log_size: int) -> int | None:
        """Return None if the block must go through memory: the disk is full, or its file system cannot splice."""
        if self._log.held or not self._log.make_room():
            return None
        try:
            return os.splice(self._pipes[stream], self._log.fd, BLOCK_BYTES, None, log_size, os.SPLICE_F_NONBLOCK)
        except BlockingIOError:
            raise
        except OSError:
            return None

    def _holders(self) -> list[OutputFile]:
        return [file for file in (self._log, *self._files.values()) if file.held]

    def _note(self, stream: int, log_size: int = 0, file_size: int = 0) -> None:
        note = b"%d %d %d %d" % (stream, log_size, file_size, stream != FINISHED and bool(self._holders()))
        with contextlib.suppress(OSError):
            os.pwrite(self._note_fd, note.ljust(NOTE_BYTES), 0)

    def _mark_loss(self) -> None:
        for file in (self._log, *self._files.values()):
            file.append(LOSS_NOTICE)

    def _finish(self) -> int:
        self._log.close()
        for file in self._files.values():
            file.append()
        self._note(FINISHED)
        return max((file.error_number for file in self._files.values()), default=0)
