"""What real processes that a job leaves running, and a real save, look like from /proc."""

import sys

import pytest

from tests.support.live import GPUCO, until
from tests.support.terminal import Terminal

# On the tests' clock, what does no work is ended after two real seconds.
WORKER = """
import os, sys, time
ends_at = time.monotonic() + 3
with open("data", "wb", buffering=0) as file:
    while time.monotonic() < ends_at:
        if sys.argv[1] == "disk":
            file.write(bytes(1 << 20))
            time.sleep(0.05)
open("finished", "w").close()
sys.exit(int(sys.argv[2]))
"""
SAVER = """
import signal, sys, time
def save(*_):
    with open("checkpoint", "wb", buffering=0) as file:
        for _ in range(60):
            file.write(b"x")
            time.sleep(0.05)
    sys.exit(0)
signal.signal(signal.SIGTERM, save if sys.argv[1] == "saves" else signal.SIG_IGN)
with open("metrics.csv", "w", buffering=1) as metrics:
    while True:
        print("ready")
        print("1,2", file=metrics)
        time.sleep(0.02)
"""


def warnings_of(job):
    return [each["code"] for each in job["warnings"]]


def test_a_job_lasts_while_what_it_left_writes_and_fails_with_it(agent):
    (agent.work / "worker.py").write_text(WORKER)
    script = f"(while :; do echo idle; sleep 0.5; done) & nohup {sys.executable} -S worker.py disk 3 &"
    job = agent.ended(agent.submit("--", "sh", "-c", script))
    assert (job["state"], job["exit_code"], (agent.work / "finished").exists()) == ("failed", 3, True)
    assert sorted(warnings_of(job)) == ["failed_in_background", "left_running"]
    assert "ended with code 3" in agent.log(job["id"])


def test_work_on_a_card_alone_keeps_a_job(agent):
    job = agent.ended(agent.submit("--", "sh", "-c", f"{GPUCO} mock-job bert --setup 1s --work 100s &"))
    assert (job["state"], warnings_of(job)) == ("done", [])
    assert job["run_s"] > 100


def test_what_does_no_work_is_ended_and_named(agent):
    job = agent.submit("--", "sh", "-c", "nohup sleep 1000 &")
    for said in (agent.run("wait", job).stderr, agent.run("show", job).stdout, agent.log(job)):
        assert "sleep 1000" in said


@pytest.mark.usefixtures("real_time")
def test_a_monitor_that_its_script_kills_fails_nothing(agent):
    script = "sh -c 'trap \"sleep 0.1; exit 143\" TERM; touch up; while :; do sleep 0.02; done' &"
    agent.run("wait", agent.submit("--", "sh", "-c", script + " until [ -e up ]; do sleep 0.02; done; kill $!"))


def test_ctrl_c_ends_a_run_that_goes_on_in_the_background(agent):
    terminal = Terminal(agent, GPUCO, "run", "--", "sh", "-c", f"{GPUCO} mock-job bert --setup 1s --work 9h &")
    terminal.expect("the job goes on")
    terminal.type("\x03")
    assert (terminal.status() != 0, agent.ended(1)["state"]) == (True, "cancelled")


@pytest.mark.parametrize(("how", "signal", "saved_bytes"), [("saves", None, 60), ("ignores", "SIGKILL", 0)])
def test_a_save_that_writes_outlasts_its_grace_period_but_a_log_does_not(live, how, signal, saved_bytes):
    live.configure("[jobs]\ngrace_s = 30\n")
    live.start()
    (live.work / "saver.py").write_text(SAVER)
    job = live.submit("--", sys.executable, "-S", "saver.py", how)
    until(lambda: live.log(job))
    asked_at = live.ask("ping")["now"]
    live.run("cancel", job)
    assert live.ended(job)["signal"] == signal
    assert live.ended(job)["ended_at"] - asked_at < 600
    assert sum(len(path.read_bytes()) for path in live.work.glob("checkpoint")) == saved_bytes


def test_an_idle_helper_that_exits_badly_as_its_parent_ends_fails_nothing(agent):
    script = (
        "import os, subprocess, time\n"
        "helper = subprocess.Popen('read line', shell=True, stdin=subprocess.PIPE)\n"
        "time.sleep(2.2); helper.stdin.close(); os.waitid(os.P_PID, helper.pid, os.WEXITED | os.WNOWAIT); os._exit(0)"
    )
    job = agent.ended(agent.submit("--", sys.executable, "-S", "-c", script))
    assert (job["state"], job["exit_code"]) == ("done", 0)


def test_a_stage_in_the_background_that_only_loses_its_reader_fails_nothing(agent):
    job = agent.ended(agent.submit("--", "sh", "-c", "yes | sleep 1.3 &"))
    assert (job["state"], job["exit_code"]) == ("done", 0)
