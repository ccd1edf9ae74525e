import json
import os
import socket
import time

from gpuco.queue.clock import Clock
from gpuco.supervisor import journal, processes
from gpuco.supervisor.supervise import Supervisor
from tests.support.live import until


def test_a_step_of_the_systems_clock_moves_the_agents_neither_way_nor_back_after_a_restart():
    wall = [time.time()]
    clock = Clock(1, wall_time=lambda: sum(wall))
    before = clock.now()
    for step_s in (86_400, -2 * 86_400):
        wall.append(step_s)
        assert before <= clock.now() < before + 3600
    assert Clock(1, clock.anchor, not_before=before, wall_time=clock.wall_time).now() >= before


def test_time_suspended_counts_against_no_limit(tmp_path):
    """The machine sleeps for a day as soon as the job has made the file."""
    spec = {"argv": ["sh", "-c", "touch slept; until grep -q seen slept; do sleep 0.02; done"], "script": ""}
    spec |= {"directory": str(tmp_path), "environment": {"PATH": os.defpath}, "umask": 0o22, "cpus": [0], "niceness": 0}
    spec |= {"limits": {}, "slurm": None, "suspension": None, "lease_s": None, "time_limit_s": 3600, "speed": 1}
    spec |= {"grace_s": 0, "log_limit_mib": 1, "launched_uptime_s": processes.uptime_s()}
    spec |= {"checkpoint_signal": None}
    listener, link = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    listener.bind("")
    listener.listen()
    link.connect(listener.getsockname())
    if (supervisor := os.fork()) == 0:
        try:
            awake_s = processes.uptime_s
            processes.uptime_s = lambda: awake_s() + 86_400.5 * (tmp_path / "slept").exists()
            os.dup2(os.open(tmp_path / "log", os.O_RDWR | os.O_CREAT), 1)
            Supervisor(listener, os.open(tmp_path / "journal", os.O_WRONLY | os.O_CREAT)).run()
        finally:
            os._exit(0)
    with listener, link, link.makefile("rb") as lines:
        link.sendall(json.dumps(spec).encode() + b"\n")
        until(lambda: (tmp_path / "slept").exists())
        with (tmp_path / "log").open("a") as log:
            log.write("step 1/2\n")
        assert any(b"progress" in line for line in lines)  # so it has looked at its deadlines since
        (tmp_path / "slept").write_text("seen")
        os.waitpid(supervisor, 0)
    facts = journal.decode((tmp_path / "journal").read_bytes())
    assert (facts["cause"], facts["exit_code"], facts["host_sleep_s"]) == ("exited", 0, 86_400)
