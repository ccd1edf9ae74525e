"""Where two features meet in one attempt."""

import pytest

LONG = "--priority -1 --estimate 1d"
ONE_OF_ITS_SIZE = "vram=8000 prints=0"  # two do not fit on a card


def _paused_job(world, options="", urgent_work_s=780):
    """Return a job that has been paused for an urgent one, after 20 s of work."""
    job = world.submit(f"{LONG} --preemptible --vram 3G {options} -- train work=5000 prints=0")
    world.run_for(20)
    world.submit(f"--vram 3G -- evaluate work={urgent_work_s}")
    world.wait(job, "paused", timeout_s=30)
    return job


def test_a_cancel_of_a_job_that_saves_for_a_reservation_outlasts_a_crash(world):
    world.start("jobs.grace_s = 60", cards=1)
    job = world.submit("--time 1h --requeue-at-limit -- train work=5000 saves=TERM save=30")
    world.run_for(10)
    world.admin("reserve --maintenance --from +100s --for 60s --end-jobs")
    run = world.run_of(job)
    world.until(lambda: run.signals)
    world.gpuco(f"cancel {job}")
    world.restart_agent()
    world.run_for(400)
    assert (world.state(job), world.runs_of(job), run.has_saved) == ("cancelled", [run], True)


@pytest.mark.parametrize("has_room_in_journals", [True, False])
@pytest.mark.parametrize("crashes", [True, False])
def test_a_cancel_on_a_full_disk_is_final_or_refused(world, has_room_in_journals, crashes):
    job = world.submit("--retries 1 -- train work=20 exit=1")
    run = world.run_of(job)
    world.run_for(5)
    world.node.disk.fill(has_room_in_journals)
    world.until(lambda: not run.is_alive)
    world.run_for(3)
    cancel = world.gpuco(f"cancel {job}", status=None)
    if crashes:
        world.crash_agent()
    world.node.disk.make_room()
    world.start_agent()
    world.run_for(100)
    if cancel.status:
        assert "disk" in cancel.err
    else:
        assert world.runs_of(job) == [run]
        assert world.state(job) in ("cancelled", "failed")


@pytest.mark.parametrize("can_be_woken", [True, False])
def test_a_supervisor_that_stalls_in_a_suspension_does_not_restore_under_the_borrower(world, can_be_woken):
    world.start(cards=1)
    lender = world.submit(f"{LONG} --suspendable -- train work=300 {ONE_OF_ITS_SIZE}")
    world.run_for(70)
    supervisor = world.run_of(lender).supervisor
    borrower = world.submit(f"--time 200s -- evaluate work=60 setup=10 {ONE_OF_ITS_SIZE}")
    world.until(lambda: supervisor.phase == "suspending", timeout_s=60)
    supervisor.stall(can_be_woken)
    world.run_for(90)
    supervisor.wake()
    assert [world.wait(job)["state"] for job in (borrower, lender)] == ["done", "done"]
    assert [len(world.runs_of(job)) for job in (borrower, lender)] == [1, 1]


def test_a_suspended_job_saves_for_a_reservation_and_is_queued_again(world):
    world.start(cards=1)
    job = world.submit(f"{LONG} --suspendable --checkpoint USR1 -- train work=900 saves=USR1 {ONE_OF_ITS_SIZE}")
    world.run_for(70)
    world.submit(f"--time 600s -- evaluate work=590 {ONE_OF_ITS_SIZE}")
    world.until(lambda: world.runs_of(job)[0].cuda == "checkpointed", timeout_s=60)
    world.run_for(10)
    world.admin("reserve --maintenance --from +200s --for 60s --end-jobs")
    assert world.wait(job)["state"] == "done"
    assert [run.has_saved for run in world.runs_of(job)] == [True, False]


