import re
import sys

import pytest

from gpuco.queue.intake import WINDOW
from tests.support.live import GPUCO, until

NOTICE = "do not start in the order of submission"


def test_the_first_submit_that_can_be_overtaken_says_so_and_no_later_one(live):
    live.start("--mock-gpus", 1)
    gated = ("submit", "--", "sh", "-c", "until [ -e go ]; do sleep 0.02; done")
    at_once, waits, next_one = (live.run(*gated) for _ in range(3))
    assert [NOTICE in result.stderr for result in (at_once, waits, next_one)] == [False, True, False]
    assert waits.stdout == "2\n"
    live.kill()
    live.start("--mock-gpus", 1)
    assert NOTICE not in live.run(*gated).stderr


def test_a_queue_that_keeps_the_order_gives_no_such_notice(live):
    live.start("--mock-gpus", 1, "--policy", "fifo")
    live.submit_gated()
    assert NOTICE not in live.run("submit", "--", "true").stderr


def test_queue_why_and_plan_give_a_range_for_the_start(live):
    live.start("--mock-gpus", 1)
    live.submit_gated("--estimate", "10h")
    waiting = live.submit("--", "true")
    for job in (live.json("queue")[-1], live.json("why", waiting), live.json("show", waiting)):
        assert job["expected_start_low_at"] < job["expected_start_at"] < job["expected_start_high_at"]
    row = live.json("plan")["jobs"][-1]
    assert row["start_low_at"] < row["start_at"] < row["start_high_at"]
    for words in (["queue"], ["why", waiting], ["plan"]):
        assert re.search(r"\(\d+h to \d+h\)", live.run(*words).stdout)


@pytest.mark.parametrize("has_twin", [False, True], ids=["alone", "behind its like in a full group"])
def test_a_job_far_down_a_long_sweep_starts_if_it_alone_can(live, has_twin):
    live.start("--mock-gpus", 1)
    script = f"exec {GPUCO} mock-job evaluate --setup 1 --work 20 --vram 2G"
    (live.work / "train.sh").write_text(script)
    live.run("wait", live.submit("--", "sh", "train.sh", "--size", "known"))
    live.submit_mock("evaluate", "1d", "--vram", "3G", "--class", "light")
    if has_twin:
        live.submit_gated("--gpus", 0, "--group", "full", "--max-running", 1)
        live.submit("--group", "full", "--", "sh", "train.sh", "--size", "known")
    sizes = ",".join([*(f"new{number}" for number in range(2 * WINDOW)), "known"])
    last = int(live.run("submit", "--param", f"s={sizes}", "--", "sh", "train.sh", "--size", "{s}").stdout.split()[-1])
    until(lambda: live.show(last)["state"] == "done")
    assert live.show(last - 1)["state"] == "queued"


def test_a_job_stays_overdue_when_the_agent_is_restarted(live):
    policy = live.home / "eager.toml"
    policy.write_text('extends = "balanced"\n[order]\nmax_multi_gpu_overtakes = 1\n')
    live.start("--mock-gpus", 2, "--policy", policy)
    live.submit_gated("--estimate", "1h")
    wide = live.submit("--gpus", 2, "--", "true")
    live.run("wait", live.submit("--", "true"))
    long_job = live.submit("--estimate", "1d", "--", "true")
    live.run("agent", "--stop")
    live.start("--mock-gpus", 2, "--policy", policy)
    assert f"reserved for job {wide}" in live.show(long_job)["reason"]
    assert "overdue, so it goes next" in live.run("why", wide).stdout


def test_a_job_that_is_saving_gets_no_second_signal_from_the_next_agent(live):
    live.configure("[jobs]\ncheckpoint_s = 36000\n")
    live.start("--mock-gpus", 1)
    (live.work / "train.py").write_text(
        "import os, signal, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b'saving\\n'))\n"
        "print('ready', flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.02)\n"
    )
    saver = live.submit("--checkpoint", "USR1", "--estimate", "5d", "--", sys.executable, "train.py")
    until(lambda: live.log(saver))
    urgent = live.submit("--priority", 5, "--", "true")
    until(lambda: "saving" in live.log(saver))
    live.kill()
    live.start("--mock-gpus", 1)
    assert live.show(urgent)["reason"] == f"waiting for job {saver} to checkpoint and exit for it"
    live.open_gate()
    live.run("wait", "--all")
    assert live.log(saver) == "ready\nsaving\n"
    assert live.show(urgent)["ended_at"] <= live.show(saver)["attempts"][1]["started_at"]


def test_a_broken_policy_file_keeps_nobody_from_the_others(live):
    live.start("--mock-gpus", 1)
    (folder := live.home / "profiles/policies").mkdir(parents=True)
    (folder / "broken.toml").write_text("[order]\nageing = inf\n")
    answer = live.json("policy", "fifo")
    assert (answer["policy"], "order.ageing" in answer["policies"]["broken"]) == ("fifo", True)
