"""A job is suspended to lend its card, and comes back."""

import dataclasses

import pytest

LARGE = "vram=8000 prints=0"  # two do not fit on a card


def start_long_job(world, options="", config=""):
    if not world.nodes:
        world.start(config, cards=1, system=False)
    job = world.submit(f"--suspendable {options} -- train work=3000 {LARGE}")
    world.run_for(70)
    return job


def submit_urgent(world, work_s=60):
    return world.submit(f"--priority 1 -- evaluate work={work_s} {LARGE}")


def finish(world, job):
    """Let it come to the end of its work at once, and return its JSON."""
    world.run_of(job).done_s = world.run_of(job).behaviour.work
    return world.wait(job)


def test_a_short_job_borrows_the_card_and_every_view_says_so(world):
    long = start_long_job(world, "--estimate 3d")
    short = world.submit(f"--estimate 5m -- evaluate work=100 {LARGE}")
    world.until(lambda: world.runs_of(short) and world.run_of(short).held_mib == 8000)
    assert (world.show(long)["state"], world.show(long)["is_suspended"]) == ("paused", True)
    assert (world.run_of(long).state, world.run_of(long).process.is_stopped) == ("suspended", True)
    assert f"suspended to let job {short} run" in world.gpuco("queue --json").json[0]["reason"]
    assert f"is suspended to let job {short} run" in world.gpuco(f"why {long}").out
    for command in ("queue", "status", f"show {long}"):
        assert ("suspended" in (text := world.gpuco(command).out), "paused" in text) == (True, False)
    assert "suspended; back in" in world.gpuco("plan").out
    assert world.gpuco("gpus --json").json[0]["reason"] == f"running job {short}, with job {long} suspended"
    assert world.wait(short)["state"] == "done"
    job = finish(world, long)
    assert (job["state"], len(job["attempts"]), job["shared_s"], job["warnings"]) == ("done", 1, None, [])
    assert job["gpu_hours"] * 3600 == pytest.approx(job["run_s"] - job["suspended_s"], abs=1)


def test_time_suspended_counts_against_no_limit(world):
    long = start_long_job(world, "--time 1d")
    world.wait(urgent := submit_urgent(world, work_s=400), "running")
    world.gpuco(f"edit {long} --time 200s")
    world.run_for(300)
    assert world.state(long) == "paused"
    assert world.wait(urgent)["state"] == "done"
    job = world.wait(long)
    assert (job["reason_code"], job["run_s"] > 600) == ("time_limit", True)
    assert world.run_of(long).running_s() == pytest.approx(200, abs=1)


def test_a_suspended_job_can_be_cancelled_and_its_borrower_runs_on(world):
    long = start_long_job(world)
    world.wait(urgent := submit_urgent(world), "running")
    world.gpuco(f"cancel {long}")
    assert (world.wait(long)["state"], world.wait(urgent)["state"]) == ("cancelled", "done")


@pytest.mark.parametrize("cuda", ["running", "locked"], ids=["before the driver acts", "during the move"])
@pytest.mark.parametrize("phase", ["suspending", "restoring"])
@pytest.mark.parametrize("away_s", [0, 30])
def test_an_agent_that_is_killed_at_any_step_loses_nothing(world, phase, cuda, away_s):
    run = world.run_of(long := start_long_job(world))
    cuda = "checkpointed" if (phase, cuda) == ("restoring", "running") else cuda
    urgent = submit_urgent(world, work_s=10)
    world.until(lambda: (run.supervisor.phase, run.cuda) == (phase, cuda), timeout_s=100)
    world.crash_agent()
    world.run_for(away_s)
    world.start_agent()
    jobs = world.wait(urgent), finish(world, long)
    assert [(job["state"], len(job["attempts"])) for job in jobs] == [("done", 1)] * 2


def assert_its_kind_is_not_suspended_again(world):
    world.node.agent.stop()
    world.start_agent()
    again = start_long_job(world)
    urgent = submit_urgent(world)
    world.run_for(30)
    assert (world.show(urgent)["reason_code"], world.state(again)) == ("card_blocked", "running")
    assert world.run_of(again).supervisor.phase == "running"


