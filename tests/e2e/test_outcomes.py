"""What a waiter, a dependant or a notification is told does not depend on which jobs are still stored."""

import contextlib
import json
import math
import shutil
import signal
import subprocess

import pytest

from gpuco.queue.store import Store
from gpuco.queue.store.schema import open_database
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


def test_a_recovered_database_gives_no_new_job_the_id_of_a_removed_one(agent):
    agent.run("wait", agent.submit("--group", "old", "--", "true"))
    agent.run("clean")
    agent.run("agent", "--stop")
    agent.run("agent", "--recover")
    agent.start()
    assert agent.submit("--group", "new", "--", "false") == 2
    assert [job["state"] for job in agent.json("wait", "new", status=1)] == ["failed"]


def test_a_dependant_comes_back_when_its_removed_group_is_repeated_and_succeeds(agent):
    sweep = ("submit", "--group", "tr", "--array", "1-2", "--skip-done", *FAILS_FOR_2)
    agent.run(*sweep)
    agent.run("wait", "tr", status=1)
    agent.run("clean")
    assert "have been removed" in agent.run("retry", "tr", status=2).stderr
    dependant = agent.submit("--after", "tr", "--", "true")
    agent.open_gate("fixed")
    agent.run(*sweep)
    agent.run("wait", "tr", dependant)


def test_a_dependant_follows_a_step_that_was_removed_and_then_fails(agent):
    (agent.work / "p.toml").write_text('[steps.a]\ncommand = "test ! -e bad"\n')
    agent.run("pipeline", "run", "p.toml")
    dependant = agent.submit("--hold", "--after", "p.a", "--", "true")
    assert agent.json("clean")["removed"] == [1]
    assert agent.json("pipeline", "run", "--resume", "--no-wait", "p.toml")["ids"] == []
    agent.open_gate("bad")
    agent.run("pipeline", "run", "p.toml", status=1)
    assert agent.show(dependant)["state"] == "cancelled"


def test_skip_done_is_refused_where_a_group_would_succeed_without_work_that_runs_elsewhere(agent):
    sweep = ("--array", "1-2", *FAILS_FOR_2)
    agent.run("submit", "--hold", *sweep)
    assert "outside the group tr" in agent.run("submit", "--group", "tr", "--skip-done", *sweep, status=2).stderr


def test_skip_done_releases_the_rest_of_a_sweep_that_was_held_for_failing(agent):
    sweep = ("submit", "--group", "tr", "--array", "1-12", "--skip-done", "--", "test", "-e", "fixed")
    agent.run(*sweep)
    agent.run("wait", "tr", status=1)
    assert "held" in agent.states()
    agent.open_gate("fixed")
    agent.run(*sweep)
    agent.run("wait", "tr")


def test_a_groups_failure_is_not_forgotten_before_its_successes(agent):
    agent.run("submit", "--group", "tr", "--array", "1-2", *FAILS_FOR_2)
    agent.run("wait", "tr", agent.submit("--", "true"), status=1)
    agent.run("clean", "tr")
    agent.run("agent", "--stop")
    store = Store(open_database(str(agent.home / "gpuco.db")))
    with contextlib.closing(store.database), store.transaction:
        store.database.execute("UPDATE removed_jobs SET removed_at = 0 WHERE state = 'failed'")
        assert store.outcomes.forget(1000, 1000, 10) == 0
        assert [store.outcomes.forget(math.inf, math.inf, 1) for _ in range(3)] == [1, 1, 0]


def test_a_removed_job_keeps_nothing_of_its_command(agent):
    agent.run("wait", agent.submit("--shell", "--", "TOKEN=hush true hush"))
    agent.run("clean")
    assert "hush" not in agent.run("wait", "--json", 1).stdout


def test_wait_does_not_take_a_job_of_a_new_queue_for_its_own(agent):
    waiter = begin_waiting(agent, "wait", agent.submit_gated(status=3))
    waiter.send_signal(signal.SIGSTOP)
    agent.kill()
    shutil.rmtree(agent.home)
    agent.start()
    agent.run("wait", agent.submit("--", "true"))
    waiter.send_signal(signal.SIGCONT)
    assert "was replaced by a new one" in waiter.communicate()[1]
    assert waiter.returncode == 1
