import sys

import psutil
import pytest

from tests.support.live import until

TRAINER = """
import os, sys
from gpuco.cli.main import main
vram = open("vram.txt").read() if os.path.exists("vram.txt") else "{vram}"
sys.exit(main(["mock-job", "evaluate", "--setup", "1", "--work", sys.argv[2].lstrip("0"), "--vram", vram]))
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


def train(live, work_s):
    """The length rides on the seed, so that all runs are equal in gpuco's eyes."""
    return live.submit("--", sys.executable, "train.py", "--seed", work_s)


def learn_trainer(live, vram):
    (live.work / "train.py").write_text(TRAINER.format(vram=vram))
    live.run("wait", train(live, 30))


def job_process(live, job_id):
    return until(lambda: next((p for p in live.processes() if p.environ().get("GPUCO_JOB_ID") == str(job_id)), None))


def test_jobs_share_once_a_run_has_shown_their_memory_and_the_plan_says_when(one_card):
    learn_trainer(one_card, "5G")
    for _ in range(3):
        train(one_card, 2000)
    until(lambda: [job["state"] for job in one_card.ask("queue")] == ["running", "running", "queued"])
    assert "free beside what is allotted to jobs 2, 3" in one_card.run("why", 4).stdout
    assert [job["id"] for job in one_card.json("plan")["jobs"]] == [2, 3, 4]
    assert "|2" in one_card.run("plan").stdout
    assert "starts in" in one_card.run("queue").stdout


def test_a_script_edited_while_it_waits_does_not_start_beside_another(one_card):
    learn_trainer(one_card, "4G")
    one_card.submit_gated("--exclusive")
    one_card.submit_gated("--vram", "5G", "--class", "light", "--priority", 1, gate="later")
    waiting = train(one_card, 5)
    (one_card.work / "train.py").write_text(TRAINER.format(vram="9G"))
    one_card.open_gate()
    until(lambda: "its files had changed" in one_card.run("why", waiting).stdout)
    assert one_card.show(waiting)["state"] == "queued"
    one_card.open_gate("later")
    one_card.run("wait", waiting)
    assert len(one_card.show(waiting)["attempts"]) == 1


def test_a_job_that_sharing_starved_of_memory_runs_again_alone_with_a_log_for_each_attempt(one_card):
    learn_trainer(one_card, "4G")
    partner = train(one_card, 2000)
    until(lambda: (one_card.show(partner)["peak_memory_mib"] or 0) > 4000)
    (one_card.work / "vram.txt").write_text("9G")  # a file that gpuco cannot know of
    victim = train(one_card, 5)
    until(lambda: (job := one_card.show(victim))["attempts"] and job["state"] == "queued")
    one_card.run("cancel", partner)
    one_card.run("wait", victim)
    assert "out of memory" in one_card.run("logs", victim, "--attempt", 1).stdout
    assert "Epoch 10/10" in one_card.run("logs", victim).stdout


def test_a_job_that_may_not_run_again_names_the_sharing_and_its_retry_runs_alone(one_card):
    learn_trainer(one_card, "4G")
    partner = train(one_card, 2000)
    until(lambda: (one_card.show(partner)["peak_memory_mib"] or 0) > 4000)
    (one_card.work / "vram.txt").write_text("9G")
    victim = one_card.submit("--no-requeue", "--", sys.executable, "train.py", "--seed", 5)
    assert "on a card that gpuco shared" in one_card.ended(victim)["reason"]
    one_card.run("retry", victim)
    assert (one_card.show(victim)["state"], one_card.show(victim)["request"]["exclusive"]) == ("queued", True)


def test_progress_in_the_output_gives_an_expected_end(one_card):
    job_id = one_card.submit_mock("bert", "300s")
    job = until(lambda: (job := one_card.show(job_id))["work_left"]["source"] == "progress" and job)
    assert job["progress"]["total"] == 10
    assert job["expected_end_at"] > job["now"]


def test_a_paused_job_runs_again_when_the_agent_dies(one_card):
    long_job = one_card.submit_mock("sgemm", "1d", "--preemptible", "--estimate", "1d")
    until(lambda: one_card.show(long_job)["class"] == "compute")
    one_card.submit_gated("--vram", "2G", "--estimate", "1m", "--class", "compute")
    process = job_process(one_card, long_job)
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    assert (one_card.show(long_job)["state"], one_card.show(2)["state"]) == ("paused", "running")
    psutil.Process(one_card.process.pid).suspend()  # it hangs, so only the lease can end the pause
    until(lambda: process.status() != psutil.STATUS_STOPPED)


def test_a_job_checkpoints_for_an_urgent_one_even_behind_a_shell(one_card):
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


def test_cool_restores_the_power_limit_after_a_crash_and_on_exit(live):
    def limit_w():
        path = live.home / "mock/limit-0"
        return float(path.read_text()) if path.exists() else 250

    live.env["GPUCO_SPEED"] = "50"
    live.start("--mock-gpus", 1, "--policy", "cool")
    live.submit_mock("sgemm", "1d")
    until(lambda: limit_w() < 200)
    live.kill()
    live.start("--mock-gpus", 1, "--policy", "cool")
    until(lambda: limit_w() == 250)
    until(lambda: limit_w() < 200)
    live.run("agent", "--stop")
    assert limit_w() == 250


def test_without_the_right_to_limit_cool_pauses_and_says_what_it_cost(live):
    live.configure("[mock]\nmay_set_power_limit = false")
    live.env["GPUCO_SPEED"] = "50"
    live.start("--policy", "cool")
    live.submit_mock("sgemm", "400s")
    live.submit_mock("evaluate", "150s")
    live.run("wait", "--all")
    assert [bool(live.show(job_id)["lost_to_ceiling_s"]) for job_id in (1, 2)] == [True, False]
    assert "holding 75 °C cost it" in live.run("why", 1).stdout
    result = live.json("simulate", "--history", "1d", "--policy", "fifo", "--policy", "cool")
    assert (result["jobs"], result["gpus"]) == (2, 2)
    assert result["policies"]["fifo"]["peak_c"]["mean"] > result["policies"]["cool"]["peak_c"]["mean"]


def test_the_tree_is_fitted_in_a_worker_and_serves_a_new_kind(agent):
    for number in range(8):
        agent.submit("--", "true", f"step{number}")
    until(lambda: agent.ask("node_profile")["tree_kinds"])
    agent.kill()
    agent.start()
    agent.submit_gated("--gpus", "all")
    assert agent.show(agent.submit("--", "true", "another"))["work_left"]["source"] == "user"
    assert agent.show(agent.submit("--hold", "--gpus", 0, "--", "true", "more"))["work_left"]["source"] == "tree"


def test_wishes_that_cannot_be_met_are_refused(agent):
    refusals = {
        "CPUs, but": ["--cpus", "99999"],
        "of RAM, but": ["--mem", "900T"],
        "MPS daemon": ["--mps"],
        "not a valid regular expression": ["--progress", "("],
        "one GPU can be paused": ["--preemptible", "--gpus", "2"],
        "a fraction of at least": ["--gpus", "1.5"],
        "until_loss": ["--until-loss", "nan"],
    }
    for words, flags in refusals.items():
        assert (
            words
            in agent.run("submit", *flags, "--", "true", status=2, env={"CUDA_MPS_PIPE_DIRECTORY": "/none"}).stderr
        )
