"""A release and this version refuse each other, and say what to restart or reinstall."""

import subprocess
import sys

import pytest

import gpuco
from tests.support.live import GPUCO
from tests.support.releases import start_released_agent

SUBMIT_FROM_PYTHON = """
import gpuco

try:
    gpuco.Client().submit("true")
except gpuco.GpucoError as error:
    print(error)
"""


def said_to_python(python, live):
    return subprocess.check_output([python, "-c", SUBMIT_FROM_PYTHON], env=live.env, cwd=live.work, text=True)


def test_a_released_agent_is_named_and_can_be_restarted(live, old_python):
    start_released_agent(live, old_python)
    job = live.submit_gated(status=3)
    live.pids(job)
    live.program = [GPUCO]
    commands = (["ping"], ["submit", "--", "true"], ["queue"], ["wait", job], ["cancel", job], ["agent", "--detach"])
    messages = [live.run(*words, status=1).stderr for words in commands]
    for message in (*messages, said_to_python(sys.executable, live), live.run("doctor", status=1).stdout):
        assert f"The agent runs gpuco 0.2.0, and this program runs {gpuco.__version__}." in message
        assert "`gpuco agent --stop`, then `gpuco agent --detach`" in message

    assert "left 1 job running" in live.run("agent", "--stop").stdout
    live.process.wait()
    (live.work.parent / "agent.out").unlink()  # what a release prints as it ends cannot be fixed any more
    live.run("agent", "--detach", "--backend", "mock")
    live.open_gate()
    assert live.ended(job)["exit_code"] == 3
    assert live.states() == ["failed"]


@pytest.mark.parametrize("words", [["submit", "--", "true"], ["queue"], ["ping"]], ids=lambda words: words[0])
def test_a_released_client_is_told_to_upgrade(agent, old_python, words):
    agent.program = [old_python, "-m", "gpuco"]
    for message in (agent.run(*words, status=1).stderr, said_to_python(old_python, agent)):
        assert f"This program runs gpuco 0.2.0, and the agent runs {gpuco.__version__}." in message
        assert "pip install --no-deps" in message
    assert agent.states() == []
