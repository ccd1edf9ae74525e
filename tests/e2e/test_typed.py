"""What people type, through the real command and real shells."""

import os
import subprocess

import pytest

from tests.support.live import GPUCO

pytestmark = pytest.mark.usefixtures("real_time")


def test_a_crash_before_tee_fails_the_job_and_its_pipeline(agent):
    line = "sh -c 'exit 3' | tee log"
    job = agent.ended(agent.submit("--shell", "--", line, env={"SHELL": "/bin/bash"}))
    assert (job["state"], job["exit_code"], job["command"]) == ("failed", 3, ["/bin/bash", "-c", line])
    steps = f'[steps.train]\ncommand = "{line}"\n[steps.publish]\ncommand = "touch published"\nneeds = ["train"]\n'
    (agent.work / "p.toml").write_text(steps)
    agent.run("pipeline", "run", "p.toml", status=1, env={"SHELL": ""})
    assert not (agent.work / "published").exists()


def script(live, shell, text):
    """Run a script in which `gpuco` is the real command, and return the logs of the jobs that it submits."""
    (live.work / "script").write_text(text)
    environment = live.env | {"PATH": f"{os.path.dirname(GPUCO)}:{live.env['PATH']}"}
    done = subprocess.run([shell, "script"], cwd=live.work, env=environment, capture_output=True, text=True, check=True)
    assert {live.ended(job)["state"] for job in done.stdout.split()} == {"done"}
    return [live.log(job) for job in done.stdout.split()]


def test_a_job_gets_the_input_that_was_meant_for_it(agent):
    text = """
        echo a > list
        cat list | timeout 600 gpuco submit --gpus 0 -- wc -l /dev/stdin
        gpuco submit --gpus 0 -- sh <<EOF\necho from a document\nEOF
        echo b >> list
        cat list | while read x; do gpuco submit --gpus 0 -- echo $x; done
    """
    for shell in ("sh", "bash"):
        assert script(agent, shell, text) == ["1 /dev/stdin\n", "from a document\n", "a\n", "b\n"]
    loop = 'while read x; do gpuco submit --gpus 0 -- sh -c "echo $x; cat"; done < list'
    assert script(agent, "bash", loop) == ["a\n", "b\n"]
    with agent.spawn("submit", "--", "true", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as submit:
        assert int(submit.stdout.read())  # although nobody writes to its pipe, or closes it


def test_every_job_and_attempt_reads_its_input_as_it_was(agent):
    (path := agent.work / "list").write_bytes(b"a\n\xff\n")
    line = "cat >> got{n}; [ $GPUCO_ATTEMPT = 2 ]"
    words = ["submit", "--hold", "--gpus", 0, "--retries", 1, "--skip-done", "--param", "n=1,2", "--shell", "--", line]
    with path.open() as file:
        jobs = agent.run(*words, stdin=file).stdout.split()
        path.write_text("other work")
        assert len(agent.run(*words, stdin=file).stdout.split()) == 2
        assert "standard input" in agent.run("submit", "--output", "list", "--", "cat", stdin=file, status=2).stderr
    agent.ask("release", jobs=jobs)
    assert [agent.ended(job)["state"] for job in jobs] == ["done", "done"]
    assert [(agent.work / name).read_bytes() for name in ("got1", "got2")] == [b"a\n\xff\n" * 2] * 2


def test_files_are_checked_again_at_the_start(agent):
    (path := agent.work / "large").write_bytes(b"x\n" * 2**20)
    with path.open() as file:
        job = agent.submit("--gpus", 0, "--", "wc", "-l", stdin=file)
    assert (agent.ended(job)["state"], agent.log(job)) == ("done", f"{2**20}\n")
    path.write_bytes(b"y\n" * 2**20)
    agent.ask("retry", jobs=[str(job)], states=["done"])
    assert "large: it has changed since the job was submitted" in agent.ended(job)["reason"]

    job = agent.submit("--hold", "--gpus", 0, "--output", "data.txt", "--", "wc", "data.txt")
    (agent.work / "data.txt").write_text("precious")
    for request in ("release", "retry"):
        agent.ask(request, jobs=[str(job)])
        assert "would be emptied" in agent.ended(job)["reason"]
    assert (agent.work / "data.txt").read_text() == "precious"
