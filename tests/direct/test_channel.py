import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuco.direct import channel as channels
from gpuco.direct.channel import Listener, connect
from gpuco.direct.keys import derive

HERE, KEY, TIMEOUT_S = "127.0.0.1", derive("secret", "attempt", 1), 60


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


class Server:
    def __init__(self, stack):
        self._stack, self.listener = stack, stack.enter_context(contextlib.closing(Listener(KEY)))
        self.port, self.pool = self.listener.listen(HERE), stack.enter_context(ThreadPoolExecutor())

    def pair(self):
        accepted = self.pool.submit(self.listener.accept, TIMEOUT_S)
        ends = connect(HERE, self.port, KEY, TIMEOUT_S), accepted.result()
        return [self._stack.enter_context(contextlib.closing(end)) for end in ends]

    def stranger(self, data):
        link = self._stack.enter_context(socket.create_connection((HERE, self.port), TIMEOUT_S))
        link.sendall(data)
        return link


@pytest.fixture
def server(stack):
    return Server(stack)


def sent_by(sender, receiver, content):
    """Return a message as it is on the wire, and take it off."""
    sender.send("input", content)
    length = receiver.link.recv(4, socket.MSG_WAITALL)
    return length + receiver.link.recv(int.from_bytes(length, "big"), socket.MSG_WAITALL)


def test_messages_go_both_ways_and_cannot_be_read_on_the_way(server):
    caller, called = server.pair()
    caller.send_value("start", ["a"])
    called.send("1", b"\0\xff")
    assert (called.receive_value(), caller.receive()) == (("start", ["a"]), ("1", b"\0\xff"))
    assert b"password" not in sent_by(caller, called, b"password")


@pytest.mark.parametrize("fault", ["changed", "repeated", "reflected", "of another connection", "after a dropped one"])
def test_a_message_that_is_not_the_next_of_its_sender_is_refused(server, fault):
    caller, called = server.pair()
    if fault == "changed":
        wire = sent_by(caller, called, b"x")
        wire = wire[:-1] + bytes([wire[-1] ^ 1])
    elif fault == "repeated":
        caller.link.sendall(wire := sent_by(caller, called, b"x"))
        assert called.receive() == ("input", b"x")
    elif fault == "reflected":
        caller.send("")  # so that both directions are at the same number
        called.receive()
        wire = sent_by(called, caller, b"x")
    elif fault == "of another connection":
        wire = sent_by(*server.pair(), b"x")
    else:
        wire = [sent_by(caller, called, b"x") for _ in range(2)][1]
    caller.link.sendall(wire)
    with pytest.raises(ConnectionError, match="not authentic"):
        called.receive()


def test_strangers_get_nothing_and_hold_up_nobody(server, monkeypatch):
    monkeypatch.setattr(channels, "MAX_STRANGERS", 4)
    silent = [server.stranger(b"x" * (n % 2)) for n in range(20)]
    wrong = server.stranger(b"x" * channels.HELLO_BYTES)
    of_another_attempt = server.pool.submit(connect, HERE, server.port, derive("secret", "attempt", 2), TIMEOUT_S)
    while not of_another_attempt.done():
        assert server.listener.accept(0.01) is None
    assert isinstance(of_another_attempt.exception(), ConnectionError)
    caller, called = server.pair()
    caller.send("end")
    assert (called.receive(), wrong.recv(1), silent[0].recv(1)) == (("end", b""), b"", b"")


def test_a_recorded_hello_is_answered_only_once_and_a_listener_without_the_key_is_found_out(server, stack):
    impostor = stack.enter_context(socket.create_server((HERE, 0)))
    calling = server.pool.submit(connect, HERE, impostor.getsockname()[1], KEY, TIMEOUT_S)
    link = stack.enter_context(impostor.accept()[0])
    hello = link.recv(channels.HELLO_BYTES, socket.MSG_WAITALL)
    link.sendall(hello[:32] + (17).to_bytes(4, "big") + bytes(17))
    assert "not authentic" in str(calling.exception())
    server.stranger(hello)
    server.listener.accept(TIMEOUT_S).close()
    again = server.stranger(hello)
    server.pair()
    assert again.recv(1) == b""
