"""Time limits, signals to save, and edits of running jobs."""

import pytest


@pytest.mark.parametrize(("options", "first"), [("", "SIGTERM"), ("--checkpoint USR1 --gpus 2", "SIGUSR1")])
def test_it_saves_at_its_limit_and_is_not_called_done(world, options, first):
    job = world.wait(world.submit(f"--time 80s {options} -- train work=inf saves=TERM,USR1"))
    assert (job["state"], job["reason_code"], job["exit_code"]) == ("failed", "time_limit", 0)
    assert [(run.signal_names, run.has_saved) for run in world.runs] == [([first], True)]


def test_a_long_run_goes_on_in_slices(world):
    job = world.submit("--time 80s --checkpoint USR1 --requeue-at-limit --shell -- 'train work=160 saves=USR1'")
    (view,) = world.gpuco(f"wait --json {job}").json
    assert [attempt["cause"] for attempt in view["attempts"]] == ["time_limit", "time_limit", "exited"]
    assert [(run.has_saved, run.has_finished) for run in world.runs] == [(True, False), (True, False), (False, True)]


@pytest.mark.parametrize(
    ("options", "command"),
    [
        ("--time 60s", ""),
        ("--time 60s --checkpoint USR1", ""),
        ("", "cancel 1"),
        ("", "reserve --maintenance --end-jobs --for 1h"),
        ("--checkpoint USR1", "reserve --maintenance --end-jobs --for 1h"),
        ("--checkpoint USR1 --gpus 2 --estimate 5d", "submit --priority 1 -- tune"),
    ],
)
def test_a_save_that_still_writes_is_left_to_finish(world, options, command):
    run = world.run_of(world.submit(f"{options} -- train work=inf saves=TERM,USR1 save=400 writes=5"))
    world.run_for(10)
    command and world.admin(command)
    world.until(lambda: not run.is_alive)
    assert (run.has_saved, len(run.signals), run.supervisor.was_killed) == (True, 1, False)


@pytest.mark.parametrize(("writes", "grace", "took_s"), [(5, "", 600), (0, "", 10), (5, "--grace 30s", 30)])
def test_a_save_is_cut_off_at_the_cap_when_it_is_quiet_or_at_a_grace_period(world, writes, grace, took_s):
    run = world.run_of(job := world.submit(f"-- train work=inf saves=TERM save=9000 writes={writes}"))
    world.run_for(10)
    world.gpuco(f"cancel {job} {grace}")
    world.wait(job)
    assert run.ended_at - run.first_ending_at == pytest.approx(took_s, abs=1)


def test_a_save_that_is_cut_off_gets_a_warning(world):
    job = world.submit("-- train saves=TERM save=1000")
    world.run_for(10)
    world.gpuco(f"cancel --grace 1 {job}")
    assert "may not have saved" in world.gpuco(f"wait {job}", status=1).err


FINISHES = "train work=32 load=light saves=USR1,TERM finishes=30"


@pytest.mark.parametrize(
    "words",
    [
        f"--time 40s --checkpoint USR1 -- {FINISHES}",
        f"--time 40s --checkpoint USR1 --requeue-at-limit --shell -- '{FINISHES}'",
        f"--time 30s --requeue-at-limit --shell -- '{FINISHES}'",
    ],
)
def test_a_job_that_finishes_after_its_signal_is_done_once(world, words):
    job = world.wait(world.submit(words))
    assert (job["state"], job["reason_code"], job["exit_code"]) == ("done", "finished", 0)
    assert [(run.was_told_to_end, run.has_finished) for run in world.runs] == [(True, True)]


def test_a_bare_last_epoch_counts_only_after_the_signal(world):
    start = "--time 30s --checkpoint USR1 -- train work=inf saves=USR1 save=4"
    early, late = (world.run_of(world.submit(start)) for _ in range(2))
    early.print("Epoch 10/10")
    world.until(lambda: late.was_asked_to_save)
    late.print("Epoch 10/10")
    late.has_finished = True
    assert [world.wait(run.job)["state"] for run in (early, late)] == ["failed", "done"]


