import os
import subprocess
import sys

import pytest

from gpuco.agent.gpus.tracer import Tracer
from gpuco.agent.servers.recognition import Pattern
from gpuco.model.gpu import GpuProcess, GpuSample
from gpuco.supervisor import processes


def jobs_of(tracer, pids, roots):
    sample = tracer.trace(GpuSample("u", 0, processes=tuple(map(GpuProcess, pids))), roots)
    return [process.job_id for process in sample.processes]


def test_pids_are_traced_up_the_tree_and_odd_ones_are_nobodys():
    tracer, roots = Tracer(processes), {os.getppid(): 7}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert jobs_of(tracer, [child.pid, 0, 4294967295], roots) == [7, None, None]
    assert jobs_of(Tracer(processes), [child.pid], roots) == [None], "it ended before it was looked up"
    assert jobs_of(tracer, [child.pid], roots) == [7], "NVML still lists it"
    assert jobs_of(tracer, [child.pid], {}) == [None], "its job is over"


SERVER = "import subprocess, sys; subprocess.run(['sh', '-c', 'echo $$; exec cat'], start_new_session={})"


@pytest.fixture
def start_runner():
    """Start a server with these arguments, and return the pid of its child, whose command line has none of them."""
    servers = []

    def start(*words, own_session=False):
        argv = [sys.executable, "-c", SERVER.format(own_session), *words]
        servers.append(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True))
        return int(servers[-1].stdout.readline())

    yield start
    for server in servers:
        server.communicate()


def servers_of(tracer, pids, roots=None):
    sample = tracer.trace(GpuSample("u", 0, processes=tuple(map(GpuProcess, pids))), roots or {})
    return [process.server for process in sample.processes]


def tracer_for(**texts):
    return Tracer(processes, lambda: tuple(Pattern(name, text, (os.getuid(),)) for name, text in texts.items()))


def test_a_runner_is_known_by_its_parent_and_the_longer_text_wins(start_runner):
    pids = [start_runner("llm", "serve", *words) for words in ((), ("--port", "9"))] + [start_runner("other"), 0]
    assert servers_of(tracer_for(a="llm serve", b="llm serve --port 9"), pids) == ["a", "b", None, None]


def test_a_process_of_another_session_or_user_or_of_a_job_is_no_servers(start_runner):
    window, runner = start_runner("llm", "serve", own_session=True), start_runner("llm", "serve")
    assert servers_of(tracer_for(llm="llm serve"), [window, runner]) == [None, "llm"]
    assert servers_of(tracer_for(llm="llm serve"), [runner], {os.getpid(): 7}) == [None]
    of_another = Tracer(processes, lambda: (Pattern("llm", "llm serve", (os.getuid() + 1,)),))
    assert servers_of(of_another, [runner]) == [None]


def test_a_new_config_applies_to_processes_that_are_already_known(start_runner):
    patterns, runner = [], start_runner("llm", "serve")
    tracer = Tracer(processes, lambda: tuple(patterns))
    assert servers_of(tracer, [runner]) == [None]
    patterns.append(Pattern("llm", "llm serve", (os.getuid(),)))
    assert servers_of(tracer, [runner]) == ["llm"]
