"""The version check, between this agent and a client of another version. tests/releases has the released ones."""

import pytest

import gpuco
from tests.support.live import as_version

pytestmark = pytest.mark.usefixtures("real_time")


@pytest.mark.parametrize(
    ("version", "problem", "remedy"),
    [
        ("0.0.9", "This program runs gpuco 0.0.9, and the agent runs {}.", "pip install --no-deps"),
        ("0.100.0", "The agent runs gpuco {}, and this program runs 0.100.0.", "gpuco agent --stop"),
    ],
)
def test_only_stopping_the_agent_passes_the_version_check(agent, version, problem, remedy):
    agent.program = as_version(version)
    message = agent.run("submit", "--", "true", status=1).stderr
    assert problem.format(gpuco.__version__) in message
    assert remedy in message
    assert agent.states() == []
    agent.run("agent", "--stop")
    assert agent.process.wait() == 0
