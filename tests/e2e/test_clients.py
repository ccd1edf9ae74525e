"""Clients that misbehave, against an agent under a memory cap."""

import contextlib
import resource
import socket

import pytest

from gpuco.protocol.wire import request_line
from gpuco.server import connections
from tests.support.live import until

CAP_BYTES = 600 << 20


@pytest.fixture
def capped(agent):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    resource.prlimit(agent.process.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    with contextlib.ExitStack() as agent.links:
        yield agent


def connect(agent, request=None, **arguments):
    link = agent.links.enter_context(socket.socket(socket.AF_UNIX))
    link.connect(str(agent.home / "agent.sock"))
    with contextlib.suppress(ConnectionError):
        if request:
            link.sendall(request_line(request, arguments))
    return link


def news(link):
    try:
        return link.recv(1000, socket.MSG_DONTWAIT | socket.MSG_PEEK) or b"closed"
    except BlockingIOError:
        return b""
    except ConnectionError:
        return b"closed"


def test_a_thousand_silent_connections_shut_nobody_out(capped):
    links = [connect(capped) for _ in range(1000)]
    capped.run("wait", capped.submit("--", "true"))
    assert news(links[0]) == b"closed"


def test_past_the_limit_on_connections_comes_a_clear_refusal(capped):
    job, links = capped.submit("--hold", "--", "true"), []
    for _ in range(connections.MAX_PER_USER // 100):
        capped.ask("ping")
        links += [connect(capped, "wait", jobs=[str(job)]) for _ in range(100)]
    assert "which is the limit" in capped.run("ping", status=1).stderr
    links.pop().close()
    capped.run("release", job)
    until(lambda: all(b'"done"' in news(link) for link in links))


def test_clients_that_never_read_hold_up_nobody(capped):
    capped.run("submit", "--hold", "--array", "1-2000", "--", "true")
    for _ in range(100):
        connect(capped, "queue")
    assert len(capped.json("queue")) == 2000


def test_an_endless_a_multiplying_or_a_deep_request_is_refused(capped):
    for piece, count, complaint in (
        (b"x" * (1 << 20), 1000, b"at most 64 MiB"),
        (b"[]," * (1 << 18), 70, b"too many values"),
        (b"[" * 1000, 500, b"JSON"),
    ):
        with connect(capped) as link:
            with contextlib.suppress(ConnectionError):
                for _ in range(count):
                    link.sendall(piece)
                link.sendall(b"\n")
            assert complaint in link.recv(1000)
        capped.ask("ping")


def test_many_large_requests_at_once_do_not_add_up(capped):
    links = [connect(capped) for _ in range(20)]
    for link in links:
        with contextlib.suppress(ConnectionError):
            link.sendall(b"x" * (50 << 20))
    until(lambda: any(b"one at a time" in news(link) for link in links))
    capped.run("ping")


def test_a_billion_jobs_are_refused_before_they_are_spelled_out(live):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (100 << 20, 100 << 20))

    words = ("--param", "a=1..100000", "--param", "b=1..10000", "--", "true")
    assert "at most 100,000" in live.run("submit", *words, status=2, preexec_fn=cap).stderr
