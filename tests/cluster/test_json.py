"""With `--json`, an action of `gpuco cluster` prints one object and nothing else. The agent and Ray are stand-ins."""

import json
import os
from unittest.mock import Mock

import pytest

from gpuco.cli import output
from gpuco.cli.admin import cluster, cluster_system, service
from gpuco.cli.main import main
from gpuco.cluster.lab_setup import files, joining
from gpuco.cluster.membership import Membership
from gpuco.common.paths import Home
from gpuco.model.lab import LabNode


@pytest.fixture
def printed(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("GPUCO_HOME", str(tmp_path))

    def run(*words):
        assert not main(["cluster", *words, "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def lab_node(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(files, "load_node", lambda home: LabNode("ws2", False, "127.0.0.1", 999, "127.0.0.1:7737"))
    monkeypatch.setattr(cluster_system, "runs_system_agent", lambda home: False)
    monkeypatch.setattr(cluster_system, "answers", lambda home: False)
    for name in ("call", "account_of", "LabProcesses", "ensure_agent"):
        monkeypatch.setattr(cluster_system, name, Mock())
    for name in ("account_of", "LabUnitProcesses", "control", "read_token"):
        monkeypatch.setattr(service, name, Mock())


def test_stop(printed):
    assert printed("stop") == {"name": None}
    Home().own_cluster().make_folders()
    Membership("ws2", "id", "127.0.0.1:21000", is_head=False).save(Home())
    assert printed("stop") == {"name": "ws2"}


def test_forget(printed, monkeypatch):
    monkeypatch.setattr(cluster, "call", Mock())
    assert printed("forget", "ws3") == {"name": "ws3"}


@pytest.mark.parametrize("action", ["stop", "standalone"])
def test_an_action_on_a_labs_node(printed, lab_node, action):
    assert printed(action, "--system") == {"name": "ws2"}


@pytest.mark.parametrize("jobs", [[], ["c4", "c7"]])
def test_leave(printed, lab_node, jobs):
    cluster_system.call.return_value = jobs
    assert printed("leave", "--system") == {"name": "ws2", "jobs": jobs}


@pytest.mark.parametrize("has_service", [False, True])
@pytest.mark.parametrize("problem", [None, "ws2 is not connected yet, and keeps trying."])
def test_restart(printed, lab_node, monkeypatch, has_service, problem):
    monkeypatch.setattr(cluster_system, "runs_system_agent", lambda home: has_service)
    monkeypatch.setattr(service.Service, "install", lambda self: output.say("The service is running."))
    monkeypatch.setattr(joining, "restart", lambda *_: problem)
    assert printed("restart", "--system") == {"name": "ws2", "problem": problem}


@pytest.mark.parametrize(("options", "words"), [((), "It leaves once"), (("--force",), "has left the lab")])
def test_the_text_of_leave_says_whether_the_node_has_left(lab_node, capsys, options, words):
    cluster_system.call.return_value = ["c4"]
    assert not main(["cluster", "leave", "--system", *options])
    assert words in "".join(capsys.readouterr())
