"""What a released agent has stored, and the jobs that it runs, are taken over whole."""

import subprocess

import pytest

from tests.support.live import GPUCO, until

CONFIG = 'policy = "mine"\n[jobs]\ngrace_s = 7\n[history]\nkeep_days = 400\n'
POLICY = 'extends = "balanced"\ndescription = "Mine"\n[order]\nageing = 0.25\n'


def assert_kept(old, new, where=""):
    """The new value holds all of the old one, and perhaps more keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            assert_kept(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), where
        for position, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{where}[{position}]")
    else:
        assert new == old, where


def as_submitted(job):
    keys = ("id", "name", "state", "group", "command", "directory", "parameters", "after", "request", "submitted_at")
    return {key: job[key] for key in (*keys, "started_at", "gpus", "priority", "not_before")}


@pytest.mark.parametrize("how_it_ends", ["stopped", "killed"])
def test_the_new_agent_takes_over_from_a_released_one(live, old_python, how_it_ends):
    live.program = [old_python, "-m", "gpuco"]
    live.configure(CONFIG)
    (live.home / "profiles/policies").mkdir(parents=True)
    (live.home / "profiles/policies/mine.toml").write_text(POLICY)
    # Such a copy sets every key that the release had.
    (live.home / "profiles/policies/full.toml").write_text(live.run("config", "--policy", "cool").stdout)
    live.start()

    done = live.submit("--", *live.program, "mock-job", "sgemm", "--setup", 1, "--work", 15)
    failed = live.submit("--group", "tr", "--", "sh", "-c", "echo bad; test -e fixed")
    stranded = live.submit("--after", "tr", "--", "true")
    live.run("wait", done, failed, stranded, status=1)
    running = [live.submit_gated(), live.submit_gated("--notify", "echo $GPUCO_STATE > told", status=3)]
    pids = [live.pids(job) for job in running]
    sweep = live.run("submit", "--param", "x=1,2", "--", "echo", "{x}").stdout.split()
    dependant = live.submit("--after", running[0], "--", "sh", "-c", "echo $KEPT", env={"KEPT": "its environment"})
    held, later = live.submit("--hold", "--priority", -2, "--", "true"), live.submit("--at", "+30d", "--", "true")
    waiter = live.spawn("wait", running[1], stderr=subprocess.DEVNULL)
    until(lambda: live.json("profiles")["jobs"])

    def stored():
        jobs = live.json("queue", "--all")
        return {
            "ended": [job for job in jobs if job["ended_at"]],
            "open": [as_submitted(job) for job in jobs if not job["ended_at"]],
            "stories": [live.json("why", job)["decisions"] for job in (done, failed, stranded, *running)],
            "profiles": live.json("profiles", "export"),
            "attempts": sum(row["attempts"] for row in live.json("stats")["user"]),
            "config": live.json("config"),
            "policies": live.json("config", "--policy", "full"),
            "log": live.run("logs", failed).stdout,
        }

    before = stored()
    assert (len(before["ended"]), len(before["open"])) == (3, 7)
    live.run("agent", "--stop") if how_it_ends == "stopped" else live.kill()
    live.process.wait()
    (live.work.parent / "agent.out").unlink()  # what a release prints as it ends cannot be fixed any more
    live.program = [GPUCO]
    live.start()

    assert_kept(before, stored())
    assert live.json("ping")["policy"] == "mine"
    assert live.json("config", "--policy", "mine")["order"]["ageing"] == 0.25
    (live.work / "fixed").touch()
    live.open_gate()
    live.run("retry", failed)
    live.run("release", held)
    live.run("edit", later, "--at", "now")
    live.run("wait", "tr", stranded, running[0], *sweep, dependant, held, later)
    assert waiter.wait() == 1
    assert live.ended(running[1])["exit_code"] == 3
    assert [(live.pids(job), len(live.show(job)["attempts"])) for job in running] == [(pid, 1) for pid in pids]
    assert live.log(dependant) == "its environment\n"
    until(lambda: (live.work / "told").exists() and (live.work / "told").read_text() == "failed\n")
