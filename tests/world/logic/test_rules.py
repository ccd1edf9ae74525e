"""An administrator's rules."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families


def metrics(world):
    families = text_string_to_metric_families(world.gpuco("metrics").out)
    return {family.name: [(each.labels, each.value) for each in family.samples] for family in families}


def test_time_limits_have_a_default_and_a_maximum(world):
    world.start("[jobs]\ndefault_time_s = 20\nmax_time_s = 3600")
    assert "jobs.max_time_s" in world.gpuco("submit --time 2h train", status=2).err
    assert "jobs.default_time_s" in world.gpuco("submit --service --hold serve work=inf").err
    world.gpuco("edit 1 --time 2h", status=2)
    world.gpuco("edit 1 --unset time")
    world.gpuco("release 1")
    assert "time limit of 20 s (set by this node's rules" in world.wait(1)["reason"]
    assert world.run_of(1).running_s() == pytest.approx(20, abs=0.1)


def test_an_idle_job_is_told_and_ended_and_its_idle_hours_are_counted(world):
    world.start("[idle]\nwarn_after_s = 60\nend_after_s = 120\n[notify]\njobs = 'tell'")
    working, idle = world.submit("-- train work=inf"), world.submit("-- tune work=inf load=idle")
    world.run_for(90)
    assert [value for _, value in metrics(world)["gpuco_user_idle_gpus"]] == [1]
    assert world.wait(idle)["reason_code"] == "idle_ended"
    assert "idle.warn_after_s" in world.gpuco(f"logs {idle}").out
    assert world.gpuco(f"why {idle}").out.count("idle.end_after_s") == 1
    world.run_for(5)
    assert world.state(working) == "running"
    assert [(line, told["GPUCO_STATE"]) for line, _, told in world.notifications] == [
        ("tell", "running"),
        ("tell", "failed"),
    ]
    (row,) = world.gpuco("stats --json").json["user"]
    assert 120 <= row["idle_gpu_hours"] * 3600 < row["gpu_hours"] * 3600


def test_a_reservation_is_shown_kept_across_a_restart_and_removed(world):
    world.run_of(running := world.submit("--on 0 -- serve work=inf"))
    made = world.admin("reserve --maintenance --from +1h --for 2h --reason 'new fans' --weekly")
    assert "GPU 0-1 for maintenance" in made.out
    assert "left alone" in made.out
    world.restart_agent()
    waiting = world.submit("--time 2h train work=5")
    world.gpuco(f"wait {world.submit('--time 1m evaluate work=5')}")
    for view in (f"why {waiting}", "plan", "gpus", "reserve"):
        assert "new fans" in world.gpuco(view).out
    world.admin("reserve --remove 1")
    assert world.wait(waiting, timeout_s=60)["state"] == "done"
    world.admin("reserve 0 --user bob --for 1h --end-jobs")
    assert world.wait(running)["reason"] == "ended for reservation 2, for bob"


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("0 --for 1h", "--maintenance"),
        ("--maintenance", "--until"),
        ("--user no-such --for 1h", "no user"),
        ("--group no-such --for 1h", "no group"),
        ("9 --maintenance --for 1h", "no GPU 9"),
        ("--maintenance --from +2h --until +1h", "must end after"),
        ("--maintenance --for 8d --weekly", "shorter than a week"),
        ("1 --user root --from +7d --for 1h", "overlaps reservation 1"),
        ("--remove 7", "no reservation 7"),
    ],
)
def test_a_wrong_reservation_is_refused(world, words, remedy):
    world.admin("reserve --user bob --for 1d --weekly")
    assert remedy in world.admin(f"reserve {words}", status=2).err


def test_projects_and_budgets_outlast_a_crash_and_stats_splits_a_period(world):
    world.start("[projects.vision]\nmonthly_gpu_hours = 0.01\n[accounts]\nover_budget = 'wait'")
    assert "Yours are: vision" in world.gpuco("submit --project vison train", status=2).err
    view = world.wait(world.submit("--project vision --gpus 0.25 -- train work=40"))
    assert view["gpu_hours"] * 3600 == pytest.approx(view["run_s"])
    world.restart_agent()
    assert "0 of this month's 0.01 GPU hours" in world.gpuco("submit --project vision train").err
    assert world.show(2)["reason_code"] == "out_of_hours"
    stats = world.gpuco("stats --json").json
    assert stats["project"][0]["gpu_hours"] == pytest.approx(view["gpu_hours"]) == stats["budget"][0]["used_gpu_hours"]
    edge = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(edge_at := int(view["started_at"]) + 20))
    before, after = (world.gpuco(f"stats --json {flag} {edge}").json["user"][0] for flag in ("--until", "--since"))
    assert before["gpu_s"] == pytest.approx(edge_at - view["started_at"], abs=1e-3)
    assert (before["gpu_s"] + after["gpu_s"], before["attempts"]) == (pytest.approx(view["run_s"]), 0)
    assert world.wait(world.submit("train work=5"))["state"] == "done"
    assert [each["id"] for each in world.gpuco("history --json --project vision").json] == [view["id"]]
    assert "GPU hours this month" in world.gpuco("stats").out
    assert "later than" in world.gpuco("stats --since 2031-04 --until 2031-03-01", status=2).err


def test_resume_leaves_out_what_was_out_before_and_the_administrator_is_told_of_faults(world):
    world.start("notify.admin = 'tell'", cards=3)
    world.admin("drain 1 --reason 'a loud fan'")
    world.node.cards[2].report_xid(48, "an uncorrectable ECC error")
    world.run_for(5)
    assert [(told["GPUCO_EVENT"], told["GPUCO_GPU"]) for *_, told in world.notifications] == [("fatal_xid", "2")]
    world.admin("drain --reason 'a new driver'")
    assert "(a new driver)" in world.show(world.submit("train"))["reason"]
    assert "`gpuco resume 1 2`" in world.admin("resume").out
    cards = world.gpuco("gpus --json").json
    assert [card["drained"] for card in cards] == [False, True, True]
    assert "(a loud fan)" in cards[1]["reason"]


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ("[jobs]\ndefault_time_s = 9\nmax_time_s = 8", "jobs.default_time_s"),
        ("[jobs]\nmax_time_s = 8\n[users.limits.root]\ndefault_time_s = 9", "users.limits.root.default_time_s"),
        ("[idle]\nwarn_after_s = 9\nend_after_s = 9", "idle.warn_after_s"),
        ("[jobs]\nmax_time_s = '7d'", "jobs.max_time_s"),
        ("[accounts]\nover_budget = 'stop'", "accounts.over_budget"),
        ("[jobs]\ndevices = ['kvm']", "jobs.devices"),
    ],
)
def test_a_wrong_rule_is_refused_and_the_old_ones_stay(world, config, key):
    world.start("jobs.max_time_s = 100")
    assert key in world.reload(config, status=2).err
    assert world.show(world.submit("train"))["request"]["time_limit_s"] == 100


def test_a_job_that_fits_between_no_two_weekly_reservations_is_warned(world):
    world.admin("reserve --maintenance --from +1h --for 1h --weekly")
    assert "weekly reservations" in world.gpuco("submit --time 8d train").err
    assert "weekly reservations" not in world.gpuco("submit --time 6d train").err
