"""Supervisors that say what is not so, are of an earlier release, or whose place the agent has to take."""

import pytest

ITS_CLOCK = ("phase", "why", "phase_uptime_s", "worked_s", "in_suspension_s")


def _forge(world, options, **facts):
    """Return the run of a job whose supervisor reports these facts. What is shown of it is then its user's lie."""
    world.oracle.check = lambda: None
    world.start(cards=1)
    run = world.run_of(job := world.submit(f"{options} -- train work=5000 prints=0"))
    world.run_for(10)
    run.supervisor._record({"phase_uptime_s": world.node.uptime_s(), "suspension_pid": run.process.pid} | facts)
    world.run_for(3)
    return job, run


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("options", ["", "--gpus 0", "--suspendable"])
@pytest.mark.parametrize("phase", ["preparing", "holding", "suspending", "suspended", "saving", "stopping", "ended"])
def test_no_forged_phase_ends_the_agent_or_outlasts_a_cancel(world, phase, options, is_killed):
    job, run = _forge(world, options, phase=phase, suspension_number=1)
    if is_killed:
        run.supervisor.kill()
        world.run_for(3)
    world.admin(f"cancel {job}")
    assert (world.wait(job, timeout_s=120)["state"], run.is_alive) == ("cancelled", False)


def test_a_job_that_only_says_that_it_saves_still_makes_way_for_a_reservation(world):
    _, run = _forge(world, "--checkpoint USR1", phase="saving")
    world.admin("reserve --maintenance --from +300s --for 1h --end-jobs")
    world.run_for(300)
    assert not run.is_alive


def test_a_job_that_is_not_suspendable_is_charged_whatever_it_says(world):
    job, _ = _forge(world, "", phase="suspended", suspension_number=1)
    world.run_for(360)
    assert (world.state(job), world.show(job)["gpu_hours"]) == ("running", pytest.approx(373 / 3600, rel=0.02))


def test_the_pauses_of_an_earlier_releases_job_do_not_count_against_its_limit(world):
    world.start(cards=1)
    job = world.submit("--priority -1 --estimate 1d --preemptible --vram 3G --time 600s -- train work=500 prints=0")
    world.run_for(20)
    world.submit("--vram 3G -- evaluate work=780")
    world.wait(job, "paused")
    world.wait(job, "running")
    world.crash_agent()
    supervisor = world.run_of(job).supervisor
    supervisor._tell = lambda facts, tell=supervisor._tell: tell({k: v for k, v in facts.items() if k not in ITS_CLOCK})
    supervisor._record({"is_preparing": False, "revision": 2})
    world.start_agent()
    assert world.wait(job)["state"] == "done"


def test_a_cancel_keeps_its_grace_period_when_the_supervisor_and_then_the_agent_go(world):
    run = world.run_of(job := world.submit("-- train work=5000 ignores=TERM"))
    world.run_for(30)  # until it has set its handlers
    world.gpuco(f"cancel {job} --grace 10m")
    world.run_for(5)
    run.supervisor.kill()
    world.run_for(5)
    world.restart_agent()
    world.run_for(500)
    assert run.is_alive
    assert world.wait(job, timeout_s=200)["state"] == "cancelled"


def test_a_job_keeps_the_grace_period_that_it_started_with(world):
    world.start("jobs.grace_s = 300")
    run = world.run_of(job := world.submit("--time 100s -- train work=5000 ignores=TERM"))
    world.reload("jobs.grace_s = 10")
    world.restart_agent()
    world.run_for(380)
    assert (run.is_alive, run.supervisor.was_killed) == (True, False)
    assert world.wait(job)["reason_code"] == "time_limit"


def test_a_job_that_has_lost_its_supervisor_says_so(world):
    world.run_of(job := world.submit("-- train work=500")).supervisor.kill()
    world.run_for(5)
    assert [each["code"] for each in world.show(job)["warnings"]] == ["supervisor_lost"]


def test_queue_and_why_say_that_a_job_is_ending(world):
    job = world.submit("--estimate 4h -- train work=5000 ignores=TERM")
    world.run_for(30)
    world.gpuco(f"cancel {job} --grace 10m")
    assert "cancelled; waiting for it to end" in world.gpuco("queue").out
    assert "is ending: cancelled" in world.gpuco(f"why {job}").out


def test_a_stopped_supervisor_does_not_hide_its_jobs_end(world):
    world.run_of(job := world.submit("-- train work=100")).supervisor.stall()
    assert world.wait(job, timeout_s=200)["state"] == "done"
