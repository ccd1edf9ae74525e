"""The agent notices when its socket, its state folder, its Python or its host is not what it started with."""

import fcntl
import os
import resource
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest

from gpuco.client import autostart, process_limits
from gpuco.client.connection import answers, call
from gpuco.client.submission import capture
from gpuco.common.errors import NoAnswerError
from gpuco.common.paths import Home
from gpuco.supervisor import program
from tests.support.live import is_alive, until

# Root could raise its limits again, which no user can.
AS_A_USER = ["setpriv", "--bounding-set=-sys_resource,-sys_nice"] if os.geteuid() == 0 else []
PRINT_LIMITS = ("--", "sh", "-c", "ulimit -v; nice")
ON_OTHER_HOST = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname other && exec "$@"', "-"]


def limited(setup):
    return [*AS_A_USER, "sh", "-c", f'{setup} "$@"', "-"]


def test_a_deleted_file_of_the_agents_is_made_again(agent):
    for name in ("agent.sock", "agent.lock", "host"):
        (agent.home / name).unlink()
        until((agent.home / name).exists)
        until(lambda: answers(Home(str(agent.home))))
    assert "already running" in agent.run("agent", "--backend", "mock", status=1).stderr
    agent.run("agent", "--stop")
    assert agent.process.wait() == 0


def test_the_agent_ends_when_its_state_folder_is_moved_and_its_job_goes_on(agent):
    (pid,) = agent.pids(job := agent.submit_gated())
    moved = agent.home.rename(agent.home.with_name("moved"))
    assert agent.process.wait() == 1
    assert "was deleted, moved or replaced" in (agent.work.parent / "agent.out").read_text()
    assert is_alive(pid)
    moved.rename(agent.home)
    agent.start()
    agent.open_gate()
    agent.run("wait", job)


def test_a_submit_that_timed_out_on_a_stopped_agent_does_not_run_later(agent):
    agent.process.send_signal(signal.SIGSTOP)
    until(lambda: psutil.Process(agent.process.pid).status() == psutil.STATUS_STOPPED)
    with pytest.raises(NoAnswerError, match="Check `gpuco queue`"):
        call(Home(str(agent.home)), "submit", 0.05, **capture(["true"], os.environb))
    agent.process.send_signal(signal.SIGCONT)
    assert agent.submit("--", "true") == 1


def test_another_host_is_refused_until_it_takes_the_folder_over(agent):
    job, this_host = agent.submit_gated(), os.uname().nodename.partition(".")[0]
    agent.pids(job)
    agent.kill()
    agent.prefix = ON_OTHER_HOST
    for words in (("agent", "--backend", "mock"), ("submit", "--", "true")):
        refusal = agent.run(*words, status=1).stderr
        assert f"of the host {this_host}, and this is other" in refusal
        assert "`gpuco agent --take-over`" in refusal
    agent.run("agent", "--take-over")
    agent.start()
    agent.open_gate()
    assert len(agent.json("wait", job)[0]["attempts"]) == 1


def test_an_agent_ends_once_another_host_has_taken_its_folder_over(agent):
    (agent.home / "host").write_text("other")
    assert agent.process.wait() == 1
    assert "The host other has taken over" in (agent.work.parent / "agent.out").read_text()


def test_a_job_gets_its_own_submitters_limits_and_not_those_that_the_agent_was_started_with(live):
    live.configure('backend = "mock"\n')
    live.prefix = limited("ulimit -v 8000000; exec nice -n 7")
    first = live.submit(*PRINT_LIMITS)
    live.prefix = AS_A_USER
    second = live.submit(*PRINT_LIMITS)
    assert [job["warnings"] for job in live.json("wait", first, second)] == [[], []]
    assert live.log(first).split() == ["8000000", str(min(19, os.nice(0) + 7))]
    assert live.log(second) == subprocess.check_output(PRINT_LIMITS[1:], text=True)


# As a launcher, either of these would be worse for other submitters.
@pytest.mark.parametrize("setup", ["exec nice -n 7", "exec setpriv --no-new-privs"])
def test_a_job_that_cannot_get_its_submitters_limits_says_so(live, setup):
    live.configure('backend = "mock"\n')
    live.prefix = limited("ulimit -v 8000000; exec")
    live.submit("--", "true")
    live.prefix = limited(setup)
    job = live.submit(*PRINT_LIMITS)
    assert [warning["code"] for warning in live.json("wait", job)[0]["warnings"]] == ["unmet_limits"]
    assert "without its submitter's RLIMIT_AS" in live.run("show", job).stdout


def test_without_its_python_the_agent_keeps_jobs_waiting_and_says_to_restart_it(live, tmp_path):
    venv.create(folder := tmp_path / "venv", symlinks=True)
    live.program, installed = [folder / "bin/python", "-m", "gpuco"], live.program
    live.start(env={"PYTHONPATH": os.pathsep.join([str(Path(program.__file__).parents[2]), *sys.path])})
    live.program = installed
    shutil.rmtree(folder)
    assert "deleted or replaced" in live.json("ping")["problem"]
    os.kill(launcher := int((live.home / "launcher.pid").read_text()), signal.SIGKILL)
    until(lambda: not is_alive(launcher))
    job = live.submit("--", "true")
    assert (live.show(job)["state"], live.show(job)["reason_code"]) == ("queued", "no_launcher")
    assert "Restart it" in live.run("why", job).stdout
    live.run("agent", "--stop")
    live.start()
    live.run("wait", job)


def test_unlimited_is_sent_the_same_where_python_writes_it_as_a_large_number(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**64 - 1, 2**64 - 1))
    monkeypatch.setattr(resource, "RLIM_INFINITY", 2**64 - 1)
    limits = process_limits.soft_limits()
    assert set(limits.values()) == {-1}
    spec = {"argv": ["true"], "environment": {}, "limits": limits, "umask": 0, "cpus": [], "niceness": 0}
    assert program._Launch(spec).limits == {}  # they are what it has already


def test_the_agent_can_be_stopped_where_a_shared_lock_needs_read_access(agent, monkeypatch):
    flock = fcntl.flock

    def as_on_nfs(file, operation):
        assert not operation & fcntl.LOCK_SH or file.readable()
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    assert autostart.stop_agent(Home(str(agent.home))) == 0
    assert agent.process.wait() == 0
