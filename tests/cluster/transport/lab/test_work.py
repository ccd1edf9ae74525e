"""Three users and an administrator at work in a lab, with a real Ray and real changes of user."""

import json
import sys
from pathlib import Path

import pytest

from tests.cluster.transport.lab.machines import ACCOUNT, ACCOUNT_DIR, ADDRESSES, CONFIG, TOKEN_FILE, USERS, at_once
from tests.support.live import until

SECRET = "opensesame-7f3a9c1d"
SCRIPT_FOR_TWO_NODES = """#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --gres=gpu:1
set -e
mkdir shards
export MASTER_ADDR=$(hostname)
srun sh -c 'echo $MASTER_ADDR $(hostname) $(id -un) > shards/$SLURM_PROCID'
cat shards/* > merged
"""


@pytest.fixture(autouse=True)
def _no_job_is_left(lab):
    yield
    lab.mend()
    at_once(lambda user: lab.head.run("cancel", "--all", "--grace", 0, user=user), ("ada", "bob", "eve"))
    until(lambda: lab.head.json("queue") == [])


def submit_gated(node, gate, *flags, user="ada"):
    """It notes each of its runs in the file `ran`, and ends once its gate is there."""
    script = f"echo {gate} >> ran; until [ -e {gate} ]; do sleep 0.05; done"
    return node.submit(*flags, "--", "sh", "-c", script, user=user)


def state_of(lab, job):
    return lab.head.json("show", job)["state"]


def runs_of(lab, user):
    path = lab.home / user / "ran"
    return sorted(path.read_text().split()) if path.exists() else []


def test_each_users_jobs_run_as_that_user_on_every_node(lab):
    def work_as(user):
        typed_on, script = lab.nodes[USERS[user] % 3], lab.home / user / "who.sh"
        typed_on.shell("echo 'echo $(hostname) $(id -u) $(id -Gn) $KEPT' > who.sh", user=user)
        options = {"user": user, "env": {"KEPT": SECRET}}
        jobs = [typed_on.submit("--hold", "--node", node.name, "--", "sh", "who.sh", **options) for node in lab.nodes]
        script.write_text("echo edited\n")
        typed_on.run("release", *jobs, user=user)
        typed_on.run("wait", *jobs, user=user)
        return jobs, [typed_on.run("logs", job, user=user).stdout.split() for job in jobs]

    done = dict(zip(USERS, at_once(work_as, USERS), strict=True))
    for user, (_, logs) in done.items():
        groups = [user, "gpu-admins"] if user == "admin" else [user]
        assert logs == [[node.name, str(USERS[user]), *groups, SECRET] for node in lab.nodes]
    adas = done["ada"][0][2]
    assert "ada's" in lab.two.run("logs", adas, user="eve", status=1).stderr
    assert SECRET in lab.two.run("logs", adas, user="admin").stdout
    assert lab.head.shell(f"grep -rlc -e {SECRET} -e 'id -Gn' {ACCOUNT_DIR}", status=1) == ""


def test_a_plain_job_goes_only_where_its_directory_is_the_same_one(lab):
    for node in lab.nodes:
        node.shell("mkdir -p /tmp/project", user="bob")
    blocker = submit_gated(lab.two, "opens", "--gpus", 2, "--node", "two", user="bob")
    until(lambda: state_of(lab, blocker) == "running")
    stays, moves = (lab.two.submit("--", "hostname", user="bob", cwd=cwd) for cwd in ("/tmp/project", "/home/bob"))
    assert lab.two.json("wait", moves, user="bob")[0]["node"] != "two"
    until(
        lambda: "/tmp/project" in lab.two.run("why", stays, user="bob").stdout or lab.head.json("show", stays)["node"]
    )
    (lab.home / "bob/opens").touch()
    assert lab.two.json("wait", stays, user="bob")[0]["node"] == "two"


