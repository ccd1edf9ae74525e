"""Power limits, through the NVML adapter on the mock."""

from tests.support.live import until


def limit_w(live, index=0):
    path = live.home / f"mock/limit-{index}"
    return float(path.read_text()) if path.exists() else 250


def test_without_the_right_to_set_limits_why_and_doctor_say_so(live):
    live.configure("[mock]\nmay_set_power_limit = false")
    live.start("--policy", "efficient")
    job = live.submit_mock("sgemm", "1d")
    until(lambda: any(card["alerts"] for card in live.ask("gpus")))
    assert live.json("why", job)["alerts"]
    assert "so no energy is saved" in " ".join(live.run("why", job).stdout.split())
    assert any("so no energy is saved" in warning for warning in live.json("doctor")["warnings"])


def test_an_agent_exits_while_a_thread_hangs_in_nvml_and_restores_the_other_cards_limit(live):
    live.configure("[power]\nbudget_w = 330")
    live.start()
    until(lambda: limit_w(live, 0) < 250 and limit_w(live, 1) < 250)
    live.fault("hang-0")
    until(lambda: live.ask("gpus")[0]["state"] == "lost")
    live.run("agent", "--stop")
    assert live.process.wait() == 0
    assert limit_w(live, 0) < limit_w(live, 1) == 250
