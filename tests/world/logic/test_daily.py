"""The commands of every day."""

import csv
import io

import pytest

SHORT = "-- train work=2"


def states(world):
    return [job["state"] for job in world.gpuco("queue --all --json").json]


def test_hold_release_and_ranges(world):
    world.admin("drain")
    world.gpuco(f"submit --array 1-4 {SHORT}")
    assert world.gpuco("hold 1-3").out == "Jobs 1-3 are held.\n"
    world.admin("resume")
    world.gpuco("wait 4")
    assert states(world) == ["held", "held", "held", "done"]
    assert "cannot be held: done" in world.gpuco("hold 4", status=1).out
    world.gpuco("release --all")
    world.gpuco("wait 1,2 3")


def test_retries_keep_a_log_for_each_attempt(world):
    job = world.submit(f"--retries 2 {SHORT} fails=4 prints=0")
    world.gpuco(f"wait {job}", status=1)
    assert len(world.show(job)["attempts"]) == 3
    world.gpuco(f"retry {job}")
    world.gpuco(f"wait {job}")
    for run in world.runs:
        run.print(f"try {run.environment['GPUCO_ATTEMPT']}")
    assert world.gpuco(f"logs {job}").out == "try 5\n"
    assert world.gpuco(f"logs --attempt 2 {job}").out.endswith("bad luck\ntry 2\n")


def test_at_keeps_a_job_back_until_its_time(world):
    later, soon = world.submit(f"--at +9h {SHORT}"), world.submit(f"--at +20s {SHORT}")
    job = world.wait(soon)
    assert 19.9 <= job["started_at"] - job["submitted_at"] <= 21.1
    assert "set to start in" in world.gpuco(f"why {later}").out
    world.gpuco(f"edit {later} --at now")
    assert world.wait(later, timeout_s=20)["state"] == "done"
    assert "in the past" in world.gpuco(f"submit --at 2001-01-01 {SHORT}", status=2).err


def test_edit_changes_resources_and_order(world):
    world.start(system=False)
    blocker = world.submit("--gpus 2 -- tune")
    jobs = [world.submit(f"--gpus 2 --time 1h {SHORT}") for _ in range(3)]
    world.gpuco(f"edit {jobs[1]} --priority 5 --vram 2G --unset time")
    world.gpuco(f"edit {jobs[2]} --front")
    assert world.show(jobs[1])["request"].items() >= {"vram_mib": 2048, "time_limit_s": None, "gpus": 2}.items()
    assert "this node has 2" in world.gpuco(f"edit {jobs[0]} --gpus 3", status=2).err
    assert "is running, so only" in world.gpuco(f"edit {blocker} --gpus 1", status=1).out
    assert sorted(jobs, key=lambda job: world.wait(job)["started_at"]) == jobs[::-1]


def test_a_drain_lets_jobs_finish_and_lasts_across_a_restart(world):
    running = world.submit("--on 0 -- tune")
    assert "Still running there: job 1" in world.admin("drain 0").out
    world.restart_agent()
    assert world.wait(running)["state"] == "done"
    assert [card["state"] for card in world.gpuco("gpus --json").json] == ["drained", "idle"]
    pinned, free = world.submit(f"--on 0 {SHORT}"), world.submit(SHORT)
    assert (world.wait(free)["gpus"], world.state(pinned)) == ([1], "queued")
    world.admin("resume 0")
    assert world.wait(pinned)["state"] == "done"


def test_clean_removes_ended_jobs_and_logs_but_not_what_is_needed_or_the_totals(world):
    done, failed = world.submit(SHORT), world.submit(f"{SHORT} exit=1")
    world.submit(f"--after {failed} {SHORT}")
    world.gpuco("wait --all", status=1)
    assert world.gpuco(f"clean --json {done} {failed}").json == {"removed": [done], "kept": [failed]}
    world.run_for(1)
    assert [path.name for path in (world.folder / "ws1").rglob("?.1.log")] == ["2.1.log"]
    assert world.gpuco("clean --json --older-than 1d").json["removed"] == []
    assert world.gpuco("clean --json").json["removed"] == [2, 3]
    assert world.gpuco("stats --json").json["user"][0].items() >= {"attempts": 2, "failed": 1}.items()
    assert world.submit(SHORT) == 4


def test_history_and_stats_add_up_and_keep_cells_as_text(world):
    job = world.wait(world.submit("""--gpus 2 --name "=cmd|' /C calc'!A0" -- train work=20"""))
    (row,) = csv.DictReader(io.StringIO(world.gpuco("history --csv").out))
    assert row["name"] == "'=cmd|' /C calc'!A0"
    assert float(row["gpu_hours"]) == pytest.approx(2 * job["run_s"] / 3600, abs=1e-4)
    stats = world.gpuco("stats --json").json
    assert [card["gpu"] for card in stats["card"]] == [0, 1]
    for rows in stats.values():
        assert sum(each["gpu_hours"] for each in rows) == pytest.approx(job["gpu_hours"])
        assert sum(each["energy_wh"] for each in rows) == pytest.approx(job["energy_wh"])
    assert world.gpuco("stats --by card --csv").out.startswith("gpu,attempts,")
    assert "By kind" in world.gpuco("stats").out
    assert world.gpuco("history --json --state failed").json == []


@pytest.mark.parametrize(
    ("line", "cause", "told"),
    [
        ("-- train vram=99000", "gpu_memory", "out of GPU memory"),
        ("--time 1s -- train", "time_limit", "gpuco edit 1 --time"),
    ],
)
def test_a_failed_job_shows_its_likely_cause(world, line, cause, told):
    assert world.wait(world.submit(line))["likely_cause"] == cause
    assert told in world.gpuco("show 1").out


def test_options_may_stand_between_ids_and_a_group_of_one_is_its_job(world):
    first, second = (world.submit(f"--hold --group {name} {SHORT}") for name in ("solo", "other"))
    assert [job["id"] for job in world.gpuco(f"cancel --json {first} --grace 0 {second}").json] == [first, second]
    assert world.show("solo")["id"] == first
    assert "unrecognized arguments: --nope" in world.gpuco(f"cancel {first} --nope {second}", status=2).err


def test_retry_says_when_the_code_has_changed(world):
    world.start(cards=1, system=False)
    world.wait(job := world.submit("-- train work=1 exit=1"))
    assert world.gpuco(f"retry {job}").out == "Job 1 is queued again.\n"
    world.wait(job)
    world.repository.edit()
    assert world.gpuco(f"retry --same-code {job}").out == "Job 1 is queued again.\n"
    world.wait(job)
    told = world.gpuco(f"retry {job}").out
    assert all(words in told for words in ("now runs your current code", "--same-code"))


def test_retry_of_the_failed_says_how_to_retry_the_cancelled(world):
    world.start(cards=1, system=False)
    world.gpuco(f"cancel {world.submit('--hold -- train')}")
    assert "leave out --failed" in world.gpuco("retry --failed 1").out


@pytest.mark.parametrize("command", ["edit --suspendable", "hold", "retry"])
def test_what_a_running_job_refuses_comes_with_the_next_step(world, command):
    world.start(cards=1, system=False)
    world.run_of(job := world.submit("-- train work=100"))
    assert "`gpuco cancel ID`" in world.gpuco(f"{command} {job}", status=1).out


@pytest.mark.parametrize("line", ["submit --urgent -- train", "edit 1 --urgent"])
def test_urgent_points_to_priority(world, line):
    world.start(cards=1, system=False)
    assert "--priority 10" in world.gpuco(line, status=2).err
