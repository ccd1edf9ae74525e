"""Runs on each node of a script's job but the first, and starts the tasks that `srun` asks for."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
from typing import Any

from gpuco.direct.channel import Channel, Listener
from gpuco.direct.hosted import HostedProcess
from gpuco.integrations.slurm.part import Part
from gpuco.integrations.slurm.tasks import with_its_program

SCRIPT_ENDED, TERMINATED = b".", b"!"


def serve(_: list[str]) -> int:
    """Each caller gets a process of its own. Once the script has ended, or after SIGTERM, wait for those that run.

    After SIGTERM it fails if one of those does, since the job then shows its exit code.
    """
    part = Part.load(os.environ)
    assert part is not None
    address, given_port, listener = part.addresses[part.rank], part.ports[part.rank], Listener(part.key_of(part.rank))
    try:
        listener.listen(address, given_port)
        own_port = listener.listen(address)
    except OSError as error:
        raise ValueError(f"this node cannot listen on port {given_port} of {address}: {error.strerror}") from None
    over_fd, over_in = os.pipe()
    signal.signal(signal.SIGTERM, lambda *_: os.write(over_in, TERMINATED))
    children: set[int] = set()
    while channel := listener.accept(wake_fds=[over_fd]):
        if channel.link.getsockname()[1] == own_port:  # the first node knows it now, and a task may want the other
            listener.stop_listening(given_port)
        if (pid := os.fork()) == 0:
            status = 1
            try:
                listener.close()
                signal.signal(signal.SIGTERM, lambda *_: None)  # its task gets its own
                status = _answer(channel, part, own_port, over_in)
            finally:
                os._exit(bool(status))
        channel.close()
        children = {each for each in (*children, pid) if not os.waitpid(each, os.WNOHANG)[0]}
    listener.close()
    statuses = [os.waitpid(pid, 0)[1] for pid in children]
    return 128 + signal.SIGTERM if any(statuses) and os.read(over_fd, 1) == TERMINATED else 0


def _answer(channel: Channel, part: Part, own_port: int, over_in: int) -> int:
    """Return the status of the task, if the caller asks for one."""
    kind, request = channel.receive_value()
    if kind == "describe":
        channel.send_value("node", {"port": own_port} | {name: part.facts[name] for name in ("environment", "places")})
    elif kind == "end":
        channel.send_value("ending", None)
        os.write(over_in, SCRIPT_ENDED)
    elif kind == "start":
        return _run_task(channel, part, request)
    return 0


def _run_task(channel: Channel, part: Part, request: dict[str, Any]) -> int:
    """While this node's supervisor ends the job, the task is left to that, since it may be saving."""
    task = HostedProcess(channel, on_lost=lambda: None if part.is_ending else task.send_signal(signal.SIGKILL))
    task.takes_signal = lambda number: not (number == signal.SIGTERM and part.is_ending)
    os.umask(request["umask"])
    for name, soft in request["limits"].items():
        with contextlib.suppress(OSError, ValueError):  # it is above this node's hard limit
            limit = getattr(resource, name)
            resource.setrlimit(limit, (resource.RLIM_INFINITY if soft < 0 else soft, resource.getrlimit(limit)[1]))
    argv = with_its_program(request["argv"], request["environment"], request["directory"])
    if not (status := task.start(argv, request["environment"], request["directory"], request)):
        task.report(status := task.wait(), part.is_ending)
    return status
