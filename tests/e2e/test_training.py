"""Results, warnings and the everyday options of a researcher's jobs."""

import sys

import pytest

from tests.support.live import GPUCO
from tests.support.terminal import Terminal

pytestmark = pytest.mark.usefixtures("real_time")


def test_output_env_cwd_and_g(agent):
    (agent.work / "sub").mkdir()
    flags = ("--cwd", "sub", "--env", "A=b=c", "-g", 0, "--name", "a/b", "--output", "out/{name}/{id}-{i}.txt")
    agent.run("submit", *flags, "--array", "7-7", "--", "sh", "-c", 'echo $A "${PWD##*/}"')
    agent.run("wait", 1)
    assert agent.run("logs", "a/b").stdout == "b=c sub\n"
    agent.run("clean")
    assert (agent.work / "sub/out/a_b/1-7.txt").read_text() == "b=c sub\n"
    assert "It can have" in agent.run("submit", "--output", "{nope}", "--", "true", status=2).stderr
    assert "--output" in agent.ended(agent.submit("--output", "/proc/x/y", "--", "true"))["reason"]


def test_run_inside_run_is_refused_where_it_would_wait_for_itself(agent):
    inner = agent.run("run", "--gpus", 2, "--", GPUCO, "run", "--", "true", status=2)
    assert "inside job 1" in inner.stderr
    agent.run("run", "--", GPUCO, "run", "--", "true")


def test_each_job_gets_a_port_of_its_own_and_no_variable_of_a_launchers(agent):
    line = "echo $GPUCO_PORT$MASTER_PORT$PET_MASTER_PORT; until [ -e go ]; do sleep 0.02; done"
    ports = [agent.pids(agent.submit("--", "sh", "-c", line), 1)[0] for _ in range(2)]
    assert ports[0] != ports[1]
    assert all(1024 < port < 65536 for port in ports)


def test_directives_in_a_module_and_a_notebooks_plotting_backend(agent):
    (agent.work / "a").mkdir()
    (agent.work / "a/train.py").write_text("#gpuco --gpus 2\nimport os; print(os.environ.get('MPLBACKEND'))")
    env = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    job = agent.submit("--", sys.executable, "-m", "a.train", env=env)
    assert (agent.ended(job)["gpus"], agent.log(job)) == ([0, 1], "None\n")


def test_history_has_one_line_a_job_at_80_columns_with_what_differs(agent):
    parameters = ("--param", "dataset=imagenet-21k-winter", "--param", "lr=0.1,0.01", "--param", "model=resnet50")
    agent.run("submit", "--name", "a-rather-long-name-for-a-sweep", *parameters, "--", "true")
    agent.run("wait", "g1")
    terminal = Terminal(agent, "env", "COLUMNS=80", "NO_COLOR=1", GPUCO, "history")
    assert terminal.status() == 0
    lines = terminal.seen.splitlines()
    assert sorted(line.split()[1] for line in lines[1:-1]) == ["lr=0.01", "lr=0.1"]
    assert max(map(len, lines)) <= 80


def test_top_shows_processes_the_host_and_a_sweeps_metrics(agent):
    line = f"echo val_acc=0.{{i}}; exec {GPUCO} mock-job sgemm --work 1h --setup 1"
    agent.run("submit", "--array", "7-8", "--", "sh", "-c", line)
    terminal = Terminal(agent, "env", "COLUMNS=150", "LINES=50", GPUCO, "top")
    terminal.expect("mock-job sgemm")
    terminal.type("\r")
    for text in (" RAM ", "val_acc=0.7", "val_acc=0.8"):
        terminal.expect(text)
    terminal.type("q")
    assert terminal.status() == 0
