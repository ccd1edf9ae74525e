import sys

import psutil
import pytest

from tests.support.live import path_for_prompt_fits, until

TRAINER = """
import sys
from gpuco.cli.main import main
sys.exit(main(["mock-job", "evaluate", "--setup", "1", "--work", sys.argv[2].lstrip("0"), "--vram", "{vram}"]))
"""
SAVER = """
import os, signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print("saved")))
print("attempt", os.environ["GPUCO_ATTEMPT"])
while os.environ["GPUCO_ATTEMPT"] == "1":
    time.sleep(0.02)
"""


@pytest.fixture
def one_card(live):
    live.start("--mock-gpus", 1)
    return live


def train(live, work_s, *flags):
    """The length rides on the seed, so that all runs are equal in gpuco's eyes."""
    return live.submit(*flags, "--", sys.executable, "train.py", "--seed", work_s)


def learn_trainer(live, vram):
    (live.work / "train.py").write_text(TRAINER.format(vram=vram))
    live.run("wait", train(live, 30))


def job_process(live, job_id):
    return until(lambda: next((p for p in live.processes() if p.environ().get("GPUCO_JOB_ID") == str(job_id)), None))


def test_a_live_script_edited_while_it_waits_does_not_start_on_the_narrow_margin(one_card):
    learn_trainer(one_card, "4G")
    one_card.submit_gated("--exclusive")
    one_card.submit_gated("--vram", "6G", "--class", "light", "--priority", 1, gate="later")
    waiting = train(one_card, 5, "--live-code")
    (one_card.work / "train.py").write_text(TRAINER.format(vram="9G"))
    one_card.open_gate()
    until(lambda: one_card.show(2)["ended_at"] and "its files had changed" in one_card.run("why", waiting).stdout)
    until(lambda: one_card.show(waiting)["state"] == "queued")
    one_card.open_gate("later")
    one_card.run("wait", waiting)
    assert len(one_card.show(waiting)["attempts"]) == 1


def test_a_paused_job_runs_again_when_the_agent_dies(one_card):
    long_job = one_card.submit_mock("sgemm", "1d", "--preemptible", "--estimate", "1d")
    until(lambda: one_card.show(long_job)["class"] == "compute")
    one_card.submit_gated("--vram", "2G", "--estimate", "1m", "--class", "compute")
    process = job_process(one_card, long_job)
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    until(lambda: one_card.states() == ["paused", "running"])
    psutil.Process(one_card.process.pid).suspend()  # it hangs, so only the lease can end the pause
    until(lambda: process.status() != psutil.STATUS_STOPPED)


def test_a_job_checkpoints_for_an_urgent_one_even_behind_a_shell(one_card):
    one_card.configure("[jobs]\ncheckpoint_s = 36000\n")
    one_card.ask("reload")
    (one_card.work / "saver.py").write_text(SAVER)
    saver = one_card.submit(
        "--checkpoint", "USR1", "--estimate", "1d", "--shell", "--", f"{sys.executable} saver.py; true"
    )
    until(lambda: one_card.log(saver))
    urgent = one_card.submit("--priority", 1, "--", "true")
    one_card.run("wait", "--all")
    first, second = one_card.show(saver)["attempts"]
    assert first["ended_at"] <= one_card.show(urgent)["started_at"] < second["started_at"]
    assert (one_card.log(saver), one_card.run("logs", saver).stdout) == ("attempt 1\nsaved\n", "attempt 2\n")


def test_the_tree_is_fitted_in_a_worker_and_serves_a_new_kind(live):
    (agent := live).start(env={"PYTHONPATH": path_for_prompt_fits(live.work)})
    for number in range(8):
        agent.submit("--", "true", f"step{number}")
    until(lambda: agent.ask("node_profile")["tree_kinds"])
    agent.kill()
    agent.start()
    agent.submit_gated("--gpus", "all")
    assert agent.show(agent.submit("--", "true", "another"))["work_left"]["source"] == "user"
    assert agent.show(agent.submit("--hold", "--gpus", 0, "--", "true", "more"))["work_left"]["source"] == "tree"
