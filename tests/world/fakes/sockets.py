"""Unix sockets in memory, beneath the real listener, the real client and the real relay."""

import asyncio
import os
import struct
from pathlib import Path

from tests.world.fakes import users

LATENCY_S = 0.001
LONGEST_WAIT_S = 6 * 3600.0  # of a client that would wait for ever


class End:
    """One end of a connection. What is sent arrives in order, a moment later, and b"" says that the peer has closed."""

    def __init__(self, timeline, uid):
        self.uid, self.peer, self.is_closed = uid, None, False
        self.arrived = []
        self.on_arrival = lambda: None
        self._timeline = timeline

    def send(self, data):
        if data and not self.is_closed:
            self._timeline.after(LATENCY_S, self.peer._arrive, data)

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            self._timeline.after(LATENCY_S, self.peer._arrive, b"")

    def _arrive(self, data):
        if not self.is_closed:
            self.arrived.append(data)
            self.on_arrival()

    def getsockopt(self, *_):
        """SO_PEERCRED."""
        return struct.pack("iII", 1, self.peer.uid, users.by_uid(self.peer.uid).pw_gid)

    def fileno(self):
        return -1


def pair(timeline, uid=0, peer_uid=0):
    one, other = End(timeline, uid), End(timeline, peer_uid)
    one.peer, other.peer = other, one
    return one, other


class Sockets:
    """All that listen in a world."""

    def __init__(self, timeline, speed):
        self.speed = speed
        self.timeline, self._accepting, self._uids = timeline, {}, {}

    def listen(self, path, accept, uid=0):
        """Return the call that stops it."""
        self._accepting[path], self._uids[path] = accept, uid
        return lambda: self._accepting.get(path) is accept and self._accepting.pop(path)

    def is_listening(self, path):
        return path in self._accepting

    def connect(self, address, uid):
        if not (accept := self._accepting.get(_path_of(address))):
            raise ConnectionRefusedError
        ours, theirs = pair(self.timeline, uid, self._uids[_path_of(address)])
        accept(theirs)
        return ours


class Socket:
    """Stands in for `socket.socket`. While a client waits for its reply, the world goes on."""

    def __init__(self, sockets, uid):
        self.path, self.sent, self.received = None, b"", b""
        self._sockets, self._uid, self._end, self._timeout_s = sockets, uid, None, None

    def bind(self, address):
        self.path = _path_of(address)
        Path(self.path).touch()

    def listen(self, backlog):
        pass

    def fileno(self):
        return -1

    def connect(self, address):
        self._end, self.path = self._sockets.connect(address, self._uid), _path_of(address)

    def settimeout(self, timeout_s):
        self._timeout_s = timeout_s and timeout_s * self._sockets.speed

    def sendall(self, data):
        self.sent += data
        self._end.send(data)

    def recv(self, size):
        if not self._sockets.timeline.run(self._timeout_s or LONGEST_WAIT_S, until=lambda: self._end.arrived):
            assert self._timeout_s, f"there is never a reply to {self.sent[:200]}"
            raise TimeoutError
        self.received += (data := self._end.arrived.pop(0))
        return data

    def close(self):
        if self._end:
            self._end.close()


class Transport(asyncio.Transport):
    def __init__(self, loop, end, protocol):
        super().__init__({"socket": end})
        self._loop, self._end, self._protocol = loop, end, protocol
        protocol.connection_made(self)
        end.on_arrival = lambda: loop.call_soon(self._deliver)
        end.on_arrival()

    def _deliver(self):
        while self._end.arrived and not self._end.is_closed:
            data = self._end.arrived.pop(0)
            self._protocol.data_received(data) if data else self._protocol.eof_received()

    def write(self, data):
        self._end.send(bytes(data))

    def close(self):
        if not self._end.is_closed:
            self._end.close()
            self._loop.call_soon(self._protocol.connection_lost, None)

    abort = close

    def is_closing(self):
        return self._end.is_closed

    def get_write_buffer_size(self):
        return 0

    def pause_reading(self):
        pass

    resume_reading = pause_reading


def _path_of(address):
    address = os.fspath(address)
    return os.path.realpath(address) if address.startswith("/proc/") else address  # see SocketAddress
