"""The hand-over between the coordinator and its nodes, over channels that lose, repeat and delay messages."""

import os

import pytest

from tests.support.cluster import FaultyChannel
from tests.support.live import GPUCO, as_version, until

SEEDS = int(os.environ.get("GPUCO_TEST_SEEDS", 2))
GATED = ("--", "sh", "-c", "echo $GPUCO_NODE >> ran; until [ -e go ]; do sleep 0.02; done")


def runs(cluster):
    path = cluster.head.work / "ran"
    return path.read_text().split() if path.exists() else []


def settle(cluster):
    """Wait until every late message has arrived, and no node has work left."""
    until(lambda: not any(channel.late for channel in cluster.channels.values()))
    until(lambda: not any(node.ask("queue") for node in cluster.nodes.values()))


@pytest.mark.parametrize("cluster", range(SEEDS), indirect=True)
def test_each_job_runs_once_and_its_true_outcome_comes_back(cluster):
    for channel in cluster.channels.values():
        channel.share = 0.5
    script = "echo {i} >> ran; exit $(({i} % 4 == 0))"
    cluster.submit("--array", "1-24", "--keep-going", "--", "sh", "-c", script)
    until(lambda: len(runs(cluster)) >= 8)
    cluster.stop()
    cluster.start()
    jobs = cluster.ask("wait", all_mine=True)
    settle(cluster)
    assert sorted(map(int, runs(cluster))) == list(range(1, 25))
    assert [job["state"] for job in jobs] == ["done", "done", "done", "failed"] * 6
    faults = {fault for each in cluster.channels.values() for request, fault in each.faults if request == "submit"}
    assert len(faults) > 3


def test_every_fault_of_a_hand_over_makes_one_job(cluster):
    channel = cluster.channels["two"]
    for count, fault in enumerate(FaultyChannel.FAULTS, 1):
        channel.scripted["submit"] = [fault]
        cluster.head.run("wait", *cluster.submit("--node", "two", "--", "sh", "-c", "echo x >> ran"))
        cluster.nodes["two"].ask("clean", jobs=[str(count)])  # a late copy must not need the job's record
        settle(cluster)
        assert (len(runs(cluster)), channel.faults["submit", fault]) == (count, 1)


def test_a_cancel_reaches_the_node_through_losses(cluster):
    cluster.channels["two"].scripted["cancel"] = ["request lost", "reply lost", "late copy"]
    (job,) = cluster.submit("--node", "two", *GATED)
    until(lambda: runs(cluster))
    cluster.ask("cancel", jobs=[job], grace_s=0)
    assert cluster.ask("wait", jobs=[job])[0]["state"] == "cancelled"
    assert cluster.nodes["two"].states() == ["cancelled"]


def test_a_failure_comes_back_although_the_node_removed_the_job_while_out_of_reach(cluster):
    (job,), node = cluster.submit("--node", "two", *GATED[:-1], f"{GATED[-1]}; exit 3"), cluster.nodes["two"]
    until(lambda: runs(cluster) and cluster.show(job)["started_at"])
    cluster.channels["two"].is_cut = True
    until(lambda: cluster.show(job)["reason_code"] == "out_of_reach")
    cluster.head.open_gate()
    node.ended(1)
    assert node.ask("clean", jobs=["1"])["removed"] == [1]
    cluster.channels["two"].is_cut = False
    (view,) = cluster.ask("wait", jobs=[job])
    assert (view["state"], view["exit_code"], view["reason_code"]) == ("failed", 3, "exit_code")


def test_a_job_that_was_moved_off_a_lost_node_is_cancelled_there_when_it_is_back(cluster):
    (job,) = cluster.submit("--move-after", 1, *GATED)
    (first,) = until(lambda: runs(cluster))
    cluster.channels[first].is_cut = True
    until(lambda: len(runs(cluster)) == 2)
    cluster.channels[first].is_cut = False
    until(lambda: cluster.nodes[first].states() == ["cancelled"])
    cluster.head.open_gate()
    (view,) = cluster.ask("wait", jobs=[job])
    assert (view["state"], view["node"]) == ("done", runs(cluster)[1])


def test_cards_name_the_clusters_jobs_by_their_ids_there(cluster):
    cluster.nodes["two"].submit_gated()
    (job,) = cluster.submit("--node", "two", *GATED)
    reasons = {"running job two:1", f"running job {job}", "free"}
    until(lambda: {card["reason"] for card in cluster.ask("gpus")} == reasons)


def test_a_node_whose_agent_is_of_another_version_is_out_of_reach_until_that_is_restarted(cluster):
    node = cluster.nodes["two"]
    (job,) = cluster.submit("--node", "two", "--hold", "--", "true")
    node.kill()
    node.program = as_version("0.0.9")
    node.start()
    until(lambda: "its agent runs gpuco 0.0.9" in (cluster.ask("nodes")[1]["problem"] or ""))
    cluster.head.run("release", job)
    node.program = [GPUCO]
    node.run("agent", "--stop")
    node.start()
    cluster.head.run("wait", job)


def test_the_clusters_queue_can_be_listed_for_one_user(cluster):
    (job,) = cluster.submit("--hold", "--", "true")
    local = cluster.nodes["two"].submit("--hold", "--", "true")
    listed = cluster.head.json("queue", "--cluster", "--user", cluster.show(job)["user"])
    assert [each["id"] for each in listed] == [job, f"two:{local}"]
    assert cluster.head.json("queue", "--cluster", "--user", "nobody") == []
