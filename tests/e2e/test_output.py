import contextlib
import json
import os
import pty
import socket
import subprocess
import sys

import pytest

from gpuco.protocol.wire import request_line

pytestmark = pytest.mark.usefixtures("real_time")

HOSTILE = "[red]x[/bold]\x1b]0;title\x07"


def on_a_terminal(live, *words, **env):
    ours, theirs = pty.openpty()
    child = live.spawn(*words, stdout=theirs, env={"TERM": "xterm", "COLUMNS": "200"} | env)
    os.close(theirs)
    text = b""
    with contextlib.suppress(OSError):
        while data := os.read(ours, 4096):
            text += data
    os.close(ours)
    assert child.wait() == 0
    return text.decode()


def test_a_name_stays_text_and_colour_is_for_terminals_only(agent):
    agent.submit_gated("--name", HOSTILE)
    for words in (["queue"], ["show", "@"], ["why", "@"]):
        check_text_and_colour(agent, words)


def check_text_and_colour(agent, words):
    piped, plain, coloured = (
        agent.run(*words).stdout,
        on_a_terminal(agent, *words, NO_COLOR="1"),
        on_a_terminal(agent, *words),
    )
    for text in (piped, plain, coloured):
        assert r"[red]x[/bold]\x1b]0;title\x07" in text
    assert "\x1b" not in piped + plain
    assert "\x1b]" not in coloured
    assert "\x1b[" in coloured or words[0] == "why"


def test_only_submit_starts_an_agent(live):
    for words in (["ping"], ["queue"], ["gpus"], ["wait", "--all"], ["show", "1"]):
        assert "No agent is running" in live.run(*words, status=1).stderr
    assert not live.processes()


def test_a_bad_request_gets_an_error_and_the_agent_carries_on(agent):
    malformed = (b"\xff\n", b"[]\n", b"5\n", b'{"version": ["9"], "request": "gpus"}\n')
    for line in (*malformed, request_line("no_such_request", {}), request_line("show", {"job": []})):
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(str(agent.home / "agent.sock"))
            link.sendall(line)
            assert "bug" not in json.loads(link.makefile().readline())["error"], line
    agent.run("ping")


def test_a_single_node_never_loads_ray_and_says_that_it_is_in_no_cluster(live):
    modules = "gpuco.agent.main, gpuco.cli.jobs.pipeline, gpuco.cli.admin.cluster, gpuco.tui.app"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'ray' not in sys.modules"], check=True)
    assert "in no cluster" in live.run("cluster", "status", status=1).stdout
    assert "gpuco cluster status" in live.run("show", "c1", status=1).stderr
