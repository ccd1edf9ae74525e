"""Power limits and cooling alerts, through the real agent on the mock."""

import pytest

from tests.support.live import until


@pytest.fixture
def fast(live):
    live.env["GPUCO_SPEED"] = "30"
    return live


def limit_w(live, index=0):
    path = live.home / f"mock/limit-{index}"
    return float(path.read_text()) if path.exists() else 250


def test_efficient_says_what_it_saved_and_restores_the_limit(fast):
    fast.start("--mock-gpus", 1, "--policy", "efficient")
    job = fast.submit_mock("sgemm", "1d")
    until(lambda: (fast.show(job)["energy_saved_wh"] or 0) > 0.05)
    until(lambda: "limited to" in " ".join(fast.run("gpus").stdout.split()))
    fast.run("cancel", job)
    fast.run("wait", job, status=1)
    until(lambda: limit_w(fast) == 250)
    for command in ("why", "show"):
        assert "Wh less" in " ".join(fast.run(command, job).stdout.split())
    (row,) = fast.json("stats")["user"]
    shown = fast.show(job)
    assert [row[key] for key in ("energy_saved_wh", "lost_to_limit_s", "mean_power_limit_w")] == pytest.approx(
        [shown[key] for key in ("energy_saved_wh", "lost_to_limit_s", "power_limit_w")]
    )
    assert "Power limits by user (estimates)" in fast.run("stats").stdout


@pytest.mark.parametrize("when", ["before", "meanwhile", "while the agent is dead"])
def test_an_administrators_lower_limit_is_never_raised(fast, when):
    if when == "before":
        fast.fault("limit-0", 160)
    fast.start("--mock-gpus", 1, "--policy", "efficient")
    job = fast.submit_mock("sgemm", "1d")
    until(lambda: fast.show(job)["power_limit_w"])
    own_w = 160 if when == "before" else 111.5
    if when == "while the agent is dead":
        fast.kill()
        fast.fault("limit-0", own_w)
        fast.start("--mock-gpus", 1, "--policy", "efficient")
    elif when == "meanwhile":
        until(lambda: fast.fault("limit-0", own_w) and fast.json("gpus")[0]["power_limit_w"] == own_w)
    fast.run("agent", "--stop")
    assert limit_w(fast) == own_w


def test_without_the_right_to_set_limits_why_and_doctor_say_so(fast):
    fast.configure("[mock]\nmay_set_power_limit = false")
    fast.start("--policy", "efficient")
    job = fast.submit_mock("sgemm", "1d")
    until(lambda: fast.json("why", job)["alerts"])
    assert "so no energy is saved" in " ".join(fast.run("why", job).stdout.split())
    assert any("so no energy is saved" in warning for warning in fast.json("doctor")["warnings"])


@pytest.mark.parametrize("holds", [True, False])
def test_a_budget_is_held_over_a_crash_and_given_up_at_a_stop_unless_asked(fast, holds):
    fast.configure(f"[power]\nbudget_w = 330\nhold_while_stopped = {str(holds).lower()}")
    fast.start()
    jobs = [fast.submit_mock("sgemm", "1d") for _ in range(2)]

    def is_divided():
        return min(limits_w := [limit_w(fast, 0), limit_w(fast, 1)]) > 130 and sum(limits_w) <= 330

    until(is_divided)
    fast.kill()
    fast.start()
    assert [card["power_limit_w"] for card in fast.json("gpus")] == [250, 250]
    until(is_divided)
    assert "of a budget of 330 W" in fast.run("gpus").stdout
    assert ("nothing holds the power budget" in fast.run("agent", "--stop").stderr) != holds
    assert (limit_w(fast, 0) + limit_w(fast, 1) <= 330) == holds
    fast.configure("")
    fast.start()
    assert (limit_w(fast, 0), limit_w(fast, 1), fast.show(jobs[0])["state"]) == (250, 250, "running")


def test_a_budget_that_no_job_could_run_under_is_refused_at_start_and_at_reload(fast):
    fast.configure("[power]\nbudget_w = 90")
    assert "Raise the budget" in fast.run("agent", "--backend", "mock", status=2).stderr
    assert limit_w(fast) == 250
    fast.configure("[power]\nbudget_w = 180")
    fast.start()
    assert "a job on 2 GPUs needs 200 W" in fast.run("submit", "--gpus", 2, "--", "true", status=2).stderr
    fast.configure("[power]\nbudget_w = 90")
    assert "Raise the budget" in fast.run("agent", "--reload", status=2).stderr
    fast.run("wait", fast.submit("--", "true"))


def test_a_card_with_little_airflow_raises_one_alert_that_is_seen_everywhere_and_outlasts_the_agent(fast):
    fast.configure("[[mock.cards]]\nairflow = 0.3")
    fast.start()
    job = fast.submit_mock("sgemm", "1d")
    until(lambda: fast.json("gpus")[0]["alerts"])
    fast.kill()
    fast.start()
    for words, status in ((("why", job), 0), (("why",), 0), (("gpus",), 0), (("doctor",), 1)):
        assert "its cooling is failing" in " ".join(fast.run(*words, status=status).stdout.split())
    assert 'problem="throttles_hard"} 1' in fast.run("metrics").stdout
    assert (fast.work.parent / "agent.out").read_text().count("its cooling is failing") == 1
    fast.run("cancel", job)
    fast.run("wait", job, status=1)
    fast.run("resume", 0)
    assert fast.json("gpus")[0]["alerts"]
    fast.run("resume", 0, "--reset-cooling")
    assert fast.json("gpus")[0]["alerts"] == []


def test_limits_are_restored_before_the_driver_is_released(fast):
    fast.configure("[power]\nbudget_w = 330")
    fast.start()
    until(lambda: limit_w(fast) == 100)
    fast.run("drain", "--release-driver")
    assert limit_w(fast) == 250
    fast.run("resume")
    until(lambda: limit_w(fast) == 100)


def test_an_agent_stops_and_starts_while_a_card_hangs_and_adopts_the_job_on_it(fast):
    fast.configure("[power]\nbudget_w = 330")
    fast.start()
    job = fast.submit_gated("--on", 0)
    until(lambda: limit_w(fast, 0) < 250 and limit_w(fast, 1) < 250)
    hang = fast.fault("hang-0")
    until(lambda: fast.json("gpus")[0]["state"] == "lost")
    fast.run("agent", "--stop")
    assert limit_w(fast, 0) < limit_w(fast, 1) == 250
    fast.configure("")
    fast.start()
    assert [(card["state"], card["jobs"]) for card in fast.json("gpus")] == [("lost", [job]), ("idle", [])]
    fast.run("wait", fast.submit("--", "true"))
    fast.open_gate()
    fast.run("wait", job)
    hang.unlink()
    until(lambda: limit_w(fast, 0) == 250)
