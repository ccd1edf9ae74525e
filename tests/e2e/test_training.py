"""Results, warnings and the everyday options of a researcher's jobs."""

import sys

import pytest

from tests.support.live import GPUCO, until
from tests.support.terminal import Terminal


def test_results_while_a_sweep_runs_and_after_it(agent):
    line = "echo lr={lr} loss=9; echo val_acc={lr}5; test {lr} = 0.1 || until [ -e go ]; do sleep 0.02; done"
    agent.run("submit", "--param", "lr=0.1,0.3,0.2", "--param", "size=8", "--gpus", 0, "--", "sh", "-c", line)
    until(lambda: all("val_acc" in job["metrics"] for job in agent.json("results", "g1")) and agent.ended(1))
    assert agent.run("results", "g1", "--sort", "val_acc", "--reverse", "--csv").stdout.split() == [
        "id,lr,state,loss,val_acc",
        *("2,0.3,running,9.0,0.35", "3,0.2,running,9.0,0.25", "1,0.1,done,9.0,0.15"),
    ]
    agent.kill()
    agent.open_gate()
    agent.start()
    agent.run("wait", "g1")
    metrics, parameters = {"lr": 0.2, "loss": 9, "val_acc": 0.25}, {"lr": "0.2", "size": "8"}
    assert agent.json("results", "g1")[2] == {"id": 3, "state": "done", "parameters": parameters, "metrics": metrics}
    assert "val_acc" in agent.run("results", "g1", "--sort", "val_ac", status=2).stderr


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


def test_a_name_stands_for_its_job_unless_several_have_it(agent):
    first = agent.submit("--hold", "--name", "base line", "--", "true")
    after = agent.submit("--after", "base line", "--", "true")
    agent.run("release", "base line")
    assert [job["id"] for job in agent.json("wait", "base line") + agent.json("wait", "true")] == [first, after]
    agent.submit("--hold", "--", "true")
    assert "3 (held), 2 (done)" in agent.run("cancel", "true", status=2).stderr


def test_what_was_left_in_the_background_is_named_with_the_remedy(agent):
    job = agent.submit("--", "sh", "-c", "nohup sleep 1000 &")
    for said in (agent.run("wait", job).stderr, agent.run("show", job).stdout, agent.log(job)):
        assert "sleep 1000" in said
        assert "end the script with `wait`" in said


@pytest.mark.parametrize(
    ("line", "warns"),
    [("false | tee log", True), ("set -o pipefail; true | tee log", False), ("echo '|' tea || true", False)],
)
def test_submit_warns_of_a_pipe_that_hides_a_failure(agent, line, warns):
    assert ("pipefail" in agent.run("submit", "--", "bash", "-c", line).stderr) == warns


def test_run_inside_run_is_refused_where_it_would_wait_for_itself(agent):
    inner = agent.run("run", "--gpus", 2, "--", GPUCO, "run", "--", "true", status=2)
    assert "inside job 1" in inner.stderr
    agent.run("run", "--", GPUCO, "run", "--", "true")


def test_lists_in_brackets_are_single_values(live):
    jobs = live.json("submit", "--dry-run", "--param", "layers=[64,64],[128,(1,2)],a[,b", "--", "true", "{layers}")[
        "jobs"
    ]
    assert [job["command"][1] for job in jobs] == ["[64,64]", "[128,(1,2)]", "a[", "b"]


def test_each_job_gets_a_port_of_its_own_unless_its_user_has_chosen(agent):
    line = "echo $MASTER_PORT ${PET_MASTER_PORT:-0}; until [ -e go ]; do sleep 0.02; done"
    ports = [agent.pids(agent.submit("--", "sh", "-c", line), 1)[0] for _ in range(2)]
    assert ports[0] != ports[1]
    agent.open_gate()
    assert agent.log(1).split() == [str(ports[0])] * 2
    agent.run("wait", agent.submit("--env", "MASTER_PORT=5", "--", "sh", "-c", line))
    agent.run("wait", agent.submit("--", "sh", "-c", f"{line}; : --nnodes 2"))
    assert (agent.log(3), agent.log(4)) == ("5 0\n", "0\n")


def test_what_a_runner_runs_sets_the_kind(agent):
    (uv := agent.work / "uv").write_text("#!/bin/sh\n")
    uv.chmod(0o755)
    commands = (["-m", "a.train"], ["-m", "a.evaluate"], ["some-cli"], ["--with", "x", "other-cli"], ["-q", "some-cli"])
    kinds = [agent.show(agent.submit("--hold", "--", "./uv", "run", *words))["kind"] for words in commands]
    assert (len(set(kinds)), kinds[2]) == (4, kinds[4])


def test_directives_in_a_module_and_a_notebooks_plotting_backend(agent):
    (agent.work / "a").mkdir()
    (agent.work / "a/train.py").write_text("#gpuco --gpus 2\nimport os; print(os.environ.get('MPLBACKEND'))")
    env = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    job = agent.submit("--", sys.executable, "-m", "a.train", env=env)
    assert (agent.ended(job)["gpus"], agent.log(job)) == ([0, 1], "None\n")


def test_show_gives_a_ranks_error_and_not_its_launchers_footer(agent):
    def traceback(prefix, error):
        return [f"{prefix}{line}" for line in ("Traceback (most recent call last):", '  File "a.py", line 1', error)]

    lines = traceback("[rank0]: ", "RuntimeError: Connection closed by peer") + traceback("[rank1]: ", "KeyError: 'y'")
    lines += traceback("", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + ["===="] * 30
    (agent.work / "log").write_text("\n".join(lines))
    view = agent.ended(agent.submit("--", "sh", "-c", "cat log; exit 1"))
    assert (view["error"], view["last_lines"]) == ("KeyError: 'y'", lines[3:6])


def test_history_has_one_line_a_job_at_80_columns_with_what_differs(agent):
    parameters = ("--param", "dataset=imagenet-21k-winter", "--param", "lr=0.1,0.01", "--param", "model=resnet50")
    agent.run("submit", "--name", "a-rather-long-name-for-a-sweep", *parameters, "--", "true")
    agent.run("wait", "g1")
    terminal = Terminal(agent, "env", "COLUMNS=80", "NO_COLOR=1", GPUCO, "history")
    assert terminal.status() == 0
    lines = terminal.seen.splitlines()
    assert sorted(line.split()[1] for line in lines[1:]) == ["lr=0.01", "lr=0.1"]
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
