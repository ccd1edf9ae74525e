import sys

from tests.support.live import is_alive, until

ESCAPER = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
os.write(1, b"%d\\n" % os.getpid())
time.sleep(1000)
"""


def test_cancel_kills_descendants_that_ignore_sigterm_and_left_the_session(agent):
    job_id = agent.submit("--", sys.executable, "-c", ESCAPER)
    pids = agent.pids(job_id, 2)
    asked_at = agent.ask("ping")["now"]
    agent.run("cancel", job_id)
    job = agent.ended(job_id)
    assert (job["state"], job["signal"]) == ("cancelled", "SIGKILL")
    assert job["ended_at"] - asked_at >= 10
    assert not any(map(is_alive, pids))
    agent.run("wait", job_id, status=1)


def test_a_job_may_clean_up_in_its_grace_period(agent):
    job_id = agent.submit("--", "sh", "-c", "trap 'echo saved; exit 0' TERM; echo $$; while :; do sleep 1; done")
    agent.pids(job_id)
    agent.run("cancel", "--grace", "1d", job_id)
    job = agent.ended(job_id)
    assert (job["state"], job["exit_code"]) == ("cancelled", 0)
    assert "saved" in agent.log(job_id)


def test_a_second_cancel_can_shorten_the_grace_period(agent):
    job_id = agent.submit("--", sys.executable, "-c", ESCAPER)
    agent.pids(job_id, 2)
    agent.run("cancel", "--grace", "1d", job_id)
    assert agent.show(job_id)["state"] == "running"
    agent.run("cancel", "--grace", "0", job_id)
    assert agent.ended(job_id)["state"] == "cancelled"


def test_a_queued_job_is_cancelled_without_running_and_a_wrong_id_cancels_nothing(agent):
    agent.submit_gated("--gpus", "all")
    agent.submit("--", "touch", "ran")
    assert "no job 9" in agent.run("cancel", 2, 9, status=2).stderr
    assert agent.show(2)["state"] == "queued"
    agent.run("cancel", "@")
    agent.open_gate()
    agent.run("wait", 1)
    assert "had already ended" in agent.run("cancel", 1).stdout
    assert [(job["state"], len(job["attempts"])) for job in agent.json("queue", "--all")] == [
        ("done", 1),
        ("cancelled", 0),
    ]
    assert not (agent.work / "ran").exists()


def test_a_job_that_ignores_sigterm_is_killed_after_its_time_limit_and_the_next_runs(agent):
    agent.submit("--gpus", "all", "--time", "30s", "--", "sh", "-c", "trap '' TERM; sleep 1000")
    agent.run("wait", agent.submit("--", "true"))
    job = agent.show(1)
    assert (job["state"], job["reason"], job["signal"]) == ("failed", "reached its time limit of 30 s", "SIGKILL")
    assert job["run_s"] >= 40


def test_what_a_job_leaves_behind_is_ended_and_reported(agent):
    job_id = agent.submit("--", "sh", "-c", "setsid sleep 1000 & echo $!")
    agent.run("wait", job_id)
    until(lambda: not is_alive(agent.pids(job_id)[0]))
    assert "ended 1 process that it left behind" in agent.run("why", job_id).stdout
