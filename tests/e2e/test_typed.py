"""What people type, through the real command and real shells."""

import pytest

pytestmark = pytest.mark.usefixtures("real_time")


def test_a_crash_before_tee_fails_the_job_and_its_pipeline(agent):
    line = "sh -c 'exit 3' | tee log"
    job = agent.ended(agent.submit("--shell", "--", line, env={"SHELL": "/bin/bash"}))
    assert (job["state"], job["exit_code"], job["command"]) == ("failed", 3, ["/bin/bash", "-c", line])
    steps = f'[steps.train]\ncommand = "{line}"\n[steps.publish]\ncommand = "touch published"\nneeds = ["train"]\n'
    (agent.work / "p.toml").write_text(steps)
    agent.run("pipeline", "run", "p.toml", status=1, env={"SHELL": ""})
    assert not (agent.work / "published").exists()
