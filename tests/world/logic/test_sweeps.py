"""Sweeps, groups and dependencies."""

from pathlib import Path

import pytest

QUICK = "train setup=0 work=1"


def planned(world, line):
    return [job["command"] for job in world.gpuco(f"submit --json --dry-run {line}").json["jobs"]]


def states(world):
    return [job["state"] for job in world.gpuco("queue --all --json").json]


def test_a_sweep_runs_every_combination_and_fills_in_only_declared_names(world):
    jobs = world.gpuco(
        "submit --param 'lr=0.1,a b' --param seed=1..2 --name s{seed} -- train work=1 {lr}/{seed} {x}"
    ).ids
    assert jobs == [1, 2, 3, 4]
    world.gpuco("wait g1")
    arguments = [world.run_of(job).process.words[2:] for job in jobs]
    assert arguments == [["0.1/1", "{x}"], ["0.1/2", "{x}"], ["a b/1", "{x}"], ["a b/2", "{x}"]]
    listed = world.gpuco("queue --json --all g1").json
    assert [(job["name"], job["group"]) for job in listed[:2]] == [("s1", "g1"), ("s2", "g1")]


def test_a_dry_run_needs_no_agent_and_stores_nothing(world):
    world.prepare()
    assert planned(world, "--array 8-12:2,01 -- echo {i}") == [["echo", n] for n in ("8", "10", "12", "01")]
    assert world.gpuco("submit --dry-run --param 'a=x y' -- echo {a}").out == "echo 'x y'\n"
    world.gpuco("ping", status=1)


@pytest.mark.parametrize(
    "data",
    [
        b'lr,tag\n0.10,"a,b"\n007,c\n',
        b"\xef\xbb\xbflr;tag;\r\n0.10;a,b;\r\n\r\n007; c;\r\n;;\r\n",
        "lr\ttag\r\n0.10\ta,b\r\n007\tc".encode("utf-16"),
    ],
)
def test_a_csv_is_read_as_spreadsheets_save_it(world, data):
    world.prepare()
    Path("p.csv").write_bytes(data)
    assert planned(world, "--csv p.csv -- echo {lr} {tag}") == [["echo", "0.10", "a,b"], ["echo", "007", "c"]]


def test_lists_in_brackets_are_single_values(world):
    world.prepare()
    commands = planned(world, "--param layers=[64,64],[128,(1,2)],a[,b -- train {layers}")
    assert [command[1] for command in commands] == ["[64,64]", "[128,(1,2)]", "a[", "b"]


def test_a_shells_own_variable_stays_and_its_line_is_quoted(world):
    world.prepare()
    assert planned(world, "--param 'x=a;b' -- sh -c 'echo ${x} {x}'") == [["sh", "-c", "echo ${x} 'a;b'"]]


def test_a_bad_sweep_is_refused_whole(world):
    Path("ragged.csv").write_text("a,b\n1,2\n3\n")
    refusals = {
        "--param p=train,no-such-program -- {p}": "no-such-program",
        "--param a=1..1000 --param b=1..1000 --param c=1..1000 -- train": "1,000,000,000 jobs",
        "--param a=1 --param a=2 -- train": "twice",
        "--array 9-1 -- train": "must go up",
        "--array 1-3 --after 77 -- train": "no job 77",
        "--csv ragged.csv -- train": "line 3",
    }
    for line, complaint in refusals.items():
        assert complaint in world.gpuco(f"submit {line}", status=2).err
    assert states(world) == []


def test_max_running_limits_a_group_and_can_be_edited(world):
    world.gpuco("submit --array 1-3%1 -- train")
    assert states(world) == ["running", "queued", "queued"]
    assert "at most 1 at a time" in world.show(2)["reason"]
    world.gpuco("edit g1 --max-running 2")
    assert states(world) == ["running", "running", "queued"]
    world.gpuco("cancel --group g1")
    world.gpuco("wait @", status=1)
    assert states(world) == ["cancelled"] * 3


def test_a_groups_limit_also_binds_the_jobs_that_join_it_later(world):
    world.submit("--gpus 0 --group x --max-running 1 -- train")
    for _ in range(3):
        world.submit("--gpus 0 --group x -- train")
    assert states(world) == ["running", "queued", "queued", "queued"]
    world.submit("--gpus 0 --group x --max-running 2 -- train")
    assert states(world).count("running") == 2


def test_a_sweep_that_fails_at_once_is_held_until_it_is_retried(world):
    world.gpuco(f"submit --array 1-20 --notify tell -- {QUICK} needs=data")
    said = world.gpuco("wait g1", status=1).err
    assert "| ValueError: bad luck" in said
    assert "each failed within a minute" in said
    assert states(world).count("held") >= 15
    Path("data").touch()
    world.gpuco("retry --failed g1")
    world.gpuco("wait g1")
    world.run_for(5)
    assert [(line, told["GPUCO_STATE"]) for line, _, told in world.notifications] == [
        ("tell", "held"),
        ("tell", "done"),
    ]


