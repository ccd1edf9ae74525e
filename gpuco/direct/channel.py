"""An authenticated and encrypted TCP connection between two processes that have the same key.

1. The caller sends a new X25519 public key, and its HMAC under the shared key. Until that is right, and new, the
   listener sends nothing and keeps only a socket.
2. The listener answers with a new public key of its own, and an empty message.
3. HKDF makes a key for each direction from the exchange and the shared key. Each message is sealed with
   ChaCha20-Poly1305 under its number, so none can be changed, dropped, repeated or used on another connection.
"""

from __future__ import annotations

import contextlib
import hmac
import itertools
import json
import selectors
import socket
import threading
import time
from collections.abc import Iterable
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

KEY_BYTES, HELLO_BYTES, LENGTH_BYTES, NONCE_BYTES = 32, 64, 4, 12
MAX_MESSAGE_BYTES = 16 << 20
MAX_STRANGERS = 128  # connections that have not said hello yet; the oldest makes way
FIRST_MESSAGE_TIMEOUT_S = 10.0
# A peer that is silent for two minutes is lost.
KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 9}


class Channel:
    """Any thread may send, and one may receive. Both raise OSError once the connection is lost or tampered with."""

    def __init__(self, link: socket.socket, sending_key: bytes, receiving_key: bytes) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in KEEPALIVE.items():
            link.setsockopt(socket.IPPROTO_TCP, option, value)
        self.link, self._lock = link, threading.Lock()
        self._sending, self._receiving = ChaCha20Poly1305(sending_key), ChaCha20Poly1305(receiving_key)
        self._sent, self._received = itertools.count(), itertools.count()

    def send(self, kind: str, content: bytes = b"") -> None:
        with self._lock:
            sealed = self._sending.encrypt(_nonce(next(self._sent)), kind.encode() + b"\0" + content, None)
            self.link.sendall(len(sealed).to_bytes(LENGTH_BYTES, "big") + sealed)

    def send_value(self, kind: str, value: object) -> None:
        self.send(kind, json.dumps(value).encode())

    def receive(self) -> tuple[str, bytes]:
        """Return the next message's kind and content."""
        if (length := int.from_bytes(_read(self.link, LENGTH_BYTES), "big")) > MAX_MESSAGE_BYTES:
            raise ConnectionError("a message was not authentic")
        try:
            message = self._receiving.decrypt(_nonce(next(self._received)), _read(self.link, length), None)
        except InvalidTag:
            raise ConnectionError("a message was not authentic") from None
        kind, _, content = message.partition(b"\0")
        return kind.decode(), content

    def receive_value(self, timeout_s: float | None = FIRST_MESSAGE_TIMEOUT_S) -> tuple[str, Any]:
        self.link.settimeout(timeout_s)
        kind, content = self.receive()
        self.link.settimeout(None)
        return kind, json.loads(content)

    def close(self) -> None:
        self.link.close()


def connect(address: str, port: int, key: bytes, timeout_s: float) -> Channel:
    """Return a channel to a listener that has shown that it has the key. It raises OSError."""
    link, own = socket.create_connection((address, port), timeout_s), X25519PrivateKey.generate()
    try:
        link.sendall((public := own.public_key().public_bytes_raw()) + _tag(key, public))
        theirs = _read(link, KEY_BYTES)
        channel = Channel(link, *_keys(key, own, theirs, public + theirs))
        channel.receive()
    except BaseException:
        link.close()
        raise
    link.settimeout(None)
    return channel


