"""What `cluster start` and `join` do before Ray is involved, and how root deals with the lab's account."""

import os
import pwd
import socket
import sys
from dataclasses import dataclass

import pytest

from gpuco.cluster import admission, control
from gpuco.cluster.lab_setup import account, files
from gpuco.cluster.lab_setup.processes import LabProcesses
from gpuco.cluster.problem import Problem, head_away
from gpuco.cluster.transport import ray_supervisor
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.model.lab import LabNode

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("leave", "Add --system"),
        ("join", "takes the head's address"),
        ("stop --system ws1", "takes no address"),
        ("stop --system --force", "--force goes with"),
        ("start --account gpuco", "--account goes with"),
        ("start --system --attach 10.0.0.5:6379", "Leave out --attach"),
    ],
)
def test_wrong_usage_is_explained(live, words, complaint):
    assert complaint in live.run("cluster", *words.split(), status=2).stderr


def test_a_python_for_which_ray_has_no_build_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 10, 13))
        with pytest.raises(GpucoError, match=r"Python 3\.11 or newer"):
            control.require_packages()


@as_root
@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("standalone", 1, "in no lab"),
        ("join ws1", 2, "There is no token"),
        ("join --token-file -", 2, "takes the head's name or address"),
        ("start --token-file -", 2, "at least 16 characters"),
        ("start --account root", 2, "root cannot run the lab"),
        ("start --account nobody", 2, "nobody cannot run the lab"),
        ("start --account no-such-account", 2, "There is no account"),
    ],
)
def test_a_refusal_changes_nothing(live, words, status, complaint):
    assert complaint in live.run("cluster", *words.split(), "--system", status=status, input="short").stderr
    assert not list(live.home.iterdir())


@as_root
@pytest.mark.parametrize("words", ["start", "join --name other", "join --token-file -"])
def test_a_member_keeps_its_role_name_and_token(live, words):
    home = Home(str(live.home))
    files.save_node(home, LabNode("two", False, "10.0.0.6", pwd.getpwnam("daemon").pw_uid, "ws1:7737"))
    files.save_token(home, "the-token-of-this-lab")
    refusal = live.run("cluster", *words.split(), "--system", status=2, input="the-token-of-another").stderr
    assert "This is two, a node of the lab at ws1:7737" in refusal


def test_a_node_waits_for_a_head_that_is_down(monkeypatch):
    with socket.socket() as head:
        head.bind(("127.0.0.1", 0))
        address, said = f"127.0.0.1:{head.getsockname()[1]}", []
        monkeypatch.setattr(admission, "print_notice", lambda text: (said.append(text), head.listen()))
        assert admission.await_head(address) == address
    assert ["Waiting for the head" in line for line in said] == [True]


@dataclass
class Starting:
    problems: list
    is_gone: bool = False
    log = "the log"

    def has_ended(self):
        return self.is_gone

    def problem(self):
        return self.problems.pop(0)


@pytest.mark.parametrize(
    ("starting", "waits_for_head", "complaint"),
    [
        (Starting([None, head_away("ws1:7"), Problem("Another version.")]), True, "^Another version. See the log$"),
        (Starting([head_away("ws1:7")]), False, "^The head at ws1:7 is out of reach.$"),
        (Starting([Problem("The name is taken.")], is_gone=True), True, "^The name is taken.$"),
        (Starting([None], is_gone=True), True, "did not start. See the log$"),
    ],
)
def test_the_wait_for_admission_outlasts_only_a_head_that_is_away(starting, waits_for_head, complaint):
    with pytest.raises(GpucoError, match=complaint):
        admission.await_admission(Home().own_cluster(), "id", starting, waits_for_head)


def test_a_link_in_the_place_of_rays_old_folder_is_not_followed(tmp_path):
    (cluster := Home().own_cluster()).make_folders()
    (tmp_path / "gpuco-ray-old").symlink_to(cluster.state_dir)
    os.symlink(tmp_path / "gpuco-ray-old", f"{cluster.state_dir}/ray")
    ray_supervisor.end_all(Home())
    assert sorted(os.listdir(cluster.state_dir)) == ["logs", "running"]


@pytest.fixture
def answering(tmp_path, monkeypatch):
    """Return an account whose every step runs the given shell code. It is root, who alone can enter `tmp_path`."""

    def make(script):
        (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(python))
        return account.Account("ray", 0, 0, str(tmp_path / "lab"))

    return make


@as_root
@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        (r"""printf %s '{"error": "\u001b[2J"}'""", r"^\\x1b\[2J$"),
        (r"printf 'Traceback\nNo module\033' >&2", r"cannot run gpuco with .*: No module\\x1b\. Install"),
        ("echo 7", "cannot run gpuco"),
        ("head -c 9000 /dev/zero | tr '\\0' '['", "cannot run gpuco"),
        ("""echo '{"result": {"is_running": []}}'""", "gave a false answer"),
    ],
)
def test_whatever_the_account_answers_is_a_plain_error(answering, script, complaint):
    with pytest.raises(GpucoError, match=complaint):
        LabProcesses(Home(), answering(script)).state()


@as_root
def test_the_account_cannot_keep_root_waiting(answering, monkeypatch):
    monkeypatch.setattr(account, "STEP_TIMEOUT_S", 0.1)
    with pytest.raises(GpucoError, match="did not end"):
        answering("exec yes").run("state")


@as_root
def test_the_account_gets_none_of_roots_variables(answering, monkeypatch):
    monkeypatch.setenv("API_KEY", "of root")
    ray = answering('echo "{\\"result\\": \\"$API_KEY $GPUCO_HOME $PWD\\"}"')
    assert ray.run("state") == f" {ray.folder} /"


@as_root
def test_another_accounts_folder_is_not_given_away(tmp_path):
    account.Account("first", 61_001, 61_001, str(tmp_path / "lab")).make_folder()
    with pytest.raises(GpucoError, match="belongs to 61001, and not to second"):
        account.Account("second", 61_002, 61_002, str(tmp_path / "lab")).make_folder()
