"""Starts a step's tasks, on this node or on others, gives them their streams and signals, and waits for them."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from gpuco.client.process_limits import soft_limits
from gpuco.direct.remote import NotStartedError, RemoteProcess
from gpuco.direct.streams import STDERR, STDIN, STDOUT, output_of
from gpuco.integrations.slurm import formats
from gpuco.integrations.slurm.part import Part
from gpuco.integrations.slurm.shared_input import SharedInput
from gpuco.integrations.slurm.task_output import Lines

if TYPE_CHECKING:
    from gpuco.direct.channel import Channel

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
ENDING_TIMEOUT_S, POLL_S = 5.0, 0.05  # for this node to hear that the job is being ended, once another has


class Tasks:
    def __init__(
        self, options: Mapping[str, str], files: contextlib.ExitStack, count: int, folder: str, part: Part | None
    ) -> None:
        """It needs `part` only if some of the tasks are on other nodes."""
        self._options, self._part = options, part
        is_shared = count > 1 and options.get("input", "all") == "all" and _has_input()
        self._input = SharedInput(folder, self._fail_for_input) if is_shared else None
        self._problem: str | None = None  # for which the tasks were killed
        self._running: dict[str, subprocess.Popen[bytes] | RemoteProcess] = {}  # by rank
        self._ends: queue.SimpleQueue[tuple[str, int]] = queue.SimpleQueue()
        self._opened: dict[str, int] = {}
        files.callback(self._send, signal.SIGKILL)  # if a later task cannot start
        for forwarded in FORWARDED:
            signal.signal(forwarded, lambda received, _: self._send(received))

    def start(
        self, argv: list[str], variables: dict[str, str], directory: str | None, channel: Channel | None
    ) -> OSError | None:
        """Start a task here, or at the other end of the channel. Return the error if its program cannot be run."""
        options, rank = self._options, variables["SLURM_PROCID"]
        output = self._open(options["output"], variables) if "output" in options else STDOUT
        error = self._open(options["error"], variables) if "error" in options else None
        targets = {STDOUT: output, STDERR: error or (output if "output" in options else STDERR)}
        label = f"{rank.rjust(len(str(int(variables['SLURM_NTASKS']) - 1)))}: " if "label" in options else ""
        lines = {stream: Lines(target, label, "unbuffered" not in options) for stream, target in targets.items()}
        stdin = self._input_of(variables)
        wait: Callable[[], int]
        if channel:
            os.umask(umask := os.umask(0o077))
            request = {"argv": argv, "environment": variables, "directory": directory}
            try:
                self._running[rank] = remote = RemoteProcess(
                    channel, request | {"umask": umask, "limits": soft_limits()}
                )
            except NotStartedError as problem:
                return problem
            remote.feed(stdin)
            wait = functools.partial(remote.wait, {stream: each.write for stream, each in lines.items()})
        else:
            stdout, stderr = (subprocess.PIPE,) * 2 if label or self._part else targets.values()
            argv = with_its_program(argv, variables, directory or "")
            try:
                task = subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=directory, env=variables)
            except OSError as problem:
                return problem
            finally:
                os.close(stdin)
            self._running[rank], wait = task, functools.partial(self._wait_here, task, lines)
        threading.Thread(
            target=self._follow, args=(rank, variables["SLURMD_NODENAME"], wait, lines), daemon=True
        ).start()
        return None

    def wait(self) -> int:
        """Return the highest exit status, which is 128 + N after signal N."""
        if self._input:
            self._input.start()
        highest, is_killed, is_ending_elsewhere = 0, False, False
        while self._running:
            rank, code = self._ends.get()
            is_ending_elsewhere |= isinstance(task := self._running.pop(rank), RemoteProcess) and task.is_node_ending
            if code and not (is_killed or self._problem):
                what = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
                print(f"srun: error: task {rank}: {what}", file=sys.stderr, flush=True)
                highest = max(highest, code if code > 0 else 128 - code)
                if is_killed := self._options.get("kill-on-bad-exit", "0") != "0":
                    self._send(signal.SIGKILL)
        if self._problem:
            raise ValueError(self._problem)
        if is_ending_elsewhere and not self._await_ending():
            raise ValueError("the job is being ended on another of its nodes, so a task there may not have finished")
        return highest

    def _await_ending(self) -> bool:
        """Keep the script from going on after a task that has only saved, until its own supervisor holds it."""
        assert self._part is not None
        gives_up_at = time.monotonic() + ENDING_TIMEOUT_S
        while not self._part.is_ending and time.monotonic() < gives_up_at:
            time.sleep(POLL_S)
        return self._part.is_ending

    def _follow(self, rank: str, host: str, wait: Callable[[], int], lines: Mapping[int, Lines]) -> None:
        code = 1
        try:
            code = wait()
            for each in lines.values():
                with contextlib.suppress(BrokenPipeError):
                    each.flush()
        except OSError as error:
            self._fail(f"task {rank} on {host}: {error.strerror or error}")
        finally:
            self._ends.put((rank, code))

    def _wait_here(self, task: subprocess.Popen[bytes], lines: Mapping[int, Lines]) -> int:
        if not (task.stdout and task.stderr):
            return task.wait()
        ended_fd, ended_in = os.pipe()
        pipes = {STDOUT: task.stdout, STDERR: task.stderr}

        def copy(stream: int) -> None:
            try:
                with pipes[stream] as pipe, contextlib.suppress(BrokenPipeError):
                    for chunk in output_of(pipe.fileno(), ended_fd):
                        lines[stream].write(chunk)
            except OSError as error:
                self._fail(f"the tasks' output could not be written: {error.strerror}")

        copiers = [threading.Thread(target=copy, args=[stream], daemon=True) for stream in pipes]
        for copier in copiers:
            copier.start()
        code = task.wait()
        os.close(ended_in)
        for copier in copiers:
            copier.join()
        os.close(ended_fd)
        return code

    def _input_of(self, variables: Mapping[str, str]) -> int:
        """Return a new descriptor for what a task reads."""
        source = self._options.get("input", "all")
        if self._input:
            return self._input.new_pipe()
        is_own = source in ("all", variables["SLURM_PROCID"])
        if is_own and _has_input():
            return os.dup(STDIN)
        has_none = is_own or source == "none" or source.isdigit()
        return os.open(os.devnull if has_none else formats.file_name(source, variables), os.O_RDONLY)

    def _fail_for_input(self, error: OSError) -> None:
        self._fail(f"the tasks' input could not be passed on: {error.strerror}")

    def _fail(self, problem: str) -> None:
        """Kill the tasks, unless the job is being ended anyway, and they may be saving."""
        self._problem = self._problem or problem
        if not (self._part and self._part.is_ending):
            self._send(signal.SIGKILL)

    def _open(self, pattern: str, variables: Mapping[str, str]) -> int:
        path = os.devnull if pattern == "none" else formats.file_name(pattern, variables)
        if path not in self._opened:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            mode = self._options.get("open-mode") or variables.get("SLURM_OPEN_MODE", "")
            empties = 0 if mode.startswith("a") else os.O_TRUNC
            self._opened[path] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | empties, 0o666)
        return self._opened[path]

    def _send(self, signal_number: int) -> None:
        for task in list(self._running.values()):
            task.send_signal(signal_number)


def with_its_program(argv: list[str], variables: Mapping[str, str], directory: str) -> list[str]:
    """srun also looks for a program in the task's directory."""
    beside = os.path.abspath(os.path.join(directory, argv[0]))
    is_beside = not shutil.which(argv[0], path=variables["PATH"]) and os.path.isfile(beside)
    return [beside, *argv[1:]] if is_beside else argv


def _has_input() -> bool:
    return sys.stdin is not None and not os.path.samestat(os.fstat(STDIN), os.stat(os.devnull))
