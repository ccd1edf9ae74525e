import subprocess
import sys
from pathlib import Path

import pytest

import gpuco

pytestmark = pytest.mark.usefixtures("real_time")

ROOT = Path(__file__).parents[2]


@pytest.fixture
def client(agent, monkeypatch):
    monkeypatch.chdir(agent.work)
    return gpuco.Client(agent.home)


def test_submit_wait_and_logs(client, tmp_path):
    job = client.wait(client.submit('echo "$WHO in $PWD"; exit 3', env={"WHO": 7}, cwd=tmp_path, vram="1G", gpus=1))
    assert (job.state, job.ok, job.exit_code, job.details["request"]["vram_mib"]) == ("failed", False, 3, 1024)
    assert client.logs(job) == f"7 in {tmp_path}\n"


def test_map_takes_a_grid_or_rows(client):
    grid = client.wait(client.map(["echo", "{a}{b}"], {"a": ["xy"], "b": range(2)}))
    rows = client.wait(client.map("echo {a}", [{"a": "; false"}, {"a": 2.5}], after=grid))
    assert [client.logs(job) for job in (*grid, *rows)] == ["xy0\n", "xy1\n", "; false\n", "2.5\n"]
    assert client.map(["true"], []) == []


def test_a_timeout_leaves_the_job_alone_and_events_tell_its_story(client, agent):
    events = client.events()
    job = client.submit(["sleep", 999])
    with pytest.raises(TimeoutError):
        client.wait(job, timeout=0.1)
    assert next(events).state == "running"
    agent.kill()
    agent.start()
    client.cancel(job)
    assert next(event for event in events if event.topic == "end").state == "cancelled"
    assert list(client.follow(job)) == []


def test_bad_input_raises_and_submits_nothing(client):
    with pytest.raises(gpuco.InputError, match="this node has 2"):
        client.submit(["true"], gpus=3)
    with pytest.raises(gpuco.InputError, match="no option 'gpu'"):
        client.submit(["true"], gpu=1)
    with pytest.raises(gpuco.InputError, match="at most"):
        client.map(["true"], {"a": range(10**12)})
    assert client.queue(ended_too=True) == []


def test_the_optuna_example_runs(agent):
    example = ROOT / "examples/optuna_study.py"
    printed = subprocess.check_output([sys.executable, example], env=agent.env, cwd=agent.work, text=True)
    jobs = agent.json("queue", "--all", "study")
    losses = [float(agent.log(job["id"]).split()[-1]) for job in jobs if job["state"] == "done"]
    assert (len(jobs), float(printed.split()[2])) == (12, min(losses))
