"""A worker's job. It connects to its client, and runs calls until the client closes the connection."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import signal
import socket
import sys
import threading
import time

from gpuco.client.pickles import capture
from gpuco.common.paths import SocketAddress
from gpuco.executor.channel import Channel
from gpuco.executor.pickling import CallReader
from gpuco.executor.start import Start

# After these, every later CUDA call of the process fails too.
BROKEN_CONTEXT = re.compile(
    r"CUDA error: (?!out of memory)|illegal memory access|device-side assert|ILLEGAL_ADDRESS|IllegalAddress"
)
STOPPED_CLIENT_S = 5.0  # past its idle time, a worker ends by itself, as when its client has had Ctrl-Z
WATCHDOG_S = 3.0  # for the client's watchdog to cancel the job first
EXIT_TIMEOUT_S = 10.0  # for threads and exit handlers


class Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._is_in_a_call = False

    def serve(self) -> None:
        """Each reply says whether the call succeeded, has its result or its error, and says whether to go on."""
        threading.Thread(target=self._end_with_client, daemon=True).start()
        start: Start = pickle.loads(self._channel.receive())
        if not self._begin(start):
            return
        self._reader = CallReader()
        pid = os.getpid()
        while self._channel.has_message(start.idle_s + STOPPED_CLIENT_S):
            reply = self._run_next()
            if os.getpid() != pid:  # the call has forked, and this is the child
                os._exit(0)
            self._channel.send(reply)
            del reply

    def _begin(self, start: Start) -> bool:
        """Tell the client, and return, whether the script could be imported."""
        self._is_in_a_call, captured = True, None
        try:
            start.apply()
        except BaseException as error:
            captured = capture(error)
            print(captured[2], end="", file=sys.stderr, flush=True)
        self._is_in_a_call = False
        self._channel.send([pickle.dumps(captured)])
        return not captured

    def _run_next(self) -> list[bytes]:
        message = self._channel.receive()
        self._is_in_a_call = True
        try:
            function, arguments, keywords = self._reader.loads(message)
            del message
            return self._reader.dumps((True, function(*arguments, **keywords), True))
        except BaseException as error:
            captured = capture(error, lambda value: b"".join(self._reader.dumps(value)))
            print(captured[2], end="", file=sys.stderr, flush=True)
            return self._reader.dumps((False, captured, not BROKEN_CONTEXT.search(captured[1])))
        finally:
            self._is_in_a_call = False

    def _end_with_client(self) -> None:
        if self._channel.has_closed(timeout_s=None) and self._is_in_a_call:
            time.sleep(WATCHDOG_S)
            print("gpuco: the worker's client has gone, so its call is ended.", file=sys.stderr, flush=True)
            os.kill(os.getpid(), signal.SIGTERM)


def main(path: str) -> None:
    link = socket.socket(socket.AF_UNIX)
    try:
        with SocketAddress(path) as address:
            link.connect(address)
    except OSError:
        sys.exit("gpuco: the worker's client has gone.")
    if not (channel := Channel(link)).is_to_own_user:
        sys.exit("gpuco: the socket of the worker's client belongs to another user.")
    with contextlib.suppress(EOFError, ConnectionError):
        Worker(channel).serve()
    channel.close()
    (timer := threading.Timer(EXIT_TIMEOUT_S, os._exit, [0])).daemon = True
    timer.start()


if __name__ == "__main__":
    main(sys.argv[1])
