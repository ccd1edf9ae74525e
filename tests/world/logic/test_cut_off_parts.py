"""A part that is cut off ends itself, so no two runs of a job across nodes overlap. The oracle checks that too."""

import pytest

from gpuco.cluster.coordinator import lost_parts
from tests.world.logic.test_gangs import LONG, ended, running_parts, start, submit
from tests.world.oracle import ViolationError

LIMIT_S, GRACE_S = 6, 2
STUBBORN = f"{LONG} ignores=TERM"


@pytest.fixture
def three(world):
    """Three nodes, so that a job on two of them can run again without either."""
    world.start(f"jobs.grace_s = {GRACE_S}\ncluster.lost_after_s = {LIMIT_S}", nodes=3, cards=1, system=False)
    return world


def unplug(world, machine):
    machine.channel.cut()
    world.datagrams.cut_off(machine)


def test_a_node_that_only_the_head_cannot_reach_fails_no_job(three):
    first, second = running_parts(three, job := submit(three, LONG))
    second.machine.channel.cut()
    second.machine.agent.stop()
    three.run_for(4 * LIMIT_S)
    three.head.restart()
    three.run_for(4 * LIMIT_S)
    assert (three.show(job)["reason_code"], first.signals, second.signals) == ("out_of_reach", [], [])
    first.finish(), second.finish()
    three.run_for(4 * LIMIT_S)
    second.machine.agent.start()
    second.machine.channel.mend()
    assert three.wait(job)["state"] == "done"


@pytest.mark.parametrize("asked", ["--retries 1", "retry"])
def test_a_part_that_is_cut_off_ends_itself_before_the_job_runs_again(three, asked):
    _, cut_off = running_parts(three, job := submit(three, f"{asked.removeprefix('retry')} {STUBBORN}"))
    unplug(three, cut_off.machine)
    three.until(lambda: not cut_off.is_alive, timeout_s=LIMIT_S + GRACE_S + 1)
    if asked == "retry":
        assert f"{cut_off.machine.name} has been out of reach" in three.wait(job, "failed")["reason"]
        three.gpuco(f"retry {job}")
    assert three.wait(job, "queued")["reason_code"] == "part_is_ending"
    three.head.restart()
    three.run_for(LIMIT_S + GRACE_S)
    assert len(three.runs) == 2
    three.until(lambda: len(three.runs) == 4, timeout_s=120)


def test_so_does_a_part_of_a_labs_job(world):
    world.start_lab(f"cluster.lost_after_s = {LIMIT_S}")
    _, cut_off = running_parts(world, job := submit(world, f"--retries 1 {LONG}"))
    unplug(world, cut_off.machine)
    assert world.wait(job, "queued")["reason_code"] == "part_is_ending"
    assert not cut_off.is_alive


def test_parts_that_lose_each_other_end_without_the_head_and_say_why(world):
    start(world, f"lost_after_s = {LIMIT_S}")
    parts = running_parts(world, job := submit(world, LONG))
    world.head.kill()
    world.datagrams.cut_off(parts[1].machine)
    world.run_for(LIMIT_S - 3)
    assert [part.signals for part in parts] == [[], []]
    world.until(lambda: not world.living_runs, timeout_s=5)
    world.head.start()
    assert "it heard nothing from part" in ended(world, job)["reason"]


@pytest.mark.parametrize("told_by", ["the part", "the head"])
def test_a_part_that_has_finished_leaves_the_others_alone(world, told_by):
    start(world, f"lost_after_s = {LIMIT_S}")
    slow, quick = running_parts(world, job := submit(world, LONG))
    world.head.kill() if told_by == "the part" else world.datagrams.lost_words.add("finished")
    quick.finish()
    world.run_for(5 * LIMIT_S)
    slow.finish()
    world.head.start() if told_by == "the part" else None
    assert (ended(world, job)["state"], slow.signals) == ("done", [])


def test_a_long_save_outlasts_the_other_parts(world):
    start(world, "lost_after_s = 5")
    saver, other = running_parts(world, job := submit(world, f"{LONG} saves=TERM save=30 writes=1"))
    other.fail(3)
    assert (ended(world, job)["exit_code"], saver.has_saved) == (3, True)


def test_a_failure_ends_the_other_parts_while_the_head_is_down(world):
    start(world, f"lost_after_s = {LIMIT_S}")
    other, failing = running_parts(world, job := submit(world, LONG))
    world.head.kill()
    failing.fail(3)
    world.until(lambda: not other.is_alive, timeout_s=LIMIT_S + 2)
    world.head.start()
    assert ended(world, job)["exit_code"] == 3


@pytest.mark.parametrize("deaf", [["ws1"], ["ws1", "ws2"]])
def test_a_firewall_ends_no_job(world, deaf):
    start(world, "lost_after_s = 5")
    world.datagrams.deaf = {world.nodes[name] for name in deaf}
    quick, slow = running_parts(world, job := submit(world, LONG))
    world.head.kill()
    quick.finish()
    world.run_for(20)
    slow.finish()
    world.head.start()
    assert ended(world, job)["state"] == "done"


@pytest.mark.parametrize("remedy", ["it returns", "forget"])
def test_without_heartbeats_the_job_waits_for_its_lost_node_and_keeps_no_other_waiting(three, remedy):
    three.datagrams.deaf = set(three.nodes.values())
    job, twin = three.gpuco(f"submit --nodes 2 --retries 1 --array 1-2 {LONG} index={{i}}").ids
    _, cut_off = running_parts(three, job)
    cut_off.machine.channel.cut()
    for part in running_parts(three, twin):
        part.finish()
    three.run_for(65)
    assert f"gpuco cluster forget {cut_off.machine.name}" in three.show(job)["reason"]
    assert (cut_off.is_alive, len(three.runs_of(job))) == (True, 2)
    if remedy == "forget":
        cut_off.kill()
        three.gpuco(f"cluster forget {cut_off.machine.name}")
    else:
        cut_off.machine.channel.mend()
    three.until(lambda: len(three.runs_of(job)) == 4, timeout_s=30)


def test_a_part_whose_supervisor_is_killed_is_ended_by_its_agent(three):
    _, cut_off = running_parts(three, submit(three, STUBBORN))
    unplug(three, cut_off.machine)
    cut_off.supervisor.kill()
    three.until(lambda: not cut_off.is_alive, timeout_s=GRACE_S + 2)


def test_a_supervisor_that_wakes_too_late_kills_its_part_whatever_it_finds_in_its_socket(three):
    _, asleep = running_parts(three, submit(three, STUBBORN))
    asleep.machine.channel.cut()
    asleep.supervisor.stall(can_be_woken=False)
    three.run_for(LIMIT_S + GRACE_S + 5)
    asleep.supervisor.wake()
    three.until(lambda: not asleep.is_alive, timeout_s=1)


def test_the_oracle_sees_two_runs_overlap(three, monkeypatch):
    monkeypatch.setattr(lost_parts, "jobs_kept_back", lambda *_: {})
    three.datagrams.deaf = set(three.nodes.values())
    running_parts(three, submit(three, f"--retries 1 {LONG}"))[1].machine.channel.cut()
    with pytest.raises(ViolationError, match=r"began while run 1 .* was alive"):
        three.run_for(60)
