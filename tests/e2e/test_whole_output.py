"""Nothing that a job prints is lost."""

import contextlib
import os
import re
import sys

import psutil
import pytest

from tests.support.live import is_alive, until

# After each gate it prints more than a pipe holds. Python would hide a SIGPIPE.
TALKER = "echo $$; for n in 1 2; do until [ -e go$n ]; do sleep 0.02; done; seq 30000 >&$n; touch said$n; done"
LINES = "".join(f"{n}\n" for n in range(1, 30001))


def keepers(live, *names):
    """The supervisor of the one job, or the writers of its output, by their names in `ps`."""
    found = []
    for process in live.processes():
        with contextlib.suppress(psutil.Error):
            found += [process] * (process.name() in names and any(".stdout" in each for each in _open_paths(process)))
    return found


def _open_paths(process):
    with contextlib.suppress(OSError):
        return [os.readlink(entry) for entry in os.scandir(f"/proc/{process.pid}/fd")]
    return []


def kill(processes):
    assert processes
    for process in processes:
        process.suspend()
    for process in processes:
        process.kill()
    until(lambda: not any(is_alive(process.pid) for process in processes))


def test_opening_its_own_output_again_empties_nothing(agent):
    line = "echo 1; echo 2 > /dev/stderr; echo 3 > /dev/stdout; echo 4 | tee /dev/stderr > /dev/null; echo 5"
    (agent.work / "job.sh").write_text(f"#!/bin/sh\n#SBATCH -o batch.out\n#SBATCH -e batch.err\n{line}\n")
    plain, batch = agent.submit("--output", "out.txt", "--", "sh", "-c", line), agent.submit("job.sh")
    agent.run("wait", plain, batch)
    assert agent.log(plain) == (agent.work / "out.txt").read_text() == "1\n2\n3\n4\n5\n"
    assert sorted(agent.log(batch).split()) == list("12345")
    assert [(agent.work / f"batch.{name}").read_text() for name in ("out", "err")] == ["1\n3\n5\n", "2\n4\n"]


@pytest.mark.parametrize("victims", [["gpuco-output"], ["gpuco-job"], ["gpuco-job", "gpuco-output"]])
@pytest.mark.parametrize("has_agent", [True, False])
def test_the_output_is_whole_whichever_processes_are_killed(agent, victims, has_agent):
    (pid,) = agent.pids(job := agent.submit("--output", "out.txt", "--", "sh", "-c", "exec 2>&1; " + TALKER))
    has_agent or agent.kill()
    kill(keepers(agent, *victims))
    agent.open_gate("go1")
    if has_agent or len(victims) == 1:
        until(lambda: (agent.work / "said1").exists())
    else:
        until(lambda: [each.name() for each in psutil.Process(pid).children()] == ["seq"])
    has_agent or agent.start()
    agent.open_gate("go2")
    agent.ended(job)
    assert agent.log(job) == (agent.work / "out.txt").read_text() == f"{pid}\n{LINES}{LINES}"
    until(lambda: not list((agent.home / "running").iterdir()))


def test_a_writer_that_is_killed_in_a_flood_loses_and_repeats_nothing(agent):
    script = "import os\nn = 0\nwhile not os.path.exists('go'):\n    print(n := n + 1)"
    job = agent.submit("--output", "out.txt", "--", sys.executable, "-S", "-c", script)
    for _ in range(12):
        size = len(agent.log(job))
        until(lambda size=size: len(agent.log(job)) > size)
        kill(until(lambda: keepers(agent, "gpuco-output")))
    agent.open_gate()
    agent.run("wait", job)
    assert (agent.work / "out.txt").read_text() == (log := agent.log(job))
    assert log.split() == [str(n + 1) for n in range(log.count("\n"))]


def test_what_a_job_printed_to_nobody_at_its_end_is_marked(agent):
    (pid,) = agent.pids(job := agent.submit_gated())
    agent.kill()
    kill(keepers(agent, "gpuco-job", "gpuco-output"))
    agent.open_gate()
    until(lambda: not is_alive(pid))
    agent.start()
    agent.ended(job)
    assert "output may be missing here" in agent.log(job)


def test_a_long_log_is_cut_by_a_true_count_and_its_output_file_is_whole(live):
    live.configure("[jobs]\nlog_limit_mib = 1\n")
    live.start()
    live.run("wait", job := live.submit("--output", "out.txt", "--", "seq", 500000))
    whole = "".join(f"{n}\n" for n in range(1, 500001))
    assert (live.work / "out.txt").read_text() == whole
    head, count, tail = re.split(r"\n\[gpuco: (\d+) bytes were cut out here.*\n", live.log(job))
    assert (whole[: len(head)], whole[len(head) + int(count) :]) == (head, tail)
    assert len(head + tail) <= 1 << 20


def test_an_sbatch_job_that_dies_with_its_supervisor_leaves_no_hidden_copy(agent):
    (agent.work / "job.sh").write_text("#!/bin/sh\n#SBATCH -o /dev/null\necho $$; exec sleep 1000\n")
    (pid,) = agent.pids(job := agent.submit("job.sh"))
    assert list(agent.work.glob(".gpuco-*"))
    kill([*keepers(agent, "gpuco-job"), psutil.Process(pid)])
    agent.ended(job)
    until(lambda: not list(agent.work.glob(".gpuco-*")))