def test_a_pause_does_not_count_against_the_limit_in_an_edit_or_for_a_reservation(world):
    world.start(cards=1)
    job = _paused_job(world, "--time 600s")
    world.wait(job, "running")
    run = world.run_of(job)
    assert world.now - run.started_at > 780
    world.gpuco(f"edit {job} --time 650s")
    starts_at = world.now + 200
    world.admin("reserve --maintenance --from +200s --for 1h --end-jobs")
    assert world.wait(job)["reason_code"] == "reservation_ended"
    assert starts_at - 30 < run.ended_at <= starts_at + 1


def test_a_job_that_was_paused_gets_all_of_its_time(world):
    world.start(cards=1)
    job = _paused_job(world, "--time 600s")
    assert world.wait(job)["reason_code"] == "time_limit"
    assert 599.9 < world.run_of(job).running_s() < 601.1  # the least extension, since its card was shared for a moment


@pytest.mark.parametrize("cause", ["released driver", "hung card"])
def test_a_job_stays_paused_while_its_card_is_not_read(world, cause):
    world.start(cards=1)
    job = _paused_job(world)
    world.admin("drain --release-driver") if cause == "released driver" else world.node.cards[0].hang()
    world.run_for(300)
    assert world.state(job) == "paused"
    assert [state for _, state in world.run_of(job).states] == ["running", "paused"]


def _without_its_supervisor(world, line):
    world.start(cards=1)
    run = world.run_of(job := world.submit(line))
    world.run_for(20)
    run.supervisor.kill()
    world.run_for(5)
    return job, run


def test_a_job_without_a_supervisor_is_never_called_paused(world):
    job, run = _without_its_supervisor(world, f"{LONG} --preemptible --vram 3G -- train work=200 prints=0")
    urgent = world.submit("--vram 3G -- evaluate work=30")
    assert world.wait(job, "paused", "failed")["reason_code"] == "unsupervised"
    assert (run.signals, world.wait(urgent)["state"]) == ([], "done")


def test_a_job_without_a_supervisor_is_ended_for_a_reservation(world):
    job, run = _without_its_supervisor(world, "--checkpoint USR1 -- train work=5000 saves=USR1")
    starts_at = world.now + 200
    world.admin("reserve --maintenance --from +200s --for 1h --end-jobs")
    world.wait(job, "failed", "queued")
    assert run.ended_at <= starts_at + 1


def test_a_cancel_kills_the_container_of_a_job_without_a_supervisor(world):
    job, run = _without_its_supervisor(world, "-- docker run image train work=5000 ignores=TERM")
    world.gpuco(f"cancel {job}")
    assert world.wait(job, timeout_s=30)["state"] == "cancelled"
    assert run.process.ended


def _limited_cards(world):
    """Return two cards, each with a job and a limit that saves energy."""
    world.start('policy = "efficient"')
    for index in range(2):
        world.submit(f"--on {index} -- train work=300")
    world.until(lambda: all(card.power_limit_w < card.own_limit_w for card in world.node.cards), timeout_s=100)
    return world.node.cards


def test_an_agent_that_starts_beside_a_hung_card_uses_the_other(world):
    hung, healthy = _limited_cards(world)
    hung.hang()
    world.restart_agent()
    assert world.wait(world.submit("--on 1 -- evaluate work=10"))["state"] == "done"
    world.until(lambda: healthy.power_limit_w == healthy.own_limit_w, timeout_s=400)


def test_an_agent_that_stops_beside_a_hung_card_restores_the_others_limit(world):
    hung, healthy = _limited_cards(world)
    hung.hang()
    world.run_for(2)
    world.node.agent.stop()
    assert healthy.power_limit_w == healthy.own_limit_w


def test_a_card_that_returns_after_a_restart_gets_its_own_limit(world):
    lost, _ = _limited_cards(world)
    lost.lose()
    world.run_for(400)
    world.restart_agent()
    world.run_for(20)
    assert lost.power_limit_w < lost.own_limit_w
    lost.recover()
    world.until(lambda: lost.power_limit_w == lost.own_limit_w, timeout_s=30)
    world.run_for(15)
    world.check_at_rest()
