import json
import os
import signal
import sqlite3
import subprocess

import psutil
import pytest

from tests.support.live import GPUCO, is_alive, until


def kill_job_and_supervisor(pid):
    supervisor = psutil.Process(pid).parent()
    supervisor.kill()
    os.killpg(pid, signal.SIGKILL)
    until(lambda: not is_alive(pid) and not is_alive(supervisor.pid))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_new_agent_adopts_running_jobs_and_reports_those_that_ended(agent, how):
    agent.submit_gated(gate="early", status=7)
    agent.submit_gated(gate="late")
    agent.submit("--gpus", 2, "--", "true")
    (early_pid,), (late_pid,) = agent.pids(1), agent.pids(2)
    before = agent.ask("ping")["now"]
    agent.process.send_signal(how)
    assert agent.process.wait() == (0 if how == signal.SIGTERM else -how)
    agent.open_gate("early")
    until(lambda: not is_alive(early_pid))
    agent.start(env={"GPUCO_SPEED": "1"})
    ended = agent.ended(1)
    assert (ended["state"], ended["exit_code"]) == ("failed", 7)
    assert before < ended["ended_at"] <= agent.ask("ping")["now"]
    assert [job["state"] for job in agent.json("queue")] == ["running", "queued"]
    agent.open_gate("late")
    agent.run("wait", 2, 3)
    assert agent.log(2) == f"{late_pid}\n"


def test_wait_outlasts_a_restart(agent):
    agent.submit_gated()
    waiter = agent.spawn("wait", "@")
    follower = agent.spawn("logs", "-f", "@", stdout=subprocess.PIPE)
    follower.stdout.readline()
    until(
        lambda: psutil.Process(waiter.pid).net_connections("unix") and psutil.Process(waiter.pid).status() == "sleeping"
    )
    agent.kill()
    agent.start()
    agent.open_gate()
    assert (waiter.wait(), follower.wait()) == (0, 0)


def test_an_adopted_job_can_be_cancelled_and_a_time_limit_needs_no_agent(agent):
    agent.submit_gated()
    agent.submit_gated("--time", "40s")
    journal = agent.home / "running/2.1.journal"
    until(lambda: agent.log(2) or agent.show(2)["ended_at"])
    agent.kill()
    until(lambda: not journal.exists() or '"time_limit"' in journal.read_text())
    agent.start()
    agent.run("cancel", 1)
    assert agent.ended(1)["state"] == "cancelled"
    assert "time limit" in agent.ended(2)["reason"]


def test_after_a_reboot_the_job_has_failed_the_queue_goes_on_and_no_stranger_is_signalled(agent):
    agent.submit_gated("--gpus", "all")
    agent.submit("--", "true")
    (pid,) = agent.pids(1)
    agent.kill()
    kill_job_and_supervisor(pid)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        ticks = int(open(f"/proc/{stranger.pid}/stat").read().split()[21])  # noqa: SIM115
        with (agent.home / "running/1.1.journal").open("a") as journal:
            print(json.dumps({"pid": stranger.pid, "supervisor": stranger.pid, "started_ticks": ticks}), file=journal)
        with sqlite3.connect(agent.home / "gpuco.db") as database:
            database.execute("UPDATE attempts SET attempt = json_set(attempt, '$.boot_id', 'earlier')")
        database.close()
        assert (agent.home / "agent.sock").exists()
        agent.start()
        agent.run("cancel", agent.ended(1)["id"])
        agent.run("wait", 2)
        assert stranger.poll() is None
    job = agent.show(1)
    assert (job["state"], job["exit_code"], job["reason"]) == ("failed", None, "the machine rebooted while it ran")


def test_a_job_outlives_its_supervisor_and_gets_no_invented_exit_code(agent):
    agent.submit_gated(gate="first")
    agent.submit_gated(gate="never")
    agent.submit("--", "true")
    pids = agent.pids(1) + agent.pids(2)
    for pid in pids:
        psutil.Process(pid).parent().kill()
    agent.run("cancel", 2)
    assert agent.ended(2)["state"] == "cancelled"
    assert (is_alive(pids[0]), is_alive(pids[1]), agent.show(1)["state"]) == (True, False, "running")
    agent.open_gate("first")
    job = agent.ended(1)
    assert (job["state"], job["exit_code"], len(job["attempts"])) == ("failed", None, 1)


def test_a_launch_that_never_happened_is_made_up_for_once(agent):
    (launcher,) = psutil.Process(agent.process.pid).children()
    launcher.suspend()
    agent.submit("--", "sh", "-c", "echo once >> ran")
    launcher.kill()
    agent.run("wait", 1)
    assert ((agent.work / "ran").read_text(), len(agent.show(1)["attempts"])) == ("once\n", 1)


def test_a_second_agent_is_refused_and_the_first_is_unharmed(agent):
    assert "already running" in agent.run("agent", "--backend", "mock", status=1).stderr
    agent.run("ping")


@pytest.mark.parametrize("damage", ["newer", "garbage"])
def test_a_database_that_cannot_be_used_is_left_as_it_is(live, damage):
    path = live.home / "gpuco.db"
    if damage == "newer":
        sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    else:
        path.write_bytes(b"not a database" * 100)
    before = path.read_bytes()
    assert "left as it is" in live.run("agent", "--backend", "mock", status=1).stderr
    assert path.read_bytes() == before


def test_a_job_that_submits_while_no_agent_runs_waits_for_one(agent):
    agent.configure('backend = "mock"')
    agent.submit("--shell", "--", f"echo $$; until [ -e go ]; do sleep 0.02; done; exec {GPUCO} submit -- true")
    (pid,) = agent.pids(1)
    agent.kill()
    agent.open_gate()
    until(lambda: "submit" in psutil.Process(pid).cmdline())
    agent.start()
    agent.run("wait", 1)
    agent.run("wait", 2)
    assert agent.ask("ping")["pid"] == agent.process.pid
