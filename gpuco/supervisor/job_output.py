"""Gives a job pipes for its output, and keeps a writer on them.

A file would be emptied by the job's first `> /dev/stderr`. The pipes have names, so that an agent can put a new writer
on them if both the supervisor and its writer are killed.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time

from gpuco.client.command import SHELLS
from gpuco.client.submission import from_wire, to_wire
from gpuco.supervisor import processes
from gpuco.supervisor.output_files import LogFile, OutputFile
from gpuco.supervisor.output_writer import OutputWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import Spec

STDOUT, STDERR = 1, 2
PIPE_ENDINGS, NOTE_ENDING = {STDOUT: ".stdout", STDERR: ".stderr"}, ".note"
SPARE_READER_FD = 211  # above those that scripts take, by hand or with bash's `{name}>`
FINISH_TIMEOUT_S, FINISH_TRIES = 20.0, 3  # real time; a user's file may be on a server that hangs
NO_ANSWER = "it does not answer"


class JobOutput:
    def __init__(self, spec: Spec) -> None:
        """Call it before the supervisor drops root, since the pipes are in the agent's folder. It raises OSError."""
        self._spec, self._files = spec, dict[int, int]()
        self._pid, self._finish_fd, self._ended_fd = 0, -1, -1
        self.notices_fd = -1  # while there is a writer: for gpuco's own lines among the job's
        owner, path = spec.get("owner"), from_wire(spec["pipes_path"])
        is_new = "output_files" not in spec
        self._note_fd = os.open(path + NOTE_ENDING.encode(), os.O_RDWR | is_new * (os.O_CREAT | os.O_TRUNC), 0o600)
        self._log_fd, self._pipes = _reopen(1, os.O_RDWR), {}
        for stream in (STDOUT, STDERR) if "error" in (spec["slurm"] or {}) else (STDOUT,):
            with contextlib.suppress(FileExistsError):
                os.mkfifo(pipe_path := path + PIPE_ENDINGS[stream].encode(), 0o600)
            self._pipes[stream] = os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK)
            if owner and os.geteuid() == 0:  # or the job could not open /dev/stdout
                os.fchown(self._pipes[stream], owner["uid"], owner["gid"])

    def open_files(self, paths: dict[int, str], appends: bool) -> dict[str, str]:
        """Open the user's files, by the number of their stream. Return what a writer needs to open them again."""
        opened = {}
        for stream, path in paths.items():
            os.makedirs(os.path.dirname(from_wire(path)) or b".", exist_ok=True)
            # O_NONBLOCK: a pipe with no reader must not hang the supervisor.
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | (0 if appends else os.O_TRUNC)
            if not _is_the_log(from_wire(path)):
                self._files[stream] = os.open(from_wire(path), flags, 0o666)
                os.set_blocking(self._files[stream], True)
                opened[str(stream)] = to_wire(os.fsdecode(os.path.abspath(from_wire(path))))
        return opened

    def start(self, has_two_files: bool) -> dict[int, int]:
        """Start the writer. Return the job's descriptors, which the caller closes once the job has them.

        The job can read its own pipe, so it gets no SIGPIPE when all else has been killed. But not through its
        standard output: GNU `tail -f` before 9.1 takes one that is readable for one that is broken.
        """
        if not has_two_files and STDERR in self._pipes:
            os.close(self._pipes.pop(STDERR))
        out, errors = self._pipes[STDOUT], self._pipes.get(STDERR, self._pipes[STDOUT])
        self.notices_fd = _reopen(out, os.O_WRONLY | os.O_NONBLOCK)
        streams = {STDOUT: _reopen(out, os.O_WRONLY), STDERR: _reopen(errors, os.O_RDWR)}
        if any(os.path.basename(word) in SHELLS or word.endswith((".sh", ".bash")) for word in self._spec["argv"]):
            streams[SPARE_READER_FD] = _reopen(out, os.O_RDONLY)  # a script may well redirect its standard error
        self._fork_writer()
        return streams

    def keep_writer(self) -> None:
        """Start another writer if the last has been killed."""
        if self._pid not in processes.outsiders:
            with contextlib.suppress(OSError):
                self._fork_writer()

    def finish(self) -> str | None:
        """Wait until all is written. Return why a user's file is incomplete, if one is."""
        if self.notices_fd < 0:
            return None
        os.close(self.notices_fd)
        self.notices_fd = -1
        if (problem := self._finish_writer()) == NO_ANSWER and self._files:  # the log is still to get the rest
            self._files.clear()
            self._finish_writer()
        return problem

    def _finish_writer(self) -> str | None:
        gives_up_at = time.monotonic() + FINISH_TIMEOUT_S
        for _ in range(FINISH_TRIES):
            self.keep_writer()
            if self._pid not in processes.outsiders:
                continue
            with contextlib.suppress(OSError):
                os.write(self._finish_fd, b"!")
            if not select.select([self._ended_fd], [], [], max(0.0, gives_up_at - time.monotonic()))[0]:
                os.kill(self._pid, signal.SIGKILL)
                processes.outsiders.discard(self._pid)
                return NO_ANSWER
            if answer := os.read(self._ended_fd, 1):
                return os.strerror(answer[0]) if answer[0] else None
            processes.outsiders.discard(self._pid)
        return "its writer was killed"

    def write_without_supervisor(self) -> str | None:
        """Be the writer, once the job's own has gone. Return why a user's file is incomplete, if one is."""
        problem = None
        for stream, path in self._spec["output_files"].items():
            try:
                self.open_files({int(stream): path}, appends=True)
            except OSError as error:
                problem = error.strerror
        return os.strerror(number) if (number := self._writer().run()) else problem

    def _writer(self) -> OutputWriter:
        log = LogFile(self._log_fd, self._spec["log_limit_mib"] << 20)
        return OutputWriter(
            self._pipes, log, {stream: OutputFile(fd) for stream, fd in self._files.items()}, self._note_fd
        )

    def _fork_writer(self) -> None:
        for descriptor in (self._finish_fd, self._ended_fd):
            with contextlib.suppress(OSError):
                os.close(descriptor)
        (finish_out, self._finish_fd), (self._ended_fd, ended_in) = os.pipe(), os.pipe()
        try:
            if (pid := os.fork()) == 0:
                self._be_writer(finish_out, ended_in)
        finally:
            os.close(finish_out)
            os.close(ended_in)
        processes.outsiders.add(pid)
        self._pid = pid

    def _be_writer(self, finish_fd: int, ended_fd: int) -> None:
        try:
            signal.set_wakeup_fd(-1)
            own = (finish_fd, ended_fd, self._log_fd, self._note_fd, *self._pipes.values(), *self._files.values())
            processes.close_all_but(own)  # above all the listening socket, which says that the supervisor lives
            os.setpgid(0, 0)
            processes.set_name(b"gpuco-output")
            os.write(ended_fd, bytes([self._writer().run(finish_fd)]))
        finally:
            os._exit(0)


def _reopen(descriptor: int, flags: int) -> int:
    return os.open(f"/proc/self/fd/{descriptor}", flags)


def _is_the_log(path: bytes) -> bool:
    """Whether it is the supervisor's own output, as /dev/stdout is."""
    with contextlib.suppress(OSError):
        return os.path.samestat(os.stat(path), os.fstat(1))
    return False
