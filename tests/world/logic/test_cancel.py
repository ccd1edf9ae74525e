"""Grace periods, and cancels of jobs that wait."""

import pytest

STUBBORN = "-- train work=inf ignores=TERM"


def test_a_job_that_ignores_sigterm_is_killed_after_the_grace_period(world):
    run = world.run_of(job := world.submit(STUBBORN))
    world.run_for(10)
    asked_at = world.gpuco(f"cancel {job}").began_at
    assert (world.wait(job)["state"], world.show(job)["signal"]) == ("cancelled", "SIGKILL")
    assert run.ended_at - asked_at == pytest.approx(10, abs=0.1)
    world.gpuco(f"wait {job}", status=1)


def test_a_second_cancel_can_shorten_the_grace_period(world):
    job = world.submit(STUBBORN)
    world.run_for(10)
    world.gpuco(f"cancel --grace 1d {job}")
    world.run_for(60)
    assert world.state(job) == "running"
    world.gpuco(f"cancel --grace 0 {job}")
    assert world.wait(job, timeout_s=2)["state"] == "cancelled"


def test_a_queued_job_is_cancelled_without_running_and_a_wrong_id_cancels_nothing(world):
    world.submit("--gpus all -- train")
    world.submit("-- tune")
    assert "no job 9" in world.gpuco("cancel 2 9", status=2).err
    assert world.state(2) == "queued"
    world.gpuco("cancel @")
    world.gpuco("wait 1")
    assert "had already ended" in world.gpuco("cancel 1").out
    jobs = world.gpuco("queue --all --json").json
    assert [(job["state"], len(job["attempts"])) for job in jobs] == [("done", 1), ("cancelled", 0)]
    assert not world.runs_of(2)


def test_a_job_that_ignores_sigterm_is_killed_after_its_time_limit_and_the_next_runs(world):
    world.submit(f"--gpus all --time 30s {STUBBORN}")
    assert world.wait(world.submit("-- tune work=2"))["state"] == "done"
    job = world.show(1)
    assert (job["state"], job["reason"], job["signal"]) == ("failed", "reached its time limit of 30 s", "SIGKILL")
    assert job["run_s"] == pytest.approx(40, abs=0.2)
