import json

import pytest

from tests.support.live import until


def ids(result):
    return [int(line) for line in result.stdout.split()]


def planned(live, *words, **options):
    return [job["command"] for job in live.json("submit", "--dry-run", *words, **options)["jobs"]]


def test_a_sweep_runs_every_combination_and_fills_in_only_declared_names(agent):
    words = ("--param", "lr=0.1,a b", "--param", "seed=1..2", "--name", "s{seed}", "--", "echo", "{lr}/{seed}", "{x}")
    assert ids(agent.run("submit", *words)) == [1, 2, 3, 4]
    agent.run("wait", "g1")
    assert [agent.log(n) for n in (1, 2, 3, 4)] == ["0.1/1 {x}\n", "0.1/2 {x}\n", "a b/1 {x}\n", "a b/2 {x}\n"]
    assert [(job["name"], job["group"]) for job in agent.json("queue", "--all", "g1")[:2]] == [
        ("s1", "g1"),
        ("s2", "g1"),
    ]


@pytest.mark.parametrize("line", ["echo {v}", "echo '{v}'", 'echo "{v}"'])
def test_a_value_stays_text_in_a_shell(agent, line):
    value = "$(touch owned); `touch owned` 'a\" b"
    agent.run("wait", agent.submit("--shell", "--param", f"v={value}", "--", line))
    assert agent.log(1) == value + "\n"
    assert not (agent.work / "owned").exists()


def test_a_dry_run_needs_no_agent_and_stores_nothing(live):
    assert planned(live, "--array", "8-12:2,01", "--", "echo", "{i}") == [["echo", n] for n in ("8", "10", "12", "01")]
    assert live.run("submit", "--dry-run", "--param", "a=x y", "--", "echo", "{a}").stdout == "echo 'x y'\n"
    live.run("ping", status=1)


@pytest.mark.parametrize(
    "data",
    [
        b'lr,tag\n0.10,"a,b"\n007,c\n',
        b"\xef\xbb\xbflr;tag;\r\n0.10;a,b;\r\n\r\n007; c;\r\n;;\r\n",
        "lr\ttag\r\n0.10\ta,b\r\n007\tc".encode("utf-16"),
    ],
)
def test_a_csv_is_read_as_spreadsheets_save_it(live, data):
    (live.work / "p.csv").write_bytes(data)
    assert planned(live, "--csv", "p.csv", "--", "echo", "{lr}", "{tag}") == [
        ["echo", "0.10", "a,b"],
        ["echo", "007", "c"],
    ]


def test_a_file_of_commands(live):
    lines, ascii_only = "# first\necho é | cat\n\necho b \\\n c\n", {"LC_ALL": "C", "PYTHONUTF8": "0"}
    commands = planned(live, "--commands", "-", input=lines, env=ascii_only)
    assert [argv[2] for argv in commands] == ["echo é | cat", "echo b  c"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("--param", "p=true,no-such-program", "--", "{p}"), "no-such-program"),
        (("--param", "a=1..1000", "--param", "b=1..1000", "--param", "c=1..1000", "--", "true"), "1,000,000,000 jobs"),
        (("--param", "a=1", "--param", "a=2", "--", "true"), "twice"),
        (("--array", "9-1", "--", "true"), "must go up"),
        (("--array", "1-3", "--after", "77", "--", "true"), "no job 77"),
        (("--csv", "ragged.csv", "--", "true"), "line 3"),
    ],
)
def test_a_bad_sweep_is_refused_whole(agent, words, complaint):
    (agent.work / "ragged.csv").write_text("a,b\n1,2\n3\n")
    assert complaint in agent.run("submit", *words, status=2).stderr
    assert agent.states() == []


def test_max_running_limits_a_group_and_can_be_edited(agent):
    agent.run("submit", "--array", "1-3%1", "--", "sh", "-c", "until [ -e go ]; do sleep 0.02; done")
    assert agent.states() == ["running", "queued", "queued"]
    assert "at most 1 at a time" in agent.show(2)["reason"]
    agent.run("edit", "g1", "--max-running", 2)
    assert agent.states() == ["running", "running", "queued"]
    agent.run("cancel", "--group", "g1")
    agent.run("wait", "@", status=1)
    assert agent.states() == ["cancelled"] * 3


def test_a_groups_limit_also_binds_the_jobs_that_join_it_later(agent):
    agent.submit_gated("--gpus", 0, "--group", "x", "--max-running", 1)
    for _ in range(3):
        agent.submit_gated("--gpus", 0, "--group", "x")
    assert agent.states() == ["running", "queued", "queued", "queued"]
    agent.submit_gated("--gpus", 0, "--group", "x", "--max-running", 2)
    assert agent.states().count("running") == 2


