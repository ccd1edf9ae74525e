"""What `wait` and `queue` make of a queue that is replaced, or is very long."""

import shutil
import signal
import subprocess

from tests.support.live import until
from tests.support.terminal import Terminal


def begin_waiting(agent, *words):
    """Start a command, and return once it has had a request open for as long as another takes."""
    command = agent.spawn(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    until(lambda: agent.is_connected(command) and agent.run("ping") and agent.is_connected(command))
    return command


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


def test_queue_on_a_terminal_fetches_little_more_than_it_shows(agent):
    counter = (
        "import sys, gpuco.client.connection as c; from gpuco.cli.main import main; read, sizes = c.read_reply, []; "
        "c.read_reply = lambda line: sizes.append(len(line)) or read(line); main(); print('bytes:', sum(sizes))"
    )
    agent.run("submit", "--hold", "--array", "1-3000", "--", "true")
    for which in ("g1", "--all"):
        if which == "--all":
            agent.run("cancel", "g1")
        terminal = Terminal(agent, agent.python, "-c", counter, "queue", which)
        assert terminal.status() == 0
        assert "Only 200 jobs are shown" in terminal.seen
        assert ("\n3000 " in terminal.seen) == (which == "--all")
        assert int(terminal.seen.split()[-1]) < len(agent.run("queue", "--json", which).stdout) / 10
