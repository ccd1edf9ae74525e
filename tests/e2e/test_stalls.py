"""Real processes that are silent: only one that does nothing at all has stalled."""

import sys

from tests.support.live import until

PROGRAMS = {
    "asleep": "def wait_for_ever():\n    time.sleep(1e6)\nwait_for_ever()",
    "computes": "while True:\n    sum(range(100_000))\n    time.sleep(0.002)",
    "writes": "while True:\n    open('data', 'wb').write(bytes(200_000))\n    time.sleep(0.2)",
    "logs": "os.dup2(os.open('own.log', os.O_CREAT | os.O_WRONLY), 1)\n"
    "while True:\n    os.write(1, b'.')\n    time.sleep(0.2)",
}


def test_a_silent_job_has_stalled_only_if_its_cpus_disks_and_own_log_are_quiet(live):
    live.env["GPUCO_SPEED"] = "60"
    live.configure("[jobs]\ncpu_slots = 4\n")
    live.start()
    jobs = {
        name: live.submit("--gpus", 0, "--", sys.executable, "-c", f"import os, time\n{code}")
        for name, code in reversed(PROGRAMS.items())
    }
    until(lambda: live.show(jobs["asleep"])["stacks"])
    read_at_s = live.show(jobs["asleep"])["run_s"]
    until(lambda: live.show(jobs["asleep"])["run_s"] > read_at_s + 90)  # reading its stack is no sign of its work
    warned = [name for name, job in jobs.items() if live.show(job)["warnings"]]
    assert warned == ["asleep"]
    # The kernel may forbid it, and py-spy learns of each new Python some time after its release.
    assert any(words in live.run("show", jobs["asleep"]).stdout for words in ("wait_for_ever (", "py-spy"))
    assert live.show(jobs["computes"])["cpus_used"] > 0.05