@pytest.mark.parametrize(
    ("change", "said"), [({"driver": "refuses"}, "not supported"), ({"move": 30}, "did not answer")]
)
def test_a_suspension_that_fails_or_times_out_is_reported_and_the_kind_is_not_tried_again(world, change, said):
    run = world.run_of(long := start_long_job(world, config="suspension.move_timeout_s = 20"))
    run.behaviour = dataclasses.replace(run.behaviour, **change)
    urgent = submit_urgent(world, work_s=5)
    world.run_for(60)
    (warning,) = world.show(long)["warnings"]
    assert (warning["code"], said in warning["text"]) == ("suspension_failed", True)
    assert (world.state(long), run.state, world.state(urgent)) == ("running", "running", "queued")
    assert (finish(world, long)["state"], world.wait(urgent)["state"]) == ("done", "done")
    assert_its_kind_is_not_suspended_again(world)


@pytest.mark.parametrize(
    ("driver", "said"), [("cannot-restore", "internal error"), ("hangs-in-restore", "did not answer")]
)
def test_a_restore_that_fails_or_times_out_ends_the_job_and_the_kind_is_not_tried_again(world, driver, said):
    run = world.run_of(long := start_long_job(world, config="suspension.move_timeout_s = 20"))
    world.wait(urgent := submit_urgent(world, work_s=10), "running")
    run.behaviour = dataclasses.replace(run.behaviour, driver=driver)
    job = world.wait(long)
    assert (job["state"], job["reason_code"], said in job["reason"]) == ("failed", "not_restored", True)
    assert world.wait(urgent)["state"] == "done"
    assert_its_kind_is_not_suspended_again(world)


def test_only_a_job_on_one_gpu_can_be_suspendable(world):
    assert "one GPU" in world.gpuco("submit --suspendable --gpus 0 -- train", status=2).err


def test_a_failed_trial_counts_for_the_whole_node_until_it_reboots(world):
    world.start(cards=1, system=False).node.restores = False
    long = start_long_job(world)
    world.node.restores = True
    world.restart_agent()
    urgent = submit_urgent(world)
    world.run_for(100)
    assert (world.state(urgent), finish(world, long)["state"]) == ("queued", "done")
    assert "no job is suspended, since a trial" in world.gpuco("submit --hold --suspendable -- tune").err
    world.wait(urgent)
    world.node.reboot()
    world.start_agent()
    long = start_long_job(world)
    world.wait(submit_urgent(world), "running", timeout_s=60)


def test_a_trial_that_has_passed_is_not_made_again_until_a_reboot(world):
    def trial_of_next_job():
        world.wait(job := world.submit("--suspendable -- train work=5"))
        return world.run_of(job).supervisor.trial

    world.start(cards=1, system=False)
    assert [trial_of_next_job(), trial_of_next_job()] == ["passed", None]
    world.restart_agent()
    assert trial_of_next_job() is None
    world.node.reboot()
    world.start_agent()
    assert trial_of_next_job() == "passed"


def test_resume_has_a_failed_trial_made_again_though_its_journal_is_read_once_more(world):
    world.start(cards=1, system=False).node.restores = False
    first = start_long_job(world)
    world.node.restores = True
    assert "tried again" not in world.gpuco("resume 0").out
    assert "tried again" in world.gpuco("resume").out
    world.restart_agent()
    finish(world, first)
    assert world.run_of(start_long_job(world)).supervisor.trial == "passed"
    world.wait(submit_urgent(world), "running", timeout_s=60)


def test_a_job_that_leaves_no_margin_for_its_return_is_not_suspended(world):
    world.start(cards=1, system=False)
    long = world.submit("--suspendable -- train work=3000 vram=11500 prints=0")
    world.run_for(70)
    urgent = submit_urgent(world)
    world.run_for(100)
    assert (world.state(urgent), world.state(long), world.show(long)["warnings"]) == ("queued", "running", [])
