"""What an administrator's commands say and log. ops is the administrator."""

import csv
import logging
import time

import pytest

USERS, ENDLESS = '[users]\nadmin_group = "admins"\n', "-- train work=inf"


@pytest.fixture
def log(world, caplog):
    """gpuco's own log, which the world keeps from the root logger."""
    with caplog.at_level(logging.INFO, "gpuco"):
        logging.getLogger("gpuco").addHandler(caplog.handler)
        yield caplog
        logging.getLogger("gpuco").removeHandler(caplog.handler)


@pytest.mark.parametrize("sharing", ["true", "false"])
def test_a_busy_card_is_not_blamed_on_a_reservation_that_the_job_would_miss(world, sharing):
    world.start(f"{USERS}[sharing]\nenabled = {sharing}", cards=1)
    world.run_of(running := world.submit(f"--time 1h {ENDLESS}"))
    world.admin("reserve --maintenance --from +160h --for 1h")
    fits, too_long = (world.submit(f"--time {limit} {ENDLESS}") for limit in ("5d", "7d"))
    assert f"running job {running}" in (said := world.gpuco(f"why {fits}").out)
    assert "--time" not in said
    assert "A shorter --time" in world.gpuco(f"why {too_long}").out
    world.gpuco(f"cancel {running}")
    world.wait(fits, "running", timeout_s=300)


def test_a_job_that_only_sharing_would_make_late_is_told_so(world):
    world.start(USERS, cards=1)
    world.run_of(world.submit("--gpus 0.4 --time 1h -- train work=inf load=light"))
    world.admin("reserve --maintenance --from +160h --for 1h")
    late = world.submit("--gpus 0.4 --time 5d -- train work=inf load=light")
    world.run_for(400)
    assert "not shared: the jobs would be slower" in world.gpuco(f"why {late}").out


def test_a_reservation_says_what_its_holder_cannot_use(world):
    world.start(f"{USERS}[users.limits.bob]\nmax_gpus = 1\n[gpus]\nexclude = [3]", cards=4)
    world.admin("drain 2")
    said = world.admin("reserve 1-3 --user ada --for 1h").err
    assert ("GPU 2 is drained" in said, "GPU 3 is left out" in said, "GPU 1" in said) == (True, True, False)
    said = world.admin("reserve 0-1 --user bob --from +2h --for 1h").err
    assert "bob may use 1 GPU at a time (users.limits.bob.max_gpus), and this reserves 2" in said
    assert not world.admin("reserve 0 --user bob --from +4h --for 1h").err
    assert "is drained" not in world.admin("reserve --maintenance --for 1h").err
    assert world.admin("reserve --remove 3").out.startswith("Reservation 3 is removed.\n")


@pytest.mark.parametrize("in_a_lab", [False, True])
def test_a_longer_limit_names_the_reservations_that_it_meets(world, in_a_lab):
    world.start_lab(USERS) if in_a_lab else world.start(USERS)
    world.wait(job := world.submit(f"--time 1h {ENDLESS}"), "running")
    world.gpuco("reserve --user bob --from +2d --for 1h", "ops")
    world.gpuco("reserve --maintenance --from +5d --for 1h --end-jobs", "ops")
    assert world.gpuco(f"edit {job} --time 1d", "ops").out == f"Job {job} is changed.\n"
    said = world.gpuco(f"edit {job} --time 10d", "ops").out
    assert f"Job {job} may run into reservation 1 (for bob, in " in said
    assert "It will be ended before its limit, for reservation " in said
    assert "(for maintenance, in " in said


def test_the_release_of_a_group_names_an_administrators_hold(world):
    world.start(USERS, cards=1).gpuco(f"submit --array 1-4 --exclusive {ENDLESS}")
    world.run_of(1)
    world.gpuco("hold 3-4", "ops")
    world.gpuco("hold 2")
    held = "Jobs 3-4 are held by an administrator, and only an administrator may release"
    assert held in (said := world.gpuco("release g1").out)
    assert "Job 2 is released" in said
    world.gpuco("cancel 2")
    assert held in world.gpuco("release g1", status=1).out
    world.gpuco("cancel 3-4")
    assert "only an administrator may retry" in world.gpuco("retry g1").out
    assert [world.state(job) for job in (2, 3, 4)] == ["queued", "cancelled", "cancelled"]