def test_a_sweep_that_fails_at_once_is_held_until_it_is_retried(agent):
    agent.env["GPUCO_SPEED"] = "1"
    notify = 'echo "$GPUCO_STATE" >> told'
    agent.run("submit", "--array", "1-20", "--notify", notify, "--", "sh", "-c", "echo no data; test -e data")
    said = agent.run("wait", "g1", status=1).stderr
    assert "| no data" in said
    assert "each failed within a minute" in said
    assert agent.states().count("held") >= 15
    (agent.work / "data").touch()
    agent.run("retry", "--failed", "g1")
    agent.run("wait", "g1")
    until(lambda: (agent.work / "told").exists() and (agent.work / "told").read_text() == "held\ndone\n")


def test_skip_done_adds_only_what_is_missing_or_failed(agent):
    def submit(span):
        words = ("--group", "mine", "--skip-done", "--array", span, "--", "sh", "-c", "test {i} != 2 -o -e mended")
        return [agent.show(job_id)["parameters"]["i"] for job_id in ids(agent.run("submit", *words))]

    assert submit("1-3") == ["1", "2", "3"]
    agent.run("wait", "mine", status=1)
    (agent.work / "mended").touch()
    assert submit("1-4") == ["2", "4"]
    agent.run("wait", "mine")
    assert submit("1-4") == []


def test_a_sweep_longer_than_the_cores_window_runs_whole(agent):
    agent.run("submit", "--array", "1-230", "--gpus", 0, "--", "true", "{i}")
    agent.run("wait", "@")
    assert agent.states() == ["done"] * 230


def test_a_script_carries_options_and_the_command_line_wins(agent):
    script = '#!/bin/sh\n"""Docs."""\n#gpuco --gpus 2 --name "from file"  # why\r\n'
    script += "# gpuco --hold --time 1h\nx=1\n#gpuco --gpus 0\n"
    (agent.work / "job.py").write_text(script)
    result = agent.run("submit", "--time", "2h", "--", "sh", "job.py")
    job = agent.show(int(result.stdout))
    assert (job["name"], job["state"], job["request"]["gpus"]) == ("from file", "held", 2)
    assert job["request"]["time_limit_s"] == 7200
    assert "line 6 is ignored" in result.stderr
    (agent.work / "job.py").write_text("#gpuco --gpsu 2\n")
    assert "job.py, line 1" in agent.run("submit", "--", "sh", "job.py", status=2).stderr
    assert json.loads(agent.run("submit", "--json", "--no-directives", "--", "sh", "job.py").stdout) == {"ids": [2]}


def test_dependants_of_a_failed_job_say_why_and_come_back_with_a_retry(agent):
    first = agent.submit("--hold", "--", "test", "-e", "mended")
    second = agent.submit("--after", first, "--", "true")
    third = agent.submit("--after", second, "--", "true")
    anyway = agent.submit("--after-any", first, "--", "true")
    given_up = agent.submit("--after", first, "--", "true")
    assert agent.show(second)["reason"] == "waiting for job 1 to succeed"
    agent.run("release", first)
    agent.run("wait", anyway)
    assert "will not run, since job 1 failed" in agent.run("wait", second, third, status=1).stderr
    agent.run("cancel", given_up)
    (agent.work / "mended").touch()
    agent.kill()
    agent.start()
    agent.run("retry", first)
    agent.run("wait", "1-3")
    assert agent.states() == ["done", "done", "done", "done", "cancelled"]
    assert agent.show(third)["started_at"] >= agent.show(second)["ended_at"]


def test_a_job_waits_for_all_of_a_group_and_every_after(agent):
    agent.run("submit", "--array", "1-3", "--", "true")
    gated = agent.submit_gated()
    last = agent.submit("--after", "g1", "--after", gated, "--", "true")
    agent.run("wait", "g1")
    assert agent.show(last)["state"] == "queued"
    agent.open_gate()
    agent.run("wait", last)


@pytest.mark.parametrize("flags", [("--max-running", 1), ("--gpus", 0)])
def test_the_end_that_holds_a_sweep_starts_none_of_it(agent, flags):
    agent.run("submit", *flags, "--array", "1-99", "--", "false")
    assert "each failed within a minute" in agent.run("wait", "g1", status=1).stderr


def test_a_group_whose_jobs_were_all_skipped_can_be_waited_for(agent):
    for group in ("first", "second"):
        agent.run("submit", "--group", group, "--skip-done", "--array", "1-2", "--", "true")
        agent.run("wait", group)
    agent.run("wait", agent.submit("--after", "second", "--", "true"))


def test_a_shells_own_variable_stays_and_its_line_is_quoted(live):
    assert planned(live, "--param", "x=a;b", "--", "sh", "-c", "echo ${x} {x}") == [["sh", "-c", "echo ${x} 'a;b'"]]
