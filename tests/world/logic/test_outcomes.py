"""What a waiter, a dependant or a notification is told does not depend on which jobs are still stored."""

import contextlib
import math

import pytest

from gpuco.queue.store import Store
from gpuco.queue.store.schema import open_database

GOOD, BAD = "-- train work=2", "-- train work=2 exit=1"
FAILS_FOR_2 = "-- train work=2 needs={i}"


@pytest.fixture
def work(world):
    """The jobs' directory, with what all of a sweep but its second need."""
    for name in ("1", "3"):
        (world.folder / "work" / name).touch()
    return world.folder / "work"


def clean(world, which=""):
    return world.gpuco(f"clean --json {which}").json["removed"]


@pytest.mark.parametrize("cleaned", [False, True])
def test_a_sweep_that_is_repeated_and_fails_again_does_not_let_its_dependant_run(world, work, cleaned):
    sweep = f"submit --group tr --array 1-3 --skip-done {FAILS_FOR_2}"
    world.gpuco(sweep)
    dependant = world.submit("--after tr -- evaluate work=2")
    world.gpuco("wait tr", status=1)
    if cleaned:
        world.gpuco("clean --done")
    world.gpuco(sweep)
    world.gpuco(f"wait tr {dependant}", status=1)
    assert not world.runs_of(dependant)

    (work / "2").touch()
    world.gpuco(sweep)
    world.gpuco(f"wait tr {dependant}")
    assert world.run_of(dependant).has_succeeded


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("which", ["--all", "1-2"])
def test_wait_reports_a_failure_that_was_cleaned_meanwhile(world, which, restarts):
    def meanwhile():
        assert clean(world) == [failing]
        if restarts:
            world.restart_agent()

    failing, _ = world.submit("-- train work=5 exit=3"), world.submit("-- train work=60")
    world.timeline.after(30, meanwhile)
    assert "failed: exited with code 3" in world.gpuco(f"wait {which}", status=1).err
    assert world.now > 60


def test_a_later_wait_for_all_leaves_out_what_was_cleaned_before_it(world):
    world.gpuco(f"wait {world.submit(BAD)}", status=1)
    assert clean(world) == [1]
    world.submit(GOOD)
    world.gpuco("wait --all")


def test_a_removed_job_still_answers_wait_and_after(world):
    world.gpuco(f"wait {world.submit(BAD)} {world.submit(GOOD)}", status=1)
    assert clean(world) == [1, 2]
    world.gpuco("wait 2")
    assert [(job["state"], job["removed"]) for job in world.gpuco("wait --json 1", status=1).json] == [("failed", True)]
    assert "It was removed as failed" in world.gpuco("show 1", status=2).err
    assert world.wait(world.submit(f"--after 1 {GOOD}"))["state"] == "cancelled"


def test_a_sweeps_notification_counts_a_failure_that_was_cleaned(world):
    first, second = world.gpuco("submit --array 1-2 --notify tell -- train work=60").ids
    world.run_of(second).kill()
    world.wait(second)
    assert clean(world, second) == [second]
    assert world.wait(first)["state"] == "done"
    world.run_for(5)
    assert [told["GPUCO_STATE"] for *_, told in world.notifications] == ["failed"]


def test_a_pipeline_succeeds_although_its_first_step_is_cleaned_meanwhile(world, work):
    (work / "p.toml").write_text(
        '[steps.a]\ncommand = "train work=2"\n[steps.b]\nneeds = ["a"]\ncommand = "tune work=60"\n'
    )
    removed = []
    world.start().timeline.after(30, lambda: removed.extend(clean(world)))
    steps = world.gpuco("pipeline run --json p.toml").json["steps"]
    assert (removed, [step["state"] for step in steps]) == ([1], ["done", "done"])
    assert clean(world) == [2]
    world.gpuco("pipeline cancel p.toml")


def test_wait_returns_for_a_job_that_comes_after_a_held_sweep(world):
    world.gpuco(f"submit --group tr --array 1-20 {BAD}")
    last = world.submit(f"--after {world.submit(f'--after tr {GOOD}')} {GOOD}")
    assert "tr is held, since its first jobs failed" in world.gpuco(f"wait {last}", status=1).err


def test_a_recovered_database_gives_no_new_job_the_id_of_a_removed_one(world):
    world.wait(world.submit(f"--group old {GOOD}"))
    assert clean(world) == [1]
    world.node.agent.stop()
    world.admin("agent --recover")
    world.start_agent()
    assert world.submit(f"--group new {BAD}") == 2
    assert [job["state"] for job in world.gpuco("wait --json new", status=1).json] == ["failed"]


def test_a_dependant_comes_back_when_its_removed_group_is_repeated_and_succeeds(world, work):
    sweep = f"submit --group tr --array 1-2 --skip-done {FAILS_FOR_2}"
    world.gpuco(sweep)
    world.gpuco("wait tr", status=1)
    assert clean(world) == [1, 2]
    assert "have been removed" in world.gpuco("retry tr", status=2).err
    dependant = world.submit(f"--after tr {GOOD}")
    (work / "2").touch()
    world.gpuco(sweep)
    world.gpuco(f"wait tr {dependant}")


def test_a_dependant_follows_a_step_that_was_removed_and_then_fails(world, work):
    (work / "p.toml").write_text('[steps.a]\ncommand = "train work=2 needs=1"\n')
    world.gpuco("pipeline run p.toml")
    dependant = world.submit(f"--hold --after p.a {GOOD}")
    assert clean(world) == [1]
    assert world.gpuco("pipeline run --json --resume --no-wait p.toml").json["ids"] == []
    (work / "1").unlink()
    world.gpuco("pipeline run p.toml", status=1)
    assert world.show(dependant)["state"] == "cancelled"


def test_skip_done_is_refused_where_a_group_would_succeed_without_work_that_runs_elsewhere(world):
    sweep = f"--array 1-2 {FAILS_FOR_2}"
    world.gpuco(f"submit --hold {sweep}")
    assert "outside the group tr" in world.gpuco(f"submit --group tr --skip-done {sweep}", status=2).err


def test_skip_done_releases_the_rest_of_a_sweep_that_was_held_for_failing(world, work):
    sweep = "submit --group tr --array 1-12 --skip-done -- train work=2 needs=fixed"
    world.gpuco(sweep)
    world.gpuco("wait tr", status=1)
    assert world.state(12) == "held"
    (work / "fixed").touch()
    world.gpuco(sweep)
    world.gpuco("wait tr")


def test_a_groups_failure_is_not_forgotten_before_its_successes(world, work):
    world.gpuco(f"submit --group tr --array 1-2 {FAILS_FOR_2}")
    world.gpuco(f"wait tr {world.submit(GOOD)}", status=1)
    assert clean(world, "tr") == [1, 2]
    world.node.agent.stop()
    store = Store(open_database(world.node.home.database))
    with contextlib.closing(store.database), store.transaction:
        store.database.execute("UPDATE removed_jobs SET removed_at = 0 WHERE state = 'failed'")
        assert store.outcomes.forget(1000, 1000, 10) == 0
        assert [store.outcomes.forget(math.inf, math.inf, 1) for _ in range(3)] == [1, 1, 0]


def test_a_removed_job_keeps_nothing_of_its_command(world):
    world.wait(world.submit("--shell -- 'TOKEN=hush train work=2 hush'"))
    assert "train work=2" in world.gpuco("wait --json 1").out
    assert clean(world) == [1]
    assert "work=2" not in world.gpuco("wait --json 1").out