class Listener:
    """Takes the callers that have the key. It never waits for one caller, so no stranger can hold it up."""

    def __init__(self, key: bytes) -> None:
        self._key, self._selector = key, selectors.PollSelector()
        self._servers: dict[int, socket.socket] = {}  # by port
        self._strangers: dict[socket.socket, bytes] = {}  # with what each has sent, the oldest first
        self._heard: set[bytes] = set()

    def listen(self, address: str, port: int = 0) -> int:
        """Listen there too, and return the port. An empty address is all of this machine's."""
        both = not address and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
        server = socket.create_server((address, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both)
        server.setblocking(False)
        self._selector.register(server, selectors.EVENT_READ)
        self._servers[port := int(server.getsockname()[1])] = server
        return port

    def stop_listening(self, port: int) -> None:
        if server := self._servers.pop(port, None):
            self._selector.unregister(server)
            server.close()

    def accept(self, timeout_s: float | None = None, wake_fds: Iterable[int] = ()) -> Channel | None:
        """Return the next caller, or None once the time is up or one of the descriptors can be read."""
        gives_up_at = None if timeout_s is None else time.monotonic() + timeout_s
        with contextlib.ExitStack() as stack:
            for descriptor in wake_fds:
                stack.callback(self._selector.unregister, self._selector.register(descriptor, selectors.EVENT_READ).fd)
            while gives_up_at is None or time.monotonic() < gives_up_at:
                for ready, _ in self._selector.select(None if gives_up_at is None else gives_up_at - time.monotonic()):
                    if not isinstance(link := ready.fileobj, socket.socket):
                        return None
                    if link in self._servers.values():
                        self._admit(link)
                    elif link in self._strangers and (channel := self._hear(link)):
                        return channel
        return None

    def close(self) -> None:
        for port in list(self._servers):
            self.stop_listening(port)
        for link in list(self._strangers):
            self._release(link).close()

    def _admit(self, server: socket.socket) -> None:
        if len(self._strangers) >= MAX_STRANGERS:
            self._release(next(iter(self._strangers))).close()
        with contextlib.suppress(OSError):  # it has gone again
            link = server.accept()[0]
            link.setblocking(False)
            self._selector.register(link, selectors.EVENT_READ)
            self._strangers[link] = b""

    def _hear(self, link: socket.socket) -> Channel | None:
        try:
            more = link.recv(HELLO_BYTES - len(self._strangers[link]))
        except OSError:
            more = b""
        self._strangers[link] = hello = self._strangers[link] + more
        if more and len(hello) < HELLO_BYTES:
            return None
        self._release(link)
        theirs, tag = hello[:KEY_BYTES], hello[KEY_BYTES:]
        if hmac.compare_digest(tag, _tag(self._key, theirs)) and theirs not in self._heard:
            self._heard.add(theirs)
            with contextlib.suppress(OSError):
                return self._answer(link, theirs)
        link.close()
        return None

    def _answer(self, link: socket.socket, theirs: bytes) -> Channel:
        own = X25519PrivateKey.generate()
        link.setblocking(True)  # so little always fits into a new socket
        link.sendall(public := own.public_key().public_bytes_raw())
        channel = Channel(link, *_keys(self._key, own, theirs, theirs + public)[::-1])
        channel.send("")
        return channel

    def _release(self, link: socket.socket) -> socket.socket:
        self._selector.unregister(link)
        del self._strangers[link]
        return link


def _tag(key: bytes, public: bytes) -> bytes:
    return hmac.digest(key, b"gpuco hello" + public, "sha256")


def _keys(key: bytes, own: X25519PrivateKey, theirs: bytes, both_public: bytes) -> tuple[bytes, bytes]:
    """Return the key for what the caller sends, and that for what the listener sends."""
    try:
        shared = own.exchange(X25519PublicKey.from_public_bytes(theirs))
    except ValueError:
        raise ConnectionError("the answer was not authentic") from None
    keys = HKDF(SHA256(), 2 * KEY_BYTES, salt=key, info=b"gpuco channel" + both_public).derive(shared)
    return keys[:KEY_BYTES], keys[KEY_BYTES:]


def _nonce(number: int) -> bytes:
    return number.to_bytes(NONCE_BYTES, "big")


def _read(link: socket.socket, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        if not (more := link.recv(count - len(data))):
            raise ConnectionError("the connection was closed")
        data += more
    return bytes(data)
