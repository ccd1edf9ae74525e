"""The main process of a job of `gpuco run --node`. It calls that client, and runs the job's command for it."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import sys
import threading

from gpuco.client.submission import CHANNEL_SECRET, TERMINAL_ADDRESSES, inherited_environment
from gpuco.direct import keys
from gpuco.direct.channel import Channel, connect
from gpuco.direct.hosted import HostedProcess

CONNECT_TIMEOUT_S, ROUNDS = 3.0, 3
HANG_UP_S = 2.0  # for a shell to pass SIGHUP on, before the supervisor ends the rest


def run(argv: list[str], forwards_sigterm: bool) -> int:
    """The supervisor sends SIGTERM to the command itself, unless that starts a container."""
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in inherited_environment().items()}
    key = keys.derive(environment.pop(CHANNEL_SECRET), "terminal", environment["GPUCO_NODE"])
    channel = _call(environment.pop(TERMINAL_ADDRESSES), key)

    def hang_up() -> None:
        process.send_signal(signal.SIGHUP)
        threading.Timer(HANG_UP_S, os.kill, (os.getpid(), signal.SIGHUP)).start()
        has_hung_up.set()

    process, has_hung_up = HostedProcess(channel, hang_up), threading.Event()
    channel.send_value("ready", None)
    if process.start(argv, environment, None, channel.receive_value()[1]):
        return 127
    signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number) if forwards_sigterm else None)
    process.report(status := process.wait())
    if has_hung_up.is_set():
        print("gpuco: its terminal has gone.", file=sys.stderr, flush=True)
        status = -signal.SIGHUP
    if status < 0:  # the supervisor is to see the command's own end
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


def _call(where: str, key: bytes) -> Channel:
    port, *addresses = where.split()
    for address in addresses * ROUNDS:
        with contextlib.suppress(OSError):
            return connect(address, int(port), key, CONNECT_TIMEOUT_S)
    raise ValueError(
        f"its `gpuco run` does not answer on port {port} of {', '.join(addresses)}. "
        "That has ended, or a firewall is between the two nodes"
    )