@pytest.mark.parametrize(
    ("command", "state"),
    [
        ("submit --priority 9 -- evaluate work=5", "done"),
        ("reserve 0 --user eve --for 1h --end-jobs", "done"),
        ("cancel 1", "cancelled"),
    ],
)
def test_whatever_asks_it_to_leave_a_finished_job_is_done_but_a_cancel_is_final(world, command, state):
    world.start(cards=1)
    run = world.run_of(job := world.submit("--preemptible --checkpoint USR1 -- train work=inf saves=USR1,TERM"))
    world.run_for(10)
    world.admin(command)
    world.until(lambda: run.was_told_to_end)
    run.print("gpuco-progress 3/3")
    run.finish()
    assert world.wait(job)["state"] == state
    assert (run.was_told_to_end, run.exit_code, world.runs_of(job)) == (True, 0, [run])


@pytest.mark.parametrize("words", [f"-- {FINISHES} exit=1", f"--service -- {FINISHES}"])
def test_without_a_count_or_a_clean_exit_it_is_not_done(world, words):
    assert world.wait(world.submit(f"--time 40s --checkpoint USR1 {words}"))["reason_code"] == "time_limit"


def test_slices_whose_bar_starts_again_with_what_is_left_go_on_to_the_end(world):
    job = world.submit("--time 30s --requeue-at-limit -- train work=75 load=light saves=TERM prints=0")
    for number, count in enumerate(("20/60", "19/40"), 1):
        world.until(lambda number=number: len(world.runs_of(job)) == number)
        world.runs_of(job)[-1].print(f"Epochs:  33%|███  | {count} [00:20<00:40, 1.0it/s]")
    assert (world.wait(job)["state"], len(world.runs_of(job))) == ("done", 3)


def test_slices_that_get_nowhere_are_told_so_and_come_to_an_end(world, monkeypatch):
    monkeypatch.setattr("gpuco.attempt.verdict.MAX_SLICES", 4)
    job = world.wait(world.submit("--time 21s --requeue-at-limit -- train work=100 load=light"))
    assert (job["reason_code"], len(job["attempts"])) == ("too_many_slices", 4)
    assert "does it load its checkpoint?" in world.gpuco(f"why {job['id']}").out


def test_time_left_is_right_from_the_moment_that_an_agent_is_back(world):
    job = world.submit("-- train work=600 load=light")
    world.run_for(117)
    before, told_at = world.show(job)["expected_end_at"], []
    world.restart_agent()
    for _ in range(6):
        world.run_for(5)
        told_at.append(world.show(job)["expected_end_at"])
    assert told_at == pytest.approx([before] * 6, abs=10)


def test_a_running_job_takes_a_new_limit_name_estimate_and_priority(world):
    world.start(system=False)
    run = world.run_of(job := world.submit("--time 100s -- train work=inf"))
    world.gpuco(f"edit {job} --time 9h --name 'the big one' --estimate 5h --priority 3")
    world.restart_agent()
    world.run_for(120)
    view = world.gpuco("show --json 'the big one'").json
    assert (view["state"], view["priority"], view["work_left"]["source"]) == ("running", 3, "estimate")
    assert "only --time" in world.gpuco(f"edit {job} --gpus 2", status=1).out
    assert "Give a longer --time" in world.gpuco(f"edit {job} --time 1s", status=2).err
    world.gpuco(f"edit {job} --time 180s")
    assert (world.wait(job)["reason_code"], run.running_s()) == ("time_limit", pytest.approx(180, abs=0.1))


def test_a_service_has_no_end(world):
    world.run_of(job := world.submit("--service --gpus 2 -- serve work=inf"))
    behind = world.submit("-- train")
    assert (world.show(job)["work_left"], world.show(job)["expected_end_at"]) == (None, None)
    assert world.show(behind)["expected_start_at"] is None
    assert [each["end_at"] for each in world.gpuco("plan --json").json["jobs"]] == [None]
    assert "never" in world.gpuco("plan").out
