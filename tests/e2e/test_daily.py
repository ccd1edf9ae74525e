import csv
import io
import os
import signal
import subprocess
import sys

import pytest

from tests.support.live import GPUCO, until


def test_hold_release_and_ranges(agent):
    agent.run("drain")
    agent.run("submit", "--array", "1-4", "--", "true")
    assert agent.run("hold", "1-3").stdout == "Jobs 1-3 are held.\n"
    agent.run("resume")
    agent.run("wait", 4)
    assert agent.states() == ["held", "held", "held", "done"]
    assert "cannot be held: done" in agent.run("hold", 4, status=1).stdout
    agent.run("release", "--all")
    agent.run("wait", "1,2", 3)


def test_retries_keep_a_log_for_each_attempt(agent):
    job = agent.submit("--retries", 2, "--", "sh", "-c", "echo try $GPUCO_ATTEMPT; test $GPUCO_ATTEMPT = 5")
    agent.run("wait", job, status=1)
    assert len(agent.show(job)["attempts"]) == 3
    agent.run("retry", job)
    agent.run("wait", job)
    assert (agent.run("logs", job).stdout, agent.run("logs", "--attempt", 2, job).stdout) == ("try 5\n", "try 2\n")


def test_at_keeps_a_job_back_until_its_time(agent):
    later, soon = agent.submit("--at", "+9h", "--", "true"), agent.submit("--at", "+20s", "--", "true")
    job = agent.ended(soon)
    assert job["started_at"] >= job["submitted_at"] + 19.9
    assert "set to start in" in agent.run("why", later).stdout
    agent.run("edit", later, "--at", "now")
    agent.run("wait", later)
    assert "in the past" in agent.run("submit", "--at", "2001-01-01", "--", "true", status=2).stderr


def test_edit_changes_resources_and_order(agent):
    blocker = agent.submit_gated("--gpus", 2)
    jobs = [agent.submit("--gpus", 2, "--time", "1h", "--", "true") for _ in range(3)]
    agent.run("edit", jobs[1], "--priority", 5, "--vram", "2G", "--unset", "time")
    agent.run("edit", jobs[2], "--front")
    assert agent.show(jobs[1])["request"].items() >= {"vram_mib": 2048, "time_limit_s": None, "gpus": 2}.items()
    assert "this node has 2" in agent.run("edit", jobs[0], "--gpus", 3, status=2).stderr
    assert "is running, so only" in agent.run("edit", blocker, "--gpus", 1, status=1).stdout
    agent.open_gate()
    assert sorted(jobs, key=lambda job: agent.ended(job)["started_at"]) == jobs[::-1]


def test_a_drain_lets_jobs_finish_and_lasts_across_a_restart(agent):
    running = agent.submit_gated("--on", 0)
    assert "Still running there: job 1" in agent.run("drain", 0).stdout
    agent.kill()
    agent.start()
    agent.open_gate()
    agent.run("wait", running)
    assert [card["state"] for card in agent.json("gpus")] == ["drained", "idle"]
    pinned, free = agent.submit("--on", 0, "--", "true"), agent.submit("--", "true")
    assert (agent.ended(free)["gpus"], agent.show(pinned)["state"]) == ([1], "queued")
    agent.run("resume", 0)
    agent.run("wait", pinned)


def test_clean_removes_ended_jobs_and_logs_but_not_what_is_needed_or_the_totals(agent):
    done, failed = agent.submit("--", "echo", "x"), agent.submit("--", "false")
    agent.submit("--after", failed, "--", "true")
    agent.run("wait", "--all", status=1)
    assert agent.json("clean", done, failed) == {"removed": [done], "kept": [failed]}
    assert not agent.log(done)
    assert agent.json("clean", "--older-than", "1d")["removed"] == []
    assert agent.json("clean")["removed"] == [2, 3]
    assert agent.json("stats")["user"][0].items() >= {"attempts": 2, "failed": 1}.items()
    assert agent.submit("--", "true") == 4


def test_history_and_stats_add_up_and_keep_cells_as_text(agent):
    job = agent.ended(agent.submit_mock("sgemm", 20, "--gpus", 2, "--name", "=cmd|' /C calc'!A0"))
    (row,) = csv.DictReader(io.StringIO(agent.run("history", "--csv").stdout))
    assert row["name"] == "'=cmd|' /C calc'!A0"
    assert float(row["gpu_hours"]) == pytest.approx(2 * job["run_s"] / 3600, abs=1e-4)
    stats = agent.json("stats")
    assert [card["gpu"] for card in stats["card"]] == [0, 1]
    for rows in stats.values():
        assert sum(each["gpu_hours"] for each in rows) == pytest.approx(job["gpu_hours"])
        assert sum(each["energy_wh"] for each in rows) == pytest.approx(job["energy_wh"])
    assert agent.run("stats", "--by", "card", "--csv").stdout.startswith("gpu,attempts,")
    assert "By kind" in agent.run("stats").stdout
    assert agent.json("history", "--state", "failed") == []


