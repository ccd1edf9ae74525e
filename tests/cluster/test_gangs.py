"""Jobs across nodes, through the real coordinator and real agents."""

import json
import subprocess
import sys

import pytest

import gpuco
from gpuco.cluster.gangs import traffic
from tests.support.live import until

NOTES = "echo $GPUCO_NODE_RANK >> ran; "
GATED = ("--", "sh", "-c", NOTES + "until [ -e go ]; do sleep 0.02; done")
SAVER = """
import os, signal, sys, time
rank = os.environ["NODE_RANK"]
if os.path.exists("saved" + rank):
    sys.exit()
signal.signal(signal.SIGUSR1, lambda *_: (open("saved" + rank, "w"), sys.exit()))
open("ran", "a").write(rank + "\\n")
time.sleep(1000)
"""


def runs(cluster):
    path = cluster.head.work / "ran"
    return sorted(path.read_text().split()) if path.exists() else []


def submit(cluster, *words, settings=""):
    cluster.head.configure(f"[cluster]\n{settings}")
    return cluster.submit("--nodes", 2, *words)[0]


def ended(cluster, job):
    view = until(lambda: (view := cluster.show(job))["ended_at"] and view)
    until(lambda: not any(node.ask("queue") for node in cluster.nodes.values()))
    return view


def holds_cards(node):
    return any(job["origin"] and job["state"] == "running" for job in node.ask("queue"))


def test_each_part_is_told_how_to_meet_the_others_and_it_is_one_job(cluster):
    script = "echo $PET_NODE_RANK/$PET_NNODES $MASTER_ADDR:$MASTER_PORT $PET_NPROC_PER_NODE $CUDA_VISIBLE_DEVICES"
    job = submit(cluster, "--gpus", 2, "--output", "out", "--", "sh", "-c", script)
    followed = cluster.head.run("logs", "-f", job).stdout
    view = ended(cluster, job)
    meeting = followed.split()[2]
    assert sorted(followed.splitlines()) == [f"[one] 0/2 {meeting} 2 0,1", f"[two] 1/2 {meeting} 2 0,1"]
    assert cluster.head.run("logs", "--node", "two", job).stdout == (cluster.head.work / "out.node1").read_text()
    assert (view["state"], view["exit_code"], len(view["attempts"])) == ("done", 0, 1)
    assert [(part["node"], part["gpus"]) for part in view["parts"]] == [("one", [0, 1]), ("two", [0, 1])]
    assert "2 GPUs on each of 2 nodes" in cluster.head.run("show", job).stdout
    assert "the network should add" in cluster.head.run("why", job).stdout
    stats = cluster.head.json("stats", "--cluster")
    assert [card["gpu"] for card in stats["card"]] == ["one:0", "one:1", "two:0", "two:1"]
    assert stats["user"][0]["gpu_hours"] == pytest.approx(view["gpu_hours"], rel=0.01)


@pytest.mark.parametrize("cluster", range(2), indirect=True)
def test_rival_jobs_run_once_each_over_channels_that_misbehave(cluster):
    submit(cluster, "--array", "1-4", "--hold", "--gpus", 2, "--", "sh", "-c", "echo {i}.$NODE_RANK >> ran")
    for channel in cluster.channels.values():
        channel.share = 0.5
    cluster.ask("release", all_mine=True)
    until(lambda: runs(cluster))
    cluster.stop()
    cluster.start()
    assert [job["state"] for job in cluster.ask("wait", all_mine=True)] == ["done"] * 4
    assert runs(cluster) == [f"{job}.{rank}" for job in range(1, 5) for rank in (0, 1)]


def test_a_failed_part_ends_the_others_and_a_retry_runs_them_all(cluster):
    script = NOTES + "[ $NODE_RANK = 0 ] && exec sleep 999; until grep -q 0 ran; do sleep 0.02; done; echo oops; exit 3"
    view = ended(cluster, job := submit(cluster, "--retries", 1, "--", "sh", "-c", script))
    assert (view["state"], view["exit_code"], view["last_lines"], len(view["attempts"])) == ("failed", 3, ["oops"], 2)
    assert view["reason"].startswith("on two: ")
    assert runs(cluster).count("1") == 2
    assert "[two] oops" in cluster.head.run("logs", "--attempt", 1, job).stdout


def test_no_part_runs_until_all_can_and_cards_are_not_held_meanwhile(cluster):
    one, two = cluster.nodes.values()
    two.submit_gated("--gpus", 2, gate="free")
    job = submit(cluster, "--gpus", 2, *GATED)
    until(lambda: "waiting until all its nodes" in cluster.show(job)["reason"] and len(two.ask("queue")) == 2)
    assert (cluster.show(job)["state"], one.ask("queue")) == ("queued", [])
    cluster.head.run("hold", job)
    until(lambda: len(two.ask("queue")) == 1)
    cluster.head.run("release", job)
    two.open_gate("free")
    until(lambda: runs(cluster) == ["0", "1"])
    assert "one:0" in (listed := cluster.head.run("queue", "--cluster").stdout)
    assert "two:1" in listed
    cluster.head.run("cancel", job)
    assert ended(cluster, job)["state"] == "cancelled"


