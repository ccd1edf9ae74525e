"""Signals to save, time limits, and edits of running jobs."""

import pytest

from tests.support.live import is_alive, until

# Like a trainer, it needs its forked worker in order to save.
TRAINER = """
import os, signal, sys, time
from pathlib import Path

if (worker := os.fork()) == 0:
    time.sleep(1000)
signals = []
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: signals.append(signal.Signals(number).name))
print(worker)
if Path("saved").exists() and len(Path("saved").read_text().split()) == 2:
    os.kill(worker, signal.SIGKILL)
    sys.exit(0)
while not signals:
    time.sleep(0.01)
time.sleep(0.1)
assert os.waitpid(worker, os.WNOHANG) == (0, 0)
with open("saved", "a") as file:
    print(signals[0], file=file)
os.kill(worker, signal.SIGKILL) if signals[0] == "SIGUSR1" else None
"""


@pytest.fixture
def train(agent):
    (agent.work / "train.py").write_text(TRAINER)
    return [agent.python, "-S", "train.py"]


def saved(agent):
    return (agent.work / "saved").read_text().split()


@pytest.mark.parametrize("wrapper", [[], ["bash", "-c", '"$@" | cat; touch next', "-"], ["timeout", "1000"]])
def test_a_cancelled_program_saves_before_the_rest_is_ended(agent, train, wrapper):
    (worker,) = agent.pids(job := agent.submit("--", *wrapper, *train))
    agent.run("cancel", "--grace", "1h", job)
    assert agent.ended(job)["state"] == "cancelled"
    assert (saved(agent), is_alive(worker), (agent.work / "next").exists()) == (["SIGTERM"], False, False)


@pytest.mark.parametrize(("flags", "first"), [([], "SIGTERM"), (["--checkpoint", "USR1", "--gpus", 2], "SIGUSR1")])
def test_it_saves_at_its_limit_and_is_not_called_done(agent, train, flags, first):
    agent.configure("[jobs]\ngrace_s = 3600\n")
    agent.run("agent", "--reload")
    job = agent.ended(agent.submit("--time", 80, *flags, "--", *train))
    assert (job["state"], job["reason_code"], job["exit_code"], saved(agent)) == ("failed", "time_limit", 0, [first])


def test_a_long_run_goes_on_in_slices_and_its_script_goes_on_only_after_the_last(agent, train):
    script = ("bash", "-c", '"$@"; echo $GPUCO_ATTEMPT >> next', "-")
    job = agent.submit("--time", 80, "--checkpoint", "USR1", "--requeue-at-limit", "--", *script, *train)
    (view,) = agent.json("wait", job)
    assert [attempt["cause"] for attempt in view["attempts"]] == ["time_limit", "time_limit", "exited"]
    assert (agent.work / "next").read_text() == "3\n"


def test_a_save_that_is_cut_off_gets_a_warning(agent):
    program = "import signal, time; signal.signal(15, lambda *_: time.sleep(1000)); print(1); time.sleep(1000)"
    agent.pids(job := agent.submit("--", agent.python, "-S", "-c", program))
    agent.run("cancel", "--grace", 1, job)
    assert "may not have saved" in agent.run("wait", job, status=1).stderr


def test_slices_that_get_no_further_end(agent):
    job = agent.submit("--time", 20, "--requeue-at-limit", "--", "sh", "-c", "echo step 3/10; sleep 1000")
    assert (agent.ended(job)["reason_code"], len(agent.show(job)["attempts"])) == ("no_progress", 2)


def test_a_program_with_no_handler_is_not_sent_the_checkpoint_signal(agent):
    script = "trap true EXIT; echo $$; until [ -e go ]; do sleep 0.02; done"
    (pid,) = agent.pids(job := agent.submit("--checkpoint", "USR1", "--gpus", 2, "--", "bash", "-c", script))
    urgent = agent.submit("--priority", 1, "--", "true")
    until(lambda: [warning["code"] for warning in agent.show(job)["warnings"]] == ["no_handler"])
    assert (is_alive(pid), agent.show(urgent)["state"]) == (True, "queued")
    agent.open_gate()
    assert "none of its processes handles that signal" in agent.run("wait", job, urgent).stderr
    assert len(agent.show(job)["attempts"]) == 1


def test_a_running_job_takes_a_new_limit_name_estimate_and_priority(agent):
    agent.pids(job := agent.submit_gated("--time", 100))
    agent.run("edit", job, "--time", "9h", "--name", "the big one", "--estimate", "5h", "--priority", 3)
    agent.kill()
    agent.start()
    view = until(lambda: (view := agent.json("show", "the big one"))["run_s"] > 120 and view)
    assert (view["state"], view["priority"], view["work_left"]["source"]) == ("running", 3, "estimate")
    assert "only --time" in agent.run("edit", job, "--gpus", 2, status=1).stdout
    assert "Give a longer --time" in agent.run("edit", job, "--time", 1, status=2).stderr
    agent.run("edit", job, "--time", round(agent.show(job)["run_s"] + 60))
    assert agent.ended(job)["reason_code"] == "time_limit"


def test_a_service_has_no_end(agent):
    agent.pids(job := agent.submit_gated("--service", "--gpus", 2))
    behind = agent.submit("--", "true")
    assert (agent.show(job)["work_left"], agent.show(job)["expected_end_at"]) == (None, None)
    assert agent.show(behind)["expected_start_at"] is None
    assert [each["end_at"] for each in agent.json("plan")["jobs"]] == [None]
    assert "never" in agent.run("plan").stdout