def test_notify_gets_the_news_as_variables(agent):
    name = "$(touch owned)"
    agent.submit("--name", name, "--notify", 'echo "$GPUCO_EXIT_CODE $GPUCO_MESSAGE" > t; mv t told', "--", "false")
    until((agent.work / "told").exists)
    assert (agent.work / "told").read_text() == f"1 Job 1 ({name}): exited with code 1\n"
    broken = agent.submit("--notify", "exit 9", "--", "true")
    until(lambda: "--notify command failed: exit code 9" in agent.run("why", broken).stdout)
    assert (agent.show(broken)["state"], (agent.work / "owned").exists()) == ("done", False)


@pytest.mark.parametrize(
    ("words", "cause", "told"),
    [
        (("--", GPUCO, "mock-job", "bert", "--setup", 0, "--vram", "99G"), "gpu_memory", "out of GPU memory"),
        (("--", "sh", "-c", "kill -SEGV $$"), "signal", "SIGSEGV"),
        (("--time", 1, "--", "sleep", 1000), "time_limit", "gpuco edit 1 --time"),
        (("--", "sh", "-c", r"printf 'a\rlast \033]0;t\007\377\n'; exit 2"), "exit_code", r"  last \x1b]0;t\x07\xff"),
    ],
)
def test_a_failed_job_shows_its_likely_cause_and_last_lines(agent, words, cause, told):
    assert agent.ended(agent.submit(*words))["likely_cause"] == cause
    assert told in agent.run("show", 1).stdout


def test_logs_tail_a_huge_file_and_pass_own_bytes_through(agent):
    script = r"import os; os.ftruncate(1, 200 << 30); os.write(1, b'\none\n10%\r100%\n\x1b[31m\xff\n')"
    agent.run("wait", agent.submit("--", sys.executable, "-c", script))
    assert agent.run("logs", "--tail", 2, 1, text=False).stdout == b"100%\n\x1b[31m\xff\n"
    assert agent.run("logs", "--plain", "-n", 3, 1).stdout == "one\n100%\n\\xff\n"


def test_ctrl_c_in_wait_and_logs_leaves_the_job_alone(agent):
    job = agent.submit_gated("--hold")
    follower, interrupted = (agent.spawn("logs", "-f", job, stdout=subprocess.PIPE) for _ in range(2))
    waiter = agent.spawn("wait", job)
    agent.run("release", job)
    pid = interrupted.stdout.readline()
    for process in (interrupted, waiter):
        process.send_signal(signal.SIGINT)
        assert process.wait() in (130, -signal.SIGINT)
    assert agent.show(job)["state"] == "running"
    agent.open_gate()
    assert follower.communicate()[0] == pid


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gpuco rel", ["release"]),
        ("gpuco release ", ["2", "sweep"]),
        ("gpuco logs ", ["1", "2"]),
        ("gpuco submit --after-a", ["--after-any"]),
        ("gpuco policy b", ["balanced", "benchmark"]),
        ("gpuco submit -- mkfif", ["mkfifo"]),
        ("gpuco drain ", ["0", "1"]),
    ],
)
def test_bash_completes_commands_options_and_ids(agent, line, words):
    agent.run("wait", agent.submit("--", "true"))
    agent.submit("--hold", "--group", "sweep", "--name", "$(touch owned)", "--", "true")
    script = """eval "$(gpuco completion bash)"; COMP_LINE=$1 COMP_POINT=${#1}
        $(complete -p gpuco | sed 's/.*-F \\([^ ]*\\).*/\\1/') gpuco 2>/dev/null; echo "${COMPREPLY[@]}" """
    env = agent.env | {"PATH": f"{os.path.dirname(GPUCO)}:{agent.env['PATH']}"}
    offered = subprocess.run(["bash", "-c", script, "-", line], env=env, capture_output=True, text=True).stdout
    assert sorted(set(offered.split())) == words


def test_options_may_stand_between_ids_and_a_group_of_one_is_its_job(agent):
    first, second = (agent.submit("--hold", "--group", name, "--", "true") for name in ("solo", "other"))
    assert [job["id"] for job in agent.json("cancel", first, "--grace", 0, second)] == [first, second]
    assert agent.show("solo")["id"] == first
    assert "unrecognized arguments: --nope" in agent.run("cancel", first, "--nope", second, status=2).stderr