def test_a_part_gives_its_cards_back_if_another_is_kept_waiting(cluster):
    one, two = cluster.nodes.values()
    two.submit_gated("--gpus", 2, gate="free")
    job = submit(cluster, "--gpus", 2, "--", "sh", "-c", NOTES, settings="hold_s = 1")
    until(lambda: len(two.ask("queue")) == 2)
    one.submit_gated("--gpus", 2, gate="late")
    two.open_gate("free")
    until(lambda: "released its GPUs" in cluster.head.run("why", job).stdout and not holds_cards(two))
    assert not runs(cluster)
    one.open_gate("late")
    assert (ended(cluster, job)["state"], runs(cluster)) == ("done", ["0", "1"])


def test_a_stream_of_small_jobs_does_not_starve_it(cluster):
    small = ("--estimate", "1h", "--priority", -1, "--", "sh", "-c", "echo small >> ran; exec sleep 999")
    cluster.nodes["two"].submit_gated("--gpus", 2, "--estimate", "10m", gate="free")
    job = submit(cluster, "--gpus", 2, *GATED)
    until(lambda: cluster.show(job)["remote_id"])
    behind = cluster.submit(*small)[0]
    until(lambda: f"kept clear for job {job}" in cluster.show(behind)["reason"])
    cluster.head.run("wait", *cluster.submit("--time", "1m", "--", "true"))
    cluster.nodes["two"].open_gate("free")
    until(lambda: runs(cluster) == ["0", "1"])


def test_a_lost_coordinator_frees_held_cards_and_the_job_runs_once_it_is_back(cluster):
    cluster.channels["two"].scripted["submit"] = ["request lost"] * 10_000
    job = submit(cluster, "--", "sh", "-c", NOTES, settings="lease_s = 3")
    until(lambda: holds_cards(cluster.head))
    cluster.stop()
    until(lambda: not holds_cards(cluster.head))
    assert not runs(cluster)
    cluster.channels["two"].scripted.clear()
    cluster.start()
    assert (ended(cluster, job)["state"], runs(cluster)) == ("done", ["0", "1"])


def test_a_running_job_outlives_its_coordinator_and_its_agents(cluster):
    job = submit(cluster, *GATED, settings="lease_s = 3")
    journals = [node.home / "running/1.1.journal" for node in cluster.nodes.values()]
    until(lambda: all(path.exists() and "kept" in path.read_text() for path in journals))
    cluster.stop()
    for node in cluster.nodes.values():
        node.kill()
        node.start()
    cluster.start()
    cluster.head.open_gate()
    assert (ended(cluster, job)["state"], runs(cluster)) == ("done", ["0", "1"])


def test_a_lost_node_is_the_cause_and_its_part_is_ended_when_it_returns(cluster):
    job = submit(cluster, *GATED, settings="lost_after_s = 2")
    until(lambda: len(runs(cluster)) == 2)
    cluster.channels["two"].is_cut = True
    until(lambda: cluster.show(job)["state"] == "failed")
    assert "two has been out of reach" in cluster.show(job)["reason"]
    assert not holds_cards(cluster.head)
    cluster.channels["two"].is_cut = False
    ended(cluster, job)


@pytest.mark.parametrize("cause", ["limit", "urgent job"])
def test_all_parts_save_and_the_whole_is_queued_again(cluster, cause):
    flags = ("--time", "1h", "--requeue-at-limit") if cause == "limit" else ()
    job = submit(cluster, "--gpus", 2, "--checkpoint", "USR1", *flags, "--", sys.executable, "-c", SAVER)
    until(lambda: len(runs(cluster)) == 2)
    if cause == "limit":
        cluster.head.run("edit", job, "--time", round(cluster.show(job)["run_s"] + 100))
    else:
        cluster.nodes["two"].submit("--priority", 9, "--", "true")
    view = ended(cluster, job)
    assert (view["state"], len(view["attempts"])) == ("done", 2)
    assert sorted(path.name for path in cluster.head.work.glob("saved*")) == ["saved0", "saved1"]


def test_servers_take_no_card_and_end_with_the_workers(cluster):
    script = 'echo "$TF_CONFIG"; [ $GPUCO_ROLE = worker ] || { touch up; exec sleep 999; }; '
    script += "until [ -e up ]; do sleep 0.02; done"
    view = ended(cluster, job := submit(cluster, "--servers", 1, "--", "sh", "-c", script))
    assert view["state"] == "done"
    assert [(part["role"], len(part["gpus"])) for part in view["parts"]] == [
        ("worker", 1),
        ("worker", 1),
        ("server", 0),
    ]
    configs = [json.loads(line.partition("] ")[2]) for line in cluster.head.run("logs", job).stdout.splitlines()]
    assert [config["task"]["type"] for config in configs] == ["worker", "worker", "ps"]
    assert len({*configs[0]["cluster"]["worker"], *configs[2]["cluster"]["ps"]}) == 3