def test_stats_gives_each_table_that_is_named(world):
    world.start("[projects.vision]\nmonthly_gpu_hours = 0.01")
    world.wait(world.submit("--project vision -- train work=10"))
    said = world.gpuco("stats --by user --by project").out
    assert ("By user" in said, "By project" in said, "By card" in said, " 0.010 " in said) == (True, True, False, True)
    assert list(world.gpuco("stats --by user --by project --json").json) == ["user", "project"]
    assert world.gpuco("stats --csv").out.startswith("by,user,kind,gpu,project,attempts,")
    rows = csv.reader(world.gpuco("stats --by user --by project --csv").out.splitlines())
    assert [row[:5] for row in rows] == [
        ["by", "user", "project", "attempts", "failed"],
        ["user", "ada", "", "1", "0"],
        ["project", "", "vision", "1", "0"],
    ]


def test_drain_and_resume_say_and_log_what_they_did(world, log):
    world.start(USERS, cards=3).gpuco("drain 1-2 --reason fans", "ops")
    assert world.gpuco("resume 1", "ops").out.startswith("Resumed: GPU 1.\nStill drained: GPU 2.\n")
    world.gpuco("drain", "ops")
    assert world.gpuco("resume", "ops").out.startswith("Resumed: GPU 0-1.\nStill drained: GPU 2.\n")
    for line in ("resume", "resume"):
        world.gpuco(line, "ops")
    assert [line[4:] for line in log.messages if line.startswith("ops ")] == [
        "drained GPU 1-2 (fans)",
        "resumed GPU 1",
        "drained the whole node",
        "resumed the whole node",
        "resumed GPU 2",
    ]


def test_an_idle_jobs_ending_is_logged_once(world, log):
    world.start("[idle]\nwarn_after_s = 60\nend_after_s = 120").wait(world.submit(f"{ENDLESS} load=idle"))
    assert sum("idle.end_after_s" in line for line in log.messages) == 1


def test_why_names_the_options_of_an_edit(world):
    job = world.start(USERS).submit(f"--hold {ENDLESS}")
    world.gpuco(f"edit {job} --time 2h --gpus 0.5 --name x --at +1h --front", "ops")
    said = world.gpuco(f"why {job}").out
    assert "edited by ops: --at, --gpus, --name, --time\n" in said
    assert "moved to the front by ops" in said
    assert "run again with --retries" in world.gpuco(f"edit {job} --retries 1", status=1).err


def test_a_plan_shows_the_work_that_its_end_rests_on(world):
    world.start(cards=1)
    for work_s in (5, 5, 15, 300, 10, 200):
        world.wait(world.submit(f"-- train work={work_s}"))
    world.run_of(world.submit("--exclusive --time 1m -- serve work=inf"))
    world.submit("-- train work=7")
    job = world.gpuco("plan --json").json["jobs"][-1]
    assert job["end_at"] - job["start_at"] == pytest.approx(job["typical_work_s"], rel=0.1)
    assert job["typical_work_s"] < 0.7 * job["work_left"]["seconds"]
    assert f" {job['typical_work_s']:.0f} s (likely" in world.gpuco("plan").out


def test_tomorrow_is_its_midnight_and_other_guesses_get_the_words_to_type(world):
    view = world.admin("reserve --maintenance --from tomorrow --for 1h --json").json
    assert time.strftime("%H:%M", time.localtime(view["starts_at"] + 1)) == "00:00"
    assert "'fri 18:00'" in world.admin("reserve --maintenance --from fri --for 1h", status=2).err
    limited, unlimited = world.submit(f"--hold --time 90m {ENDLESS}"), world.submit(f"--hold {ENDLESS}")
    assert f"`gpuco edit {limited} --time 210m`" in world.gpuco(f"edit {limited} --time +2h", status=2).err
    assert "`--time 2h`" in world.gpuco(f"edit {unlimited} --time +2h", status=2).err
