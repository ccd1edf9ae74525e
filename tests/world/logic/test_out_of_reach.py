"""What each front end says of a job whose node is out of reach."""

import re

import pytest

from gpuco.cli import output
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.protocol import requests
from gpuco.tui.panels import queue as queue_panel
from gpuco.web.parts.job import job_part
from gpuco.web.parts.node import node_part
from gpuco.web.parts.source import Source

WORDS = "ws2 is out of reach"


@pytest.fixture
def lost(world):
    """c1 runs on ws2, which is lost. So does one job of the sweep cg1, and its other runs on ws1."""
    world.start(nodes=2, system=False)
    world.wait(world.submit("--node ws2 --exclusive -- train work=5000"), "running")
    world.wait(world.submit("--node ws1 --exclusive -- tune work=5000"), "running")
    world.gpuco("submit --cluster --exclusive --array 1-2 -- evaluate work=5000 index={i}")
    world.run_for(20)
    world.nodes["ws2"].channel.cut()
    world.run_for(20)
    return world


def lines_by_id(text):
    return {words[0]: line for line in re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines() if (words := line.split())}


@pytest.mark.parametrize("is_folded", [False, True])
def test_queue(lost, monkeypatch, is_folded):
    monkeypatch.setattr(output, "is_terminal", lambda: is_folded)
    monkeypatch.setenv("COLUMNS", "200")
    lines = lines_by_id(lost.gpuco("queue --cluster").out)
    assert (lines["c1"].split()[2], WORDS in lines["c1"], "ends in" in lines["c1"]) == ("unreachable", True, False)
    assert ("running" in lines["c2"], "reach" in lines["c2"]) == (True, False)
    if is_folded:
        assert "1 on a node that is out of reach; 2 running" in lines["cg1"]
        assert "unreachable" not in lines["cg1"]


def test_status(lost):
    lines = lines_by_id(lost.gpuco("status").out)
    assert "its node is out of reach" in lines["c1"]
    assert any("2 jobs of cg1; 1 on a node that is out of reach" in line for line in lines.values())


def test_top_and_web(lost):
    with lost.logged_in("ada"):
        row = call(Home().cluster(), requests.OVERVIEW)["rows"][0]
        source = Source(Home(), is_cluster=True)
        on_the_page, its_page = node_part(source)["rows"][0], job_part(source, "c1")
    cells = queue_panel._cells(row, 0.0, 200)
    assert cells["state"][0] == on_the_page["state"] == its_page["state"] == "unreachable"
    assert WORDS in cells["reason"][0]
    assert WORDS in on_the_page["remark"]
