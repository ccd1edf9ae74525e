"""The hand-over between the coordinator and its nodes, over channels that lose, repeat and delay messages."""

import os

import pytest

from tests.world.fakes.cluster import FAULTS, LATEST_S

SEEDS = int(os.environ.get("GPUCO_TEST_SEEDS", 2))


def start(world):
    """Return the channel to the second node."""
    return world.start(nodes=2, system=False).nodes["ws2"].channel


def states_on(world, node):
    return [job["state"] for job in world.gpuco("queue --all --json", node=node).json]


def settle(world):
    """Let every late message arrive, and check that no node has work left."""
    world.run_for(LATEST_S + 5)
    assert [world.gpuco("queue --json", node=node).json for node in world.nodes] == [[], []]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_job_runs_once_and_its_true_outcome_comes_back(world, seed):
    world.seed = seed
    start(world)
    channels = [node.channel for node in world.nodes.values()]
    for channel in channels:
        channel.disturb(0.5)
    jobs = world.gpuco(
        "submit --cluster --keep-going --param n=1..6 --param code=0,0,0,1 -- train work=2 exit={code}"
    ).ids
    world.until(lambda: len(world.runs) >= 8)
    world.head.restart()
    assert [world.wait(job)["state"] for job in jobs] == ["done", "done", "done", "failed"] * 6
    settle(world)
    assert [len(world.runs_of(job)) for job in jobs] == [1] * 24
    assert len({fault for channel in channels for request, fault in channel.faults if request == "submit"}) > 3


def test_every_fault_of_a_hand_over_makes_one_job(world):
    channel = start(world)
    for count, fault in enumerate(FAULTS, 1):
        channel.scripted["submit"] = [fault]
        assert world.wait(world.submit("--node ws2 -- train setup=0 work=1"))["state"] == "done"
        world.gpuco(f"clean {count}", node="ws2")  # a late copy must not need the job's record
        settle(world)
        assert (len(world.runs), channel.faults["submit", fault]) == (count, 1)


def test_a_cancel_reaches_the_node_through_losses(world):
    start(world).scripted["cancel"] = ["request lost", "reply lost", "late copy"]
    world.run_of(job := world.submit("--node ws2 -- train work=5000"))
    world.gpuco(f"cancel --grace 0 {job}")
    assert world.wait(job, timeout_s=120)["state"] == "cancelled"
    assert states_on(world, "ws2") == ["cancelled"]


def test_a_failure_comes_back_although_the_node_removed_the_job_while_out_of_reach(world):
    channel = start(world)
    world.run_of(job := world.submit("--node ws2 -- train work=10 exit=3"))
    world.run_for(1)
    channel.cut()
    world.run_for(30)
    assert world.show(job)["reason_code"] == "out_of_reach"
    assert world.gpuco("clean 1 --json", node="ws2").json["removed"] == [1]
    channel.mend()
    view = world.wait(job, timeout_s=60)
    assert (view["state"], view["exit_code"], view["reason_code"]) == ("failed", 3, "exit_code")


def test_a_job_that_was_moved_off_a_lost_node_is_cancelled_there_when_it_is_back(world):
    start(world)
    first = world.run_of(job := world.submit("--cluster --move-after 1s -- train work=5000")).machine
    first.channel.cut()
    world.until(lambda: len(world.runs_of(job)) == 2, timeout_s=100)
    first.channel.mend()
    world.until(lambda: not first.living_runs, timeout_s=60)
    world.run_for(1)
    assert states_on(world, first.name) == ["cancelled"]
    world.run_of(job).finish()
    view = world.wait(job)
    assert (view["state"], view["node"]) == ("done", world.run_of(job).machine.name)
    assert view["node"] != first.name


def test_cards_name_the_clusters_jobs_by_their_ids_there(world):
    start(world)
    world.submit("-- tune", node="ws2")
    job = world.submit("--node ws2 -- train")
    world.run_for(10)
    reasons = {card["reason"] for card in world.gpuco("gpus --cluster --json").json}
    assert reasons == {"running job ws2:1", f"running job {job}", "free"}


def test_the_clusters_queue_can_be_listed_for_one_user(world):
    start(world)
    job, local = world.submit("--cluster --hold -- train"), world.submit("--hold -- train", node="ws2")
    assert [each["id"] for each in world.gpuco("queue --cluster --user ada --json").json] == [job, f"ws2:{local}"]
    assert world.gpuco("queue --cluster --user bob --json").json == []