def test_an_sbatch_scripts_tasks_are_spread_over_its_nodes(cluster):
    (cluster.head.work / "job.sbatch").write_text(
        "#!/bin/bash\n#SBATCH --nodes=2 --ntasks=4 --gpus=4 --cpus-per-task=1\n"
        "echo $RANDOM $(srun -N1 -n1 hostname --ip-address) >> shared\n"
        "srun sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS/$SLURM_LOCALID/$SLURM_NODEID/$SLURM_NNODES >> ran'\n"
        "srun -n1 sh -c 'echo once >> ran'\n"
    )
    submitted = cluster.head.run("submit", "--cpus", 1, "job.sbatch")
    assert "whole script on each of its 2 nodes" in submitted.stderr
    assert ended(cluster, submitted.stdout.strip())["state"] == "done"
    assert runs(cluster) == ["0/4/0/0/2", "1/4/1/0/2", "2/4/0/1/2", "3/4/1/1/2", "once"]
    first, second = (cluster.head.work / "shared").read_text().splitlines()
    assert first == second
    assert (cluster.head.work / "slurm-1000000001.out").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--nodes", 3), "needs 3 nodes, and only 2"),
        (("--nodes", 2, "--gpus", 0.5), "whole cards"),
        (("--nodes", 2, "--node", "one"), "for a job on one node"),
        (("--nodes", 2, "--preemptible"), "cannot be paused"),
        (("--cluster", "--traffic", "1G"), "Add --nodes"),
    ],
)
def test_what_cannot_be_done_is_refused(cluster, flags, words):
    assert words in cluster.head.run("submit", *flags, "--", "true", status=2).stderr


def test_links_are_measured_and_traffic_is_learned(cluster, monkeypatch):
    monkeypatch.setattr(traffic, "MIN_WATCH_S", 0)
    monkeypatch.setattr(traffic, "MAX_WATCH_S", 0.1)
    (link,) = cluster.head.json("cluster", "measure")
    assert link["nodes"] == ["one", "two"]
    assert f"({link['gbit_s']:.3g} Gbit/s)" in cluster.head.run("why", until_started(cluster)).stdout
    until(lambda: "as measured" in cluster.head.run("why", until_started(cluster)).stdout)


def until_started(cluster):
    cluster.head.run("cancel", "--all", "--cluster", "--grace", 0)
    job = submit(cluster, *GATED)
    until(lambda: cluster.show(job)["started_at"])
    return job


def test_python_reaches_the_cluster_and_a_snapshot_follows_its_job(cluster, monkeypatch):
    monkeypatch.chdir(work := cluster.head.work)
    subprocess.run(["git", "init", "-q"], check=True)
    (work / "train.py").write_text("print('score=1')")
    client = gpuco.Client(cluster.head.home)
    jobs = [
        client.submit([sys.executable, "train.py"], snapshot=True, hold=True, group="pair", **place)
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


def test_a_part_that_only_lost_its_peer_is_not_the_first_cause(cluster):
    bystander = "echo 'RuntimeError: Connection closed by peer'; exit 1"
    script = f"[ $NODE_RANK = 0 ] && {{ {bystander}; }}; until [ -e go ]; do sleep 0.02; done; exit 3"
    job = submit(cluster, "--", "sh", "-c", script)
    until(lambda: "failed" in [part["state"] for part in cluster.show(job).get("parts", ())])
    cluster.head.open_gate()
    assert ended(cluster, job)["exit_code"] == 3


def test_an_urgent_job_takes_the_place_of_one_that_stands_by(cluster):
    cluster.nodes["two"].submit_gated("--gpus", 2, gate="free")
    low = submit(cluster, "--gpus", 2, "--priority", -5, *GATED)
    until(lambda: cluster.show(low)["remote_id"])
    urgent = submit(cluster, "--gpus", 2, "--", "true")
    until(lambda: cluster.show(urgent)["remote_id"])
    cluster.nodes["two"].open_gate("free")
    cluster.head.run("wait", urgent)


def test_nothing_is_kept_clear_for_a_job_whose_node_is_drained(cluster):
    cluster.nodes["two"].submit_gated("--gpus", 2)
    job = submit(cluster, "--gpus", 2, *GATED)
    until(lambda: cluster.show(job)["remote_id"])
    cluster.nodes["two"].run("drain")
    cluster.head.run("wait", *cluster.submit("--estimate", "10d", "--", "true"))


def test_an_edit_that_no_node_could_meet_is_refused(cluster):
    job = submit(cluster, "--gpus", "all", "--hold", "--", "true")
    assert "this node has 2" in cluster.head.run("edit", job, "--gpus", 3, status=2).stderr
    assert cluster.show(job)["request"]["gpus"] == 2
