import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.live import GPUCO, Live, is_alive, until


@pytest.fixture
def small_disk(live):
    """The home is on 12 MiB of its own. It is mounted in a namespace, and reached through the holder's root."""
    script = f"mount -t tmpfs -o size=12m none {live.home} && echo ready && exec cat"
    with subprocess.Popen(
        ["unshare", "-Urm", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no user namespace")
        live.prefix = ["nsenter", "-U", "-m", "--preserve-credentials", f"--wd={live.work}", "-t", str(holder.pid)]
        live.home = Path(f"/proc/{holder.pid}/root{live.home}")
        live.start()
        yield live


def fill(folder):
    with contextlib.suppress(OSError), open(folder / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_on_a_full_disk_jobs_go_on_and_nothing_is_lost(small_disk):
    live = small_disk
    talker = live.submit("--", "sh", "-ec", "echo $$; until [ -e go ]; do sleep 0.02; done; seq 10000; touch talked")
    cancelled, waiting = live.submit_gated(gate="never"), live.submit("--", "true")
    pids = live.pids(talker) + live.pids(cancelled)
    fill(live.home)
    refusal = live.run("submit", "--array", "1-5000", "--", "true", status=1).stderr
    assert "Nothing was stored" in refusal
    assert "Make room" in refusal
    until(lambda: "until the agent's disk has room" in live.show(waiting)["reason"])
    live.run("cancel", cancelled)
    live.open_gate()
    until(lambda: not any(map(is_alive, pids)))
    assert (live.work / "talked").exists()
    (live.home / "filler").unlink()
    live.run("wait", talker, waiting)
    assert live.states() == ["done", "cancelled", "done"]
    assert live.log(talker).endswith("\n10000\n")


def test_on_a_full_disk_a_gap_is_marked_with_its_size_and_an_output_elsewhere_is_whole(small_disk):
    live, whole = small_disk, "".join(f"{n}\n" for n in range(1, 600001))
    script = "touch {id}.up; until [ -e go ]; do sleep 0.02; done; seq 600000; touch {id}.said"
    script += "; until [ -e room ]; do sleep 0.02; done"
    outputs = live.work / "out.txt", Path(live.env["GPUCO_HOME"], "out.txt")
    jobs = [
        live.submit("--output", path, "--", "sh", "-c", script.replace("{id}", "$GPUCO_JOB_ID")) for path in outputs
    ]
    until(lambda: len(list(live.work.glob("*.up"))) == 2)
    fill(live.home)
    live.open_gate()
    until(lambda: len(list(live.work.glob("*.said"))) == 2)
    (live.home / "filler").unlink()
    live.open_gate("room")
    live.run("wait", *jobs)
    assert outputs[0].read_text() == whole
    for text in (*map(live.log, jobs), (live.home / "out.txt").read_text()):
        text = text.replace("\n[gpuco: the disk is full, so the log waits here for room]\n", "")
        head, count, tail = re.split(r"\n\[gpuco: (\d+) bytes were cut out here, because the disk was full]\n", text)
        assert (whole[: len(head)], whole[len(head) + int(count) :]) == (head, tail)
    assert [[each["code"] for each in live.show(job)["warnings"]] for job in jobs] == [[], ["output_incomplete"]]


def test_a_driver_that_no_longer_matches_stops_starts_but_not_jobs_or_the_socket(agent):
    running = agent.submit_gated()
    cause = agent.fault("driver-error-18")
    until(lambda: "library and the kernel driver differ" in agent.ask("gpus")[1]["reason"])
    waiting = agent.submit("--", "true")
    agent.run("wait", agent.submit("--gpus", 0, "--", "true"))
    agent.open_gate()
    agent.run("wait", running)
    assert agent.show(waiting)["state"] == "queued"
    cause.unlink()
    agent.run("wait", waiting)


def test_a_pid_that_was_reused_is_not_signalled(agent):
    (pid,) = agent.pids(agent.submit_gated())
    agent.kill()
    supervisor = psutil.Process(pid).parent()
    supervisor.kill()
    os.killpg(pid, signal.SIGKILL)
    until(lambda: not is_alive(pid) and not is_alive(supervisor.pid))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        with (agent.home / "running/1.1.journal").open("a") as journal:
            print(json.dumps({"pid": stranger.pid}), file=journal)
        agent.start()
        agent.run("cancel", 1, "--grace", 0)
        assert (agent.ended(1)["exit_code"], stranger.poll()) == (None, None)


def test_a_directory_that_is_gone_or_files_that_hang_fail_only_that_job(live):
    live.start("--mock-gpus", 1)
    (live.work / "gone").mkdir()
    (live.work / "job.sh").write_text("true\n")
    gone, hung = (
        live.submit("--hold", "--", "true", cwd=live.work / "gone"),
        live.submit("--hold", "--", "sh", "job.sh"),
    )
    (live.work / "gone").rmdir()
    live.run("release", gone)
    assert "No such file" in live.ended(gone)["reason"]
    live.configure("[jobs]\nstart_timeout_s = 0.5\n")  # only for the job that is sure to exceed it
    live.ask("reload")
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with (live.work / "job.sh").open("r+") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # whoever opens it now waits, as for a dead file server
        live.run("release", hung)
        assert "did not answer within 0.5 s" in live.ended(hung)["reason"]
    signal.signal(signal.SIGIO, before)
    live.configure("")
    live.ask("reload")
    live.run("wait", live.submit("--", "true"))


def test_a_killed_jobs_child_that_holds_gpu_memory_is_ended_before_the_next_job(live):
    live.start("--mock-gpus", 1)
    script = f"trap '' TERM; setsid {GPUCO} mock-job bert --work 9h & echo $!; until [ -e go ]; do sleep 0.02; done"
    script += "; kill -9 $$"
    (child,) = live.pids(live.submit("--", "sh", "-c", script))
    until(lambda: live.ask("gpus")[0]["used_mib"])
    after = live.submit("--", sys.executable, "-c", f"import os; assert not os.path.exists('/proc/{child}')")
    live.open_gate()
    live.run("wait", after)
    assert "left behind" in live.run("why", 1).stdout


def test_two_agents_on_one_machine_never_take_the_same_card(live, tmp_path):
    (tmp_path / "other").mkdir()
    with contextlib.closing(Live(tmp_path / "other")) as other:
        for node in (live, other):
            node.configure(f'[mock]\nmachine = "{os.getpid()}"\n')
            node.start("--mock-gpus", 1)
        live.pids(live.submit_gated())
        live.kill()  # its job's supervisor has the lock too
        job = other.submit("--", "true")
        until(lambda: "taken by another gpuco agent" in other.show(job)["reason"])
        live.open_gate()
        other.run("wait", job)
