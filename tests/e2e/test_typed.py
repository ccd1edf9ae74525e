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


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_job_gets_the_input_that_was_meant_for_it(agent, shell):
    text = """
        printf 'a\\nb\\n' > list
        gpuco submit --gpus 0 --at +20s -- wc -l < list
        echo c >> list
        cat list | timeout 600 gpuco submit --gpus 0 -- wc -l /dev/stdin
        gpuco submit --gpus 0 -- sh <<EOF\necho from a document\nEOF
        printf 'a\\nb\\n' > list
        while read x; do gpuco submit --gpus 0 -- echo $x; done < list
        cat list | while read x; do gpuco submit --gpus 0 -- echo $x; done
    """
    assert script(agent, shell, text) == ["2\n", "3 /dev/stdin\n", "from a document\n", *["a\n", "b\n"] * 2]


def test_every_job_and_attempt_reads_its_input_from_the_start(agent):
    (agent.work / "list").write_bytes(b"a\n\xff\n")
    words = ["--gpus", "0", "--retries", "1", "--skip-done", "--param", "n=1,2", "--", "sh", "-c"]
    with (agent.work / "list").open() as file:
        jobs = agent.run("submit", *words, "cat >> got{n}; [ $GPUCO_ATTEMPT = 2 ]", stdin=file).stdout.split()
        assert file.tell() == 0
    assert [agent.ended(job)["state"] for job in jobs] == ["done", "done"]
    assert [(agent.work / name).read_bytes() for name in ("got1", "got2")] == [b"a\n\xff\n" * 2] * 2
    with (agent.work / "got1").open() as other:  # so it is other work
        assert agent.json("submit", *words, "cat >> got{n}; [ $GPUCO_ATTEMPT = 2 ]", stdin=other).keys() == {
            "ids",
            "group",
        }
        assert (
            "its standard input" in agent.run("submit", "--output", "got1", "--", "cat", stdin=other, status=2).stderr
        )


def test_a_large_input_must_not_change(agent):
    (path := agent.work / "large").write_bytes(b"x\n" * 2**20)
    with path.open() as file:
        job = agent.submit("--gpus", 0, "--", "wc", "-l", stdin=file)
    assert (agent.ended(job)["state"], agent.log(job)) == ("done", f"{2**20}\n")
    path.write_bytes(b"y\n" * 2**20)
    agent.ask("retry", jobs=[str(job)], states=["done"])
    assert "large: it has changed since the job was submitted" in agent.ended(job)["reason"]


def test_a_pipe_that_nobody_writes_to_holds_up_nothing(agent):
    with agent.spawn("submit", "--", "true", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as submit:
        assert submit.stdout.read() == b"1\n"


def test_an_input_that_appears_later_is_not_emptied(agent):
    job = agent.submit("--hold", "--output", "data.txt", "--", "wc", "data.txt")
    (agent.work / "data.txt").write_text("precious")
    agent.ask("release", jobs=[str(job)])
    assert "would be emptied" in agent.ended(job)["reason"]
    assert (agent.work / "data.txt").read_text() == "precious"
