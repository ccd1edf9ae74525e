"""How far into the cluster's line the head looks, and which nodes it asks."""

from gpuco.cluster.placement import line_search, recent_bids
from tests.world import terminal


def test_a_job_is_placed_although_nobody_looks_at_the_queue(world):
    world.start(nodes=2, system=False)
    with world.logged_in("ada"):
        assert terminal.run(["submit", "--cluster", "--at", "5s", "--", "train"])[0] == 0
    world.timeline.run(10.0)
    assert len(world.runs) == 1


def test_of_many_nodes_a_busy_one_is_asked_in_its_turn_and_a_free_one_at_once(world, monkeypatch):
    monkeypatch.setattr(recent_bids, "NODES_RENEWED_PER_S", 0.1)
    world.start(nodes=2, cards=1, system=False)
    busy = [world.run_of(world.submit(f"--node {node} --exclusive -- tune work=5000")) for node in world.nodes]
    _, behind = [world.submit(f"--node {node} --exclusive -- train work=5000") for node in world.nodes]
    world.run_for(25)
    asked = world.nodes["ws2"].channel.faults
    before = asked["bids", None]
    world.run_for(20)
    assert 1 <= asked["bids", None] - before <= 4
    busy[1].finish()
    world.until(lambda: world.runs_of(behind), timeout_s=5)


def test_an_idle_card_goes_to_a_job_far_behind_the_front_and_busy_nodes_are_not_asked_about_it(world, monkeypatch):
    monkeypatch.setattr(line_search, "FRONT_BIDS", 48)
    world.start(nodes=2, cards=1, system=False)
    world.run_of(world.submit("--node ws1 --exclusive -- tune work=5000"))
    world.admin("drain", node="ws2")
    for number in range(1, 31):
        world.submit(f"--node ws1 --time {number}h -- train")
    last = world.submit("--cluster --priority -99 -- evaluate work=5000")
    world.run_for(5)
    assert world.show(last)["reason_code"] == "its_turn"
    world.admin("resume", node="ws2")
    world.until(lambda: world.runs_of(last), timeout_s=5)
