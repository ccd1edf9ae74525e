"""What a waiter, a dependant or a notification is told does not depend on which jobs are still stored."""

import json
import subprocess

import pytest

from tests.support.live import until
from tests.support.terminal import Terminal

FAILS_FOR_2 = ("--", "sh", "-c", "test {i} != 2 || test -e fixed")


def begin_waiting(agent, *words):
    """Start a command, and return once it has had a request open for as long as another takes."""
    command = agent.spawn(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    until(lambda: agent.is_connected(command) and agent.run("ping") and agent.is_connected(command))
    return command


@pytest.mark.parametrize("cleaned", [False, True])
def test_a_sweep_that_is_repeated_and_fails_again_does_not_let_its_dependant_run(agent, cleaned):
    sweep = ("submit", "--group", "tr", "--array", "1-3", "--skip-done", *FAILS_FOR_2)
    agent.run(*sweep)
    dependant = agent.submit("--after", "tr", "--", "touch", "ran")
    agent.run("wait", "tr", status=1)
    if cleaned:
        agent.run("clean", "--done")
    agent.run(*sweep)
    agent.run("wait", "tr", dependant, status=1)
    assert not (agent.work / "ran").exists()

    agent.open_gate("fixed")
    agent.run(*sweep)
    agent.run("wait", "tr", dependant)
    assert (agent.work / "ran").exists()


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("which", ["--all", "1-2"])
def test_wait_reports_a_failure_that_was_cleaned_meanwhile(agent, which, restarts):
    failing, _ = agent.submit_gated(gate="first", status=3), agent.submit_gated()
    waiter = begin_waiting(agent, "wait", which)
    agent.open_gate("first")
    agent.ended(failing)
    assert agent.json("clean")["removed"] == [failing]
    if restarts:
        agent.kill()
        agent.start()
    agent.open_gate()
    assert "failed: exited with code 3" in waiter.communicate()[1]
    assert waiter.returncode == 1


def test_a_later_wait_for_all_leaves_out_what_was_cleaned_before_it(agent):
    agent.run("wait", agent.submit("--", "false"), status=1)
    agent.run("clean")
    agent.submit("--", "true")
    agent.run("wait", "--all")


def test_a_removed_job_still_answers_wait_and_after(agent):
    agent.run("wait", agent.submit("--", "false"), agent.submit("--", "true"), status=1)
    agent.run("clean")
    agent.run("wait", 2)
    assert [(job["state"], job["removed"]) for job in agent.json("wait", 1, status=1)] == [("failed", True)]
    assert "It was removed as failed" in agent.run("show", 1, status=2).stderr
    assert agent.ended(agent.submit("--after", 1, "--", "true"))["state"] == "cancelled"


def test_a_sweeps_notification_counts_a_failure_that_was_cleaned(agent):
    line = "test {i} != 2 && until [ -e go ]; do sleep 0.02; done"
    agent.run("submit", "--array", "1-2", "--notify", "echo $GPUCO_STATE > told", "--", "sh", "-c", line)
    agent.ended(2)
    assert agent.json("clean", 2)["removed"] == [2]
    agent.open_gate()
    assert until(lambda: (agent.work / "told").exists() and (agent.work / "told").read_text()) == "failed\n"


def test_a_pipeline_succeeds_although_its_first_step_is_cleaned_meanwhile(agent):
    (agent.work / "p.toml").write_text(
        '[steps.a]\ncommand = "true"\n[steps.b]\nneeds = ["a"]\ncommand = "until [ -e go ]; do sleep 0.02; done"\n'
    )
    runner = agent.spawn("pipeline", "run", "--json", "p.toml", stdout=subprocess.PIPE)
    until(lambda: agent.states() == ["done", "running"])
    assert agent.json("clean")["removed"] == [1]
    agent.open_gate()
    assert [step["state"] for step in json.loads(runner.communicate()[0])["steps"]] == ["done", "done"]
    assert runner.returncode == 0
    agent.run("clean")
    agent.run("pipeline", "cancel", "p.toml")


def test_wait_returns_for_a_job_that_comes_after_a_held_sweep(agent):
    agent.run("submit", "--group", "tr", "--array", "1-20", "--", "false")
    last = agent.submit("--after", agent.submit("--after", "tr", "--", "true"), "--", "true")
    assert "tr is held, since its first jobs failed" in agent.run("wait", last, status=1).stderr


@pytest.mark.parametrize("words", [("--all",), ("g1",)])
def test_queue_on_a_terminal_fetches_little_more_than_it_shows(agent, words):
    agent.run("submit", "--hold", "--array", "1-3000", "--", "true")
    if "--all" in words:
        agent.run("cancel", "g1")
    counter = (
        "import sys, gpuco.client.connection as c; from gpuco.cli.main import main; read, sizes = c.read_reply, []; "
        "c.read_reply = lambda line: sizes.append(len(line)) or read(line); main(); print('bytes:', sum(sizes))"
    )
    terminal = Terminal(agent, agent.python, "-c", counter, "queue", *words)
    assert terminal.status() == 0
    assert "Only 200 jobs are shown" in terminal.seen
    assert ("\n3000 " in terminal.seen) == ("--all" in words)
    assert int(terminal.seen.split()[-1]) < len(agent.run("queue", "--json", *words).stdout) / 10
