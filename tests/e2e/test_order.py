import re

from gpuco.agent.intake import WINDOW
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


def test_a_job_far_down_a_long_sweep_starts_if_it_alone_can(live):
    live.start("--mock-gpus", 1)
    script = f"exec {GPUCO} mock-job evaluate --setup 1 --work 20 --vram 2G"
    (live.work / "train.sh").write_text(script)
    live.run("wait", live.submit("--", "sh", "train.sh", "--size", "known"))
    live.submit_mock("evaluate", "1d", "--vram", "3G", "--class", "light")
    sizes = ",".join([*(f"new{number}" for number in range(2 * WINDOW)), "known"])
    last = int(live.run("submit", "--param", f"s={sizes}", "--", "sh", "train.sh", "--size", "{s}").stdout.split()[-1])
    until(lambda: live.show(last)["state"] == "done")
    assert live.show(last - 1)["state"] == "queued"
