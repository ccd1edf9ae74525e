"""What jobs across nodes do with real files and a real network. tests/world/logic has the rest."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import psutil

import gpuco
from gpuco.cluster.gangs import traffic
from tests.support.live import until


def runs(cluster):
    path = cluster.head.work / "ran"
    return sorted(path.read_text().split()) if path.exists() else []


def ended(cluster, job):
    view = until(lambda: (view := cluster.show(job))["ended_at"] and view)
    until(lambda: not any(node.ask("queue") for node in cluster.nodes.values()))
    return view


def test_the_parts_logs_are_followed_as_one_and_each_has_its_own_output_file(cluster):
    script = "echo $PET_NODE_RANK/$PET_NNODES $MASTER_ADDR:$MASTER_PORT $PET_NPROC_PER_NODE $CUDA_VISIBLE_DEVICES"
    (job,) = cluster.submit("--nodes", 2, "--gpus", 2, "--output", "out", "--", "sh", "-c", script)
    followed = cluster.head.run("logs", "-f", job).stdout
    assert ended(cluster, job)["state"] == "done"
    meeting = followed.split()[2]
    assert sorted(followed.splitlines()) == [f"[one] 0/2 {meeting} 2 0,1", f"[two] 1/2 {meeting} 2 0,1"]
    assert cluster.head.run("logs", "--node", "two", job).stdout == (cluster.head.work / "out.node1").read_text()


def test_real_supervisors_hear_each_other_and_one_ends_its_part_once_the_other_is_silent(cluster):
    with (cluster.head.home / "config.toml").open("a") as config:
        config.write("\n[cluster]\nlost_after_s = 3\n")
    script = "[ $NODE_RANK = 2 ] && exit; echo $$ > pid$NODE_RANK; exec sleep 999"
    (job,) = cluster.submit("--nodes", 2, "--servers", 1, "--", "sh", "-c", script)

    def watched(node):
        facts = b"".join(path.read_bytes() for path in node.home.rglob("*.journal"))
        return re.findall(rb'"watched_parts": ?(\[.*?\])', facts)[-1:]

    until(lambda: [watched(node) for node in cluster.nodes.values()] == [[b"[1]"], [b"[0]"]])
    silent = psutil.Process(
        int(until(lambda: (path := cluster.head.work / "pid1").exists() and path.read_text()))
    ).ppid()
    os.kill(silent, signal.SIGSTOP)
    try:
        until(lambda: "heard nothing from part 1 for 3 s" in cluster.head.run("logs", job).stdout)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(silent, signal.SIGCONT)
    view = ended(cluster, job)
    assert (view["state"], view["reason_code"]) == ("failed", "cut_off")


def test_links_are_measured_and_a_jobs_traffic_is_read_from_their_counters(cluster, monkeypatch):
    monkeypatch.setattr(traffic, "MIN_WATCH_S", 0)
    monkeypatch.setattr(traffic, "MAX_WATCH_S", 0.1)

    def why_another_started():
        cluster.head.run("cancel", "--all", "--cluster", "--grace", 0)
        (job,) = cluster.submit("--nodes", 2, "--", "sleep", 999)
        until(lambda: cluster.show(job)["started_at"])
        return cluster.head.run("why", job).stdout

    (link,) = cluster.head.json("cluster", "measure")
    assert link["nodes"] == ["one", "two"]
    assert f"({link['gbit_s']:.3g} Gbit/s)" in why_another_started()
    until(lambda: "as measured" in why_another_started())


def test_python_reaches_the_cluster_and_a_snapshot_follows_its_job(cluster, monkeypatch):
    monkeypatch.chdir(work := cluster.head.work)
    subprocess.run(["git", "init", "-q"], check=True)
    (work / "train.py").write_text("print('score=1')")
    client = gpuco.Client(cluster.head.home)
    jobs = [
        client.submit([sys.executable, "train.py"], hold=True, group="pair", **place)
        for place in ({"node": "two"}, {"nodes": 2})
    ]
    (work / "train.py").unlink()
    client.release(jobs)
    assert [(job.id, job.ok, job.metrics) for job in client.wait(jobs)] == [
        (i, True, {"score": 1}) for i in ("c1", "c2")
    ]
    assert client.logs("c2") == "[one] score=1\n[two] score=1\n"
    assert not client.show("c1").details["warnings"]
    assert len(gpuco.Client(cluster.head.home, cluster=True).queue(ended_too=True)) == 2
    assert [row["metrics"] for row in cluster.head.json("results", "pair")] == [{"score": 1}] * 2
    assert len(cluster.head.json("history", "--cluster")) == 2
    assert "+print('score=1')" in cluster.head.run("show", "c2", "--diff", "now").stdout


def test_another_nodes_own_job_is_retried_with_the_code_there(cluster):
    other = cluster.nodes["two"]
    (script := other.work / "train.py").write_text("exit(1)\n")
    other.ended(job := other.submit("--", sys.executable, "train.py"))
    script.write_text("print('score=2')\n")
    assert "\n-print('score=2')\n+exit(1)\n" in cluster.head.run("show", f"two:{job}", "--diff", "now").stdout
    cluster.head.run("retry", f"two:{job}")
    assert other.ended(job)["metrics"] == {"score": 2}
