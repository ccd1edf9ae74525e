"""The order in which jobs start, and what users are told of it."""

import re
from pathlib import Path

import pytest

from gpuco.queue.intake import WINDOW

NOTICE = "do not start in the order of submission"


def test_the_first_submit_that_can_be_overtaken_says_so_and_no_later_one(world):
    world.start(cards=1)
    at_once, waits, next_one = (world.gpuco("submit -- train") for _ in range(3))
    assert [NOTICE in result.err for result in (at_once, waits, next_one)] == [False, True, False]
    assert waits.out == "2\n"
    world.restart_agent()
    assert NOTICE not in world.gpuco("submit -- train").err


def test_a_queue_that_keeps_the_order_gives_no_such_notice(world):
    world.start('policy = "fifo"', cards=1).submit("-- train")
    assert NOTICE not in world.gpuco("submit -- train").err


def test_queue_why_and_plan_give_a_range_for_the_start(world):
    world.start(cards=1).submit("--estimate 10h -- train")
    waiting = world.submit("-- tune")
    for job in (world.gpuco("queue --json").json[-1], world.gpuco(f"why --json {waiting}").json, world.show(waiting)):
        assert job["expected_start_low_at"] < job["expected_start_at"] < job["expected_start_high_at"]
    row = world.gpuco("plan --json").json["jobs"][-1]
    assert row["start_low_at"] < row["start_at"] < row["start_high_at"]
    for line in ("queue", f"why {waiting}", "plan"):
        assert re.search(r"\(\d+h to \d+h\)", world.gpuco(line).out)


@pytest.mark.parametrize("has_twin", [False, True], ids=["alone", "behind its like in a full group"])
def test_a_job_far_down_a_long_sweep_starts_if_it_alone_can(world, has_twin):
    world.start(cards=1)
    command = "-- train work=20 load=light --size"
    world.wait(world.submit(f"{command} known"))
    world.submit("--vram 3G --class light -- evaluate work=inf load=light")
    if has_twin:
        world.submit("--gpus 0 --group full --max-running 1 -- serve work=inf")
        world.submit(f"--group full {command} known")
    sizes = ",".join([*(f"new{number}" for number in range(2 * WINDOW)), "known"])
    last = world.gpuco(f"submit --param s={sizes} {command} {{s}}").ids[-1]
    assert world.wait(last, timeout_s=120)["state"] == "done"
    assert world.state(last - 1) == "queued"


def test_a_job_stays_overdue_when_the_agent_is_restarted(world):
    world.start(policy='extends = "balanced"\n[order]\nmax_multi_gpu_overtakes = 1\n')
    world.submit("--estimate 1h -- serve work=3600")
    wide = world.submit("--gpus 2 -- train")
    assert world.wait(world.submit("-- evaluate work=2"), timeout_s=30)["state"] == "done"
    long_job = world.submit("--estimate 1d -- tune")
    world.node.agent.stop()
    world.start_agent()
    assert f"reserved for job {wide}" in world.show(long_job)["reason"]
    assert "overdue, so it goes next" in world.gpuco(f"why {wide}").out


def test_a_job_that_is_saving_gets_no_second_signal_from_the_next_agent(world):
    world.start(cards=1, system=False)
    run = world.run_of(saver := world.submit("--checkpoint USR1 --estimate 5d -- train work=200 saves=USR1 save=60"))
    world.run_for(10)
    urgent = world.submit("--priority 5 -- evaluate work=2")
    world.until(lambda: run.signals)
    world.restart_agent()
    assert world.show(urgent)["reason"] == f"waiting for job {saver} to checkpoint and exit for it"
    world.gpuco("wait --all")
    assert (run.signal_names, run.has_saved) == (["SIGUSR1"], True)
    assert world.show(urgent)["ended_at"] <= world.show(saver)["attempts"][1]["started_at"]


def test_a_broken_policy_file_keeps_nobody_from_the_others(world):
    (folder := Path(world.node.home.config_dir, "profiles/policies")).mkdir(parents=True)
    (folder / "broken.toml").write_text("[order]\nageing = inf\n")
    answer = world.admin("policy --json fifo").json
    assert (answer["policy"], "order.ageing" in answer["policies"]["broken"]) == ("fifo", True)