def test_a_limit_and_an_administrators_hold_cover_all_nodes(lab):
    lab.head.configure(CONFIG + "max_gpus = 1\n")
    try:
        until(
            lambda: lab.three.run("submit", "--dry-run", "--gpus", 2, "--", "true", user="eve", status=None).returncode
        )
        first, *others = (
            submit_gated(node, "go", "--exclusive", "--node", node.name, user="eve") for node in lab.nodes
        )
        until(lambda: runs_of(lab, "eve"))
        for job in others:
            until(lambda job=job: "max_gpus" in lab.head.json("show", job)["reason"])
        lab.three.run("hold", "--user", "eve", user="admin")
        (lab.home / "eve/go").touch()
        lab.head.run("wait", first, user="eve")
        assert ([state_of(lab, job) for job in others], runs_of(lab, "eve")) == (["held", "held"], ["go"])
        assert "administrator" in lab.two.run("release", *others, user="eve", status=1).stderr
    finally:
        lab.head.configure()


def test_an_sbatch_script_for_two_nodes_runs_once(lab):
    lab.three.shell("cat > two.sbatch", user="ada", input=SCRIPT_FOR_TWO_NODES)
    lab.three.run("wait", lab.three.submit("two.sbatch"), user="ada")
    (master, first, user), (its_master, second, its_user) = map(str.split, (lab.home / "ada/merged").open())
    assert (master, its_master, user, its_user) == (first, first, "ada", "ada")
    assert first != second


def test_parts_get_an_address_that_the_others_reach_and_its_interface(lab):
    job = lab.two.submit("--nodes", 3, "--", "sh", "-c", "echo $MASTER_ADDR $NCCL_SOCKET_IFNAME", user="bob")
    first = lab.two.json("wait", job, user="bob")[0]["parts"][0]["node"]
    lines = lab.head.run("logs", job, user="bob").stdout.splitlines()
    assert [line.split()[-2:] for line in lines if "eth0" in line] == [[ADDRESSES[first], "=eth0"]] * 3


def test_whoever_has_the_labs_account_runs_nothing_and_reads_no_log(lab):
    lab.two.run("wait", lab.two.submit("--node", "one", "--", "sh", "-c", "echo once >> replayed"), user="ada")
    argv = [sys.executable, Path(__file__).with_name("stand_in.py")]
    answers = json.loads(lab.head.execute(argv, user=ACCOUNT, cwd="/").stdout)
    assert answers.pop("is_replay_the_same_job")
    assert all("is refused" in answer for answer in answers.values()), answers
    assert (lab.home / "ada/replayed").read_text() == "once\n"
    lab.head.execute(["cat", TOKEN_FILE], user=ACCOUNT, cwd="/", status=1)


def test_nothing_is_lost_or_doubled_when_the_head_and_then_a_node_die(lab):
    (lab.home / "ada/ran").unlink(missing_ok=True)
    on_two, on_three = (submit_gated(lab.head, name, "--node", name) for name in ("two", "three"))
    waiting = lab.two.submit("--after", on_two, "--", "sh", "-c", "echo after >> ran")
    until(lambda: runs_of(lab, "ada") == ["three", "two"])
    lab.head.power_off()
    (lab.home / "ada/two").touch()
    assert "head is out of reach" in lab.two.run("submit", "--", "true", user="ada", status=1).stderr
    lab.head.reboot()
    assert [job["state"] for job in lab.head.json("wait", on_two, waiting, user="ada")] == ["done", "done"]

    lab.await_all_up()
    lab.three.power_off()
    until(lambda: "out of reach" in lab.head.run("queue", user="ada").stdout)
    lab.three.reboot()
    (lost,) = lab.head.json("wait", on_three, user="ada", status=1)
    assert (lost["state"], lost["likely_cause"]) == ("failed", "reboot")
    assert runs_of(lab, "ada") == ["after", "three", "two"]


def test_a_users_own_cluster_goes_on_beside_the_lab_and_keeps_its_queue(lab):
    def names():
        return [job["name"] for job in lab.two.json("queue", "--cluster", user="bob")]

    lab.two.run("cluster", "start", user="bob")
    try:
        lab.two.submit("--cluster", "--hold", "--name", "kept", "--", "true", user="bob")
        lab.two.run("cluster", "stop", user="bob")
        lab.two.submit("--hold", "--name", "of-the-lab", "--", "true", user="bob")
        assert names() == ["of-the-lab"]
        lab.two.run("cluster", "start", user="bob")
        assert names() == ["kept"]
        lab.two.run("release", "c1", user="bob")
        assert lab.two.json("wait", "c1", user="bob")[0]["name"] == "kept"
    finally:
        lab.two.run("cluster", "stop", user="bob")
