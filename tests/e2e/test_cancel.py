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


def test_what_a_job_leaves_behind_is_ended_and_reported(agent):
    job_id = agent.submit("--", "sh", "-c", "setsid sleep 1000 & echo $!")
    agent.run("wait", job_id)
    until(lambda: not is_alive(agent.pids(job_id)[0]))
    assert "ended 1 process that it left behind" in agent.run("why", job_id).stdout
