import subprocess
import typing

from gpuco.model.config import Sensor
from tests.support.live import until


def states(live):
    return [card["state"] for card in live.ask("gpus")]


def test_jobs_run_on_the_cards_that_answer_and_get_them_by_uuid(live):
    live.configure('[mock]\ncards = [{ errors = { "*" = 4 } }, {}, { errors = { "*" = 999 } }, {}]')
    live.start()
    cards = live.json("gpus")
    assert [card["state"] for card in cards] == ["lost", "idle", "lost", "idle"]
    live.run("wait", live.submit("--gpus", "all", "--", "printenv", "CUDA_VISIBLE_DEVICES"))
    assert live.log(1) == f"{cards[1]['uuid']},{cards[3]['uuid']}\n"
    assert "no permission" in live.run("doctor").stdout


def test_a_card_that_is_lost_is_used_again_when_it_returns(agent):
    (agent.home / "mock").mkdir(exist_ok=True)
    (agent.home / "mock/lost-1").touch()
    until(lambda: states(agent) == ["idle", "lost"])
    wide = agent.submit("--gpus", 2, "--", "true")
    agent.run("wait", agent.submit("--", "true"))
    assert "GPU 1  lost" in agent.run("why", wide).stdout
    (agent.home / "mock/lost-1").unlink()
    agent.run("wait", wide)


def test_a_job_runs_on_every_sort_of_card(live):
    cards = ['profile = "gb10"', 'profile = "a100"\nmig_instances = 1', 'profile = "h100"']
    cards.append(f"lacks = {list(typing.get_args(Sensor))}")
    live.configure("".join(f"[[mock.cards]]\n{card}\n" for card in cards))
    live.start()
    for index in range(4):
        live.submit_mock("pagerank", "1d", "--on", index, "--vram", "1G", vram=f"{3 + index}G")
    until(lambda: live.show(2)["peak_memory_mib"] == 4096 and live.show(3)["class_source"] == "counters")
    until(lambda: live.states() == ["running"] * 4)
    mig, hopper, unread = map(live.show, (2, 3, 4))
    live.run("cancel", "--all")
    live.run("wait", "--all", status=1)
    assert (mig["peak_memory_mib"], mig["energy_wh"]) == (4096, None)
    assert (hopper["class"], hopper["class_source"]) == ("memory", "counters")
    assert (unread["peak_memory_mib"], unread["energy_wh"], unread["throttled_s"]) == (None, None, None)
    until(lambda: states(live)[3] == "idle")
    assert live.run("gpus").stdout.splitlines()[4].split()[-6:] == ["-"] * 5 + ["free"]


def test_jobs_wait_for_an_active_outside_process_and_never_signal_it(live):
    live.start("--mock-gpus", 1)
    outsider = live.spawn("mock-job", "bert", "--setup", 0, "--work", "1d", "--vram", "640M", stdout=subprocess.DEVNULL)
    until(lambda: states(live) == ["busy"])
    job_id = live.submit("--", "true")
    assert f"pid {outsider.pid} is active" in live.run("why", job_id).stdout
    assert outsider.poll() is None
    outsider.kill()
    live.run("wait", job_id)


def test_a_hot_card_cools_between_hot_jobs_and_why_tells_it(live):
    live.configure_a_hot_card()
    live.start()
    live.submit_mock("sgemm", "300s")
    live.submit_mock("sgemm", "10s")
    live.run("wait", "--all")
    first = live.show(1)
    assert (first["class"], first["peak_memory_mib"]) == ("compute", 3072)
    assert first["throttled_s"] > 60
    assert "why then:  GPU 0 had cooled for" in live.run("why", 2).stdout
