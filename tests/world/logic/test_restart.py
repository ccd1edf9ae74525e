"""What a new agent makes of the jobs that it finds."""

import pytest

ENDLESS = "-- train work=inf"


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_new_agent_adopts_running_jobs_and_reports_those_that_ended(world, how):
    early, late = (world.run_of(world.submit(f"-- train {words}")) for words in ("work=10 exit=7", "work=100"))
    world.submit("--gpus 2 -- tune work=2")
    getattr(world.node.agent, how)()
    world.run_for(30)
    world.start_agent()
    ended = world.wait(1)
    assert (ended["state"], ended["exit_code"]) == ("failed", 7)
    assert world.node.world_time(ended["ended_at"]) == pytest.approx(early.ended_at, abs=0.1)
    assert [job["state"] for job in world.gpuco("queue --json").json] == ["running", "queued"]
    world.gpuco("wait 2 3")
    assert world.runs_of(2) == [late]


def test_an_adopted_job_can_be_cancelled_and_a_time_limit_needs_no_agent(world):
    world.submit(ENDLESS)
    timed = world.run_of(world.submit(f"--time 80s {ENDLESS}"))
    world.crash_agent()
    world.until(lambda: not timed.is_alive, timeout_s=81)
    world.start_agent()
    world.gpuco("cancel 1")
    assert world.wait(1)["state"] == "cancelled"
    assert "time limit" in world.wait(2)["reason"]


def test_after_a_reboot_the_job_has_failed_and_the_queue_goes_on(world):
    world.run_of(world.submit(f"--gpus all {ENDLESS}"))
    waiting = world.submit("-- tune work=2")
    world.node.reboot()
    world.start_agent()
    job = world.wait(1)
    assert (job["state"], job["exit_code"], job["reason"]) == ("failed", None, "the machine rebooted while it ran")
    assert world.wait(waiting)["state"] == "done"


@pytest.mark.parametrize("outage_s", [45, 100])
def test_a_shared_card_is_charged_in_full_after_one_of_its_jobs_has_ended_unseen(world, outage_s):
    world.start(cards=1)
    jobs = [world.submit(f"--gpus 0.4 -- train work={work} load=light") for work in (20, 70)]
    world.wait(jobs[1], "running")
    world.crash_agent()
    world.run_for(outage_s)
    world.start_agent()
    world.wait(jobs[1])
    charged_s = world.admin("stats --json").json["node"][0]["gpu_s"]
    assert charged_s == pytest.approx(world.run_of(jobs[1]).ended_at - world.run_of(jobs[0]).launched_at, abs=0.1)