@pytest.mark.parametrize("flags", ["--max-running 1", "--gpus 0"])
def test_the_end_that_holds_a_sweep_starts_none_of_it(world, flags):
    world.gpuco(f"submit {flags} --array 1-99 -- {QUICK} exit=1")
    assert "each failed within a minute" in world.gpuco("wait g1", status=1).err


def test_skip_done_adds_only_what_is_missing_or_failed(world):
    def submit(span):
        jobs = world.gpuco(f"submit --group mine --skip-done --array {span} -- {QUICK} needs=data{{i}}").ids
        return [world.show(job)["parameters"]["i"] for job in jobs]

    for name in ("data1", "data3", "data4"):
        Path(name).touch()
    assert submit("1-3") == ["1", "2", "3"]
    world.gpuco("wait mine", status=1)
    Path("data2").touch()
    assert submit("1-4") == ["2", "4"]
    world.gpuco("wait mine")
    assert submit("1-4") == []


def test_a_sweep_longer_than_the_cores_window_runs_whole(world):
    world.gpuco(f"submit --array 1-230 --gpus 0 -- {QUICK} prints=0 {{i}}")
    world.gpuco("wait @")
    assert states(world) == ["done"] * 230


def test_a_script_carries_options_and_the_command_line_wins(world):
    script = '#!/bin/sh\n"""Docs."""\n#gpuco --gpus 2 --name "from file"  # why\r\n'
    Path("job.py").write_text(script + "# gpuco --hold --time 1h\nx=1\n#gpuco --gpus 0\n")
    submitted = world.gpuco("submit --time 2h -- bash job.py")
    job = world.show(*submitted.ids)
    assert (job["name"], job["state"], job["request"]["gpus"]) == ("from file", "held", 2)
    assert job["request"]["time_limit_s"] == 7200
    assert "line 6 is ignored" in submitted.err
    Path("job.py").write_text("#gpuco --gpsu 2\n")
    assert "job.py, line 1" in world.gpuco("submit -- bash job.py", status=2).err
    assert world.gpuco("submit --json --no-directives -- bash job.py").json == {"ids": [2]}


def test_dependants_of_a_failed_job_say_why_and_come_back_with_a_retry(world):
    first = world.submit(f"--hold -- {QUICK} needs=data")
    second = world.submit(f"--after {first} -- {QUICK}")
    third = world.submit(f"--after {second} -- {QUICK}")
    anyway = world.submit(f"--after-any {first} -- {QUICK}")
    given_up = world.submit(f"--after {first} -- {QUICK}")
    assert world.show(second)["reason"] == "waiting for job 1 to succeed"
    world.gpuco(f"release {first}")
    world.gpuco(f"wait {anyway}")
    assert "will not run, since job 1 failed" in world.gpuco(f"wait {second} {third}", status=1).err
    world.gpuco(f"cancel {given_up}")
    Path("data").touch()
    world.restart_agent()
    world.gpuco(f"retry {first}")
    world.gpuco("wait 1-3")
    assert states(world) == ["done", "done", "done", "done", "cancelled"]
    assert world.run_of(third).started_at >= world.run_of(second).ended_at


def test_a_job_waits_for_all_of_a_group_and_every_after(world):
    world.gpuco(f"submit --array 1-3 -- {QUICK}")
    slow = world.submit("-- tune work=60")
    last = world.submit(f"--after g1 --after {slow} -- {QUICK}")
    world.gpuco("wait g1")
    assert world.show(last)["state"] == "queued"
    world.gpuco(f"wait {last}")
    assert world.run_of(last).started_at >= world.run_of(slow).ended_at


def test_a_group_whose_jobs_were_all_skipped_can_be_waited_for(world):
    for group in ("first", "second"):
        world.gpuco(f"submit --group {group} --skip-done --array 1-2 -- {QUICK}")
        world.gpuco(f"wait {group}")
    assert world.wait(world.submit(f"--after second -- {QUICK}"))["state"] == "done"


def test_skip_done_says_what_runs_again_since_its_script_has_changed(world):
    world.start(cards=1, system=False)
    (script := world.repository.root / "fit.py").write_text("a = 1")
    line = "--skip-done -- train work=1 script=fit.py seed={i}"
    for count, text in ((3, "a = 1"), (1, "a = 2")):
        script.write_text(text)
        for job in world.gpuco(f"submit --array 1-{count} {line}").ids:
            world.wait(job)
    told = world.gpuco(f"submit --dry-run --array 1-4 {line}").err
    assert "that would be 3 jobs; skipped: 1 done" in told
    assert "2 jobs were done with another version of the script or its configs, and so must run again" in told
