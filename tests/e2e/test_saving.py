"""Which of a job's processes get the signal to save."""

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


def test_only_the_program_is_asked_to_save_and_its_script_goes_on_only_after_the_last_attempt(agent, train):
    agent.configure("[jobs]\ncheckpoint_s = 36000\n")
    agent.ask("reload")
    (agent.work / "saved").write_text("earlier\n")
    script = ("bash", "-c", '"$@"; echo $GPUCO_ATTEMPT >> next', "-")
    agent.pids(job := agent.submit("--checkpoint", "USR1", "--gpus", 2, "--estimate", "5d", "--", *script, *train))
    urgent = agent.submit("--priority", 1, "--", "true")
    first, second = (view := agent.ended(job))["attempts"]
    assert first["ended_at"] <= agent.show(urgent)["started_at"] < second["started_at"]
    assert (view["state"], saved(agent), (agent.work / "next").read_text()) == ("done", ["earlier", "SIGUSR1"], "2\n")


def test_a_program_with_no_handler_is_not_sent_the_checkpoint_signal(agent):
    script = "trap true EXIT; echo $$; until [ -e go ]; do sleep 0.02; done"
    (pid,) = agent.pids(job := agent.submit("--checkpoint", "USR1", "--gpus", 2, "--", "bash", "-c", script))
    urgent = agent.submit("--priority", 1, "--", "true")
    until(lambda: [warning["code"] for warning in agent.show(job)["warnings"]] == ["no_handler"])
    assert (is_alive(pid), agent.show(urgent)["state"]) == (True, "queued")
    agent.open_gate()
    assert "none of its processes handles that signal" in agent.run("wait", job, urgent).stderr
    assert len(agent.show(job)["attempts"]) == 1
