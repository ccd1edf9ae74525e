"""Scripts, holds and records of the submitted code, through a real agent."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.live import until

pytestmark = pytest.mark.usefixtures("real_time")


def write(agent, files):
    for name, text in files.items():
        (agent.work / name).write_text(text)


def runs(agent):
    return list(agent.home.glob("code/*/runs/*"))


def test_scripts_run_as_submitted_and_a_file_that_cannot_be_served_holds_its_job(agent):
    body = f'export PYTHONPATH=.\necho "$(basename "$0")"\n{agent.python} a.py\n'
    write(agent, {"a.py": "print('old')", "c.yaml": "old", "run.sh": body, "job.sh": f"#SBATCH -J a\n{body}"})
    commands = (["bash", "run.sh"], ["bash", "job.sh"], ["cat", "c.yaml"])
    script, batch, reader = (agent.submit("--hold", "--", *argv) for argv in commands)
    write(agent, {"a.py": "print('newer')", "c.yaml": "newer", "run.sh": "exit 1", "job.sh": "exit 1"})
    agent.run("release", script, batch, reader)
    agent.run("wait", script, batch)
    assert agent.log(script) == "run.sh\nold\n"
    assert agent.log(batch).endswith("job.sh\nold\n")
    until(lambda: "c.yaml" in agent.run("why", reader).stdout)
    write(agent, {"c.yaml": "old"})
    agent.run("release", reader)
    agent.run("wait", reader)
    assert (agent.log(reader), agent.show(reader)["changed_files"], runs(agent)) == ("old", [], [])


def test_a_running_job_names_what_it_read_live_and_a_killed_supervisor_leaves_nothing(agent):
    code = "import os, time; os.system('echo 2 > c.yaml'); print(open('c.yaml').read(), os.getppid()); time.sleep(600)"
    write(agent, {"c.yaml": "1", "a.py": code})
    job = agent.submit("--", agent.python, "a.py")
    until(lambda: agent.show(job)["changed_files"] == ["c.yaml"])
    until(lambda: len(agent.log(job).split()) == 2)
    assert runs(agent)
    os.kill(int(agent.log(job).split()[1]), signal.SIGKILL)
    agent.run("cancel", job)
    until(lambda: not runs(agent))


def test_each_job_has_its_diff_and_none_has_credentials_in_it(agent):
    write(agent, {"a.py": "first = 1\n", ".env": "A=first\n", "secrets.yaml": "a: first\n"})
    for line in ("init -q", "add .", "commit -q -m first"):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *line.split()], cwd=agent.work, check=True)
    write(agent, {"a.py": "second = 2\n", ".env": "A=hidden\n", "secrets.yaml": "a: hidden\n"})
    for flags in ([], [], ["--live-code"]):
        agent.run("wait", job := agent.submit(*flags, "--", "true"))
        diff = Path(agent.show(job)["diff"]).read_text()
        assert "a.py" in agent.show(job)["uncommitted_files"]
        assert "+second = 2" in diff
        assert "hidden" not in diff
