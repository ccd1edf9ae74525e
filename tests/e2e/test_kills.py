import contextlib
import random
import socket
import threading
from collections import Counter

import psutil

from gpuco.client.connection import call
from gpuco.client.submission import capture
from gpuco.common.errors import NoAgentError
from gpuco.common.paths import Home
from tests.support.live import until

JOBS, KILLS = 1000, 200


def request_for(number, live):
    script = f"echo {number} >> {live.work}/ran; sleep 0.0{number % 5}; exit {number % 3}"
    return capture(["sh", "-c", script], {b"PATH": b"/usr/bin:/bin", b"GPUCO_HOME": bytes(live.home)}, str(number))


def victims(live, sort):
    if sort == "agent":
        return [psutil.Process(live.process.pid)]
    launchers = psutil.Process(live.process.pid).children()
    launchers = [child for child in launchers if "-S" in child.cmdline()]
    return launchers if sort == "launcher" else [child for launcher in launchers for child in launcher.children()]


def test_kills_at_any_point_lose_no_job_run_none_twice_and_invent_no_exit_code(live):
    rng, home = random.Random(0), Home(str(live.home))
    options = ("--mock-gpus", 4, "--policy", "fifo")
    live.start(*options)
    acknowledged, kills, allowed = {}, Counter(), threading.Semaphore(0)

    def submit_all():
        for number in range(JOBS):
            allowed.acquire()
            request = request_for(number, live)
            while number not in acknowledged:
                with contextlib.suppress(NoAgentError):
                    (acknowledged[number],) = call(home, "submit", **request)["ids"]
                up.wait()

    up, submitter = threading.Event(), threading.Thread(target=submit_all, daemon=True)
    up.set()
    submitter.start()
    for sort in rng.choices(["agent", "launcher", "supervisor"], [1, 2, 3], k=KILLS):
        allowed.release(JOBS // KILLS - 1)

        def strike(sort=sort):
            with contextlib.suppress(psutil.Error):
                if found := victims(live, sort):
                    rng.choice(found).kill()
                    return True
            if len(acknowledged) < JOBS and not live.ask("queue"):
                allowed.release()
            elif not live.ask("queue"):
                live.submit("--name", "spare", "--", "sleep", "0.2")
            return False

        until(strike)
        kills[sort] += 1
        if sort == "agent":
            up.clear()
            live.process.wait()
            live.start(*options)
            up.set()
    allowed.release(JOBS)
    submitter.join()
    jobs = [job for job in live.json("wait", "--all", status=1) if job["name"] != "spare"]
    assert min(kills.values()) >= 20
    assert {int(job["name"]): job["id"] for job in jobs} == acknowledged
    assert len(jobs) == JOBS
    assert Counter((live.work / "ran").read_text().split()) == Counter(map(str, range(JOBS)))
    unknown = [job for job in jobs if job["exit_code"] is None]
    assert all(job["exit_code"] == int(job["name"]) % 3 for job in jobs if job not in unknown)
    assert all("supervisor was killed" in job["reason"] for job in unknown)
    assert 0 < len(unknown) <= kills["supervisor"]


def test_a_submit_whose_reply_was_lost_makes_one_job(agent):
    """A stand-in on the socket passes the first request on, and drops the reply."""
    path, real = agent.home / "agent.sock", agent.home / "real.sock"
    (process := psutil.Process(agent.process.pid)).suspend()  # or it might notice, and make its socket again
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    path.rename(real)
    with socket.socket(socket.AF_UNIX) as stand_in, socket.socket(socket.AF_UNIX) as onward:
        stand_in.bind(str(path))
        stand_in.listen()
        client = agent.spawn("submit", "--array", "1-3", "--", "true", stdout=-1)
        with stand_in.accept()[0] as link, link.makefile("rb") as lines:
            real.replace(path)
            process.resume()
            onward.connect(str(path))
            onward.sendall(lines.readline())
            assert onward.recv(1)
    assert client.communicate()[0] == b"1\n2\n3\n"
    assert len(agent.states()) == 3
