import contextlib
import json
import os
import pty
import socket

import pytest

from gpuco.protocol.wire import request_line

HOSTILE = "[red]x[/bold]\x1b]0;title\x07"
CONTRACT = {
    "id",
    "name",
    "user",
    "group",
    "node",
    "state",
    "exit_code",
    "attempts",
    "class",
    "gpus",
    "reason",
    "submitted_at",
    "started_at",
    "ended_at",
}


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


def test_json_keeps_to_the_contract(agent):
    agent.run("wait", agent.submit("--name", HOSTILE, "--", "true"))
    job = agent.json("show", 1)
    assert set(job) >= CONTRACT
    assert (job["name"], job["submitted_at"] <= job["started_at"] <= job["ended_at"]) == (HOSTILE, True)
    assert (agent.json("queue"), agent.json("queue", "--all")) == ([], [job])
    assert set(agent.json("gpus")[0]) >= {"index", "uuid", "temperature_c", "power_w", "sm_clock_mhz", "state"}


@pytest.mark.parametrize("words", [["queue"], ["show", "@"], ["why", "@"]])
def test_a_name_stays_text_and_colour_is_for_terminals_only(agent, words):
    agent.submit_gated("--name", HOSTILE)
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


@pytest.mark.parametrize(
    "line",
    [
        b"\xff\n",
        b"[]\n",
        b"5\n",
        b'{"version": ["9"], "request": "gpus"}\n',
        request_line("no_such_request", {}),
        request_line("show", {"job": []}),
    ],
)
def test_a_bad_request_gets_an_error_and_the_agent_carries_on(agent, line):
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(agent.home / "agent.sock"))
        link.sendall(line)
        assert "bug" not in json.loads(link.makefile().readline())["error"]
    agent.run("ping")
