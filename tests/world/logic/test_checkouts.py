"""What is learned in one checkout of a repository counts in the others, for each user, and in a cluster."""

import contextlib
import sqlite3

import pytest

from gpuco.client import submission
from gpuco.model.job import Job
from gpuco.queue.store import jobs
from gpuco.queue.store.documents import load
from tests.support.repositories import git, make_repository

JOB = "--live-code -- train work=30 load=memory vram=3072"


@pytest.fixture
def submit(world, monkeypatch):
    """Submit from the checkout `a` or `b`. Without `is_told` it is as by a release that knew no repositories."""
    make_repository(world.folder / "a", {"a.py": ""})
    git(world.folder / "a", "worktree", "add", "../b")

    def submit(checkout, line=JOB, is_told=True, **options):
        with monkeypatch.context() as patch:
            patch.chdir(world.folder / checkout)
            if not is_told:
                patch.setattr(submission, "checkout_of", lambda *_: None)
            return world.submit(line, **options)

    return submit


def profiles(world, **options):
    return [(each["directory"][-1], each["runs"]) for each in world.gpuco("profiles --json", **options).json["jobs"]]


def test_a_job_in_a_new_worktree_has_its_users_history_and_nobody_elses(world, submit):
    world.wait(submit("a"))
    world.submit("--gpus all -- tune")
    own, bobs = world.show(submit("b")), world.show(submit("b", user="bob"))
    assert (own["class_source"], own["directory"]) == ("history", str(world.folder / "b"))
    assert bobs["class"] == "unknown"


def test_jobs_that_wait_and_run_take_the_kind_and_its_history(world, submit):
    world.start(cards=1)
    world.wait(first := submit("a", is_told=False))
    running, waiting = (submit("b", f"--exclusive {JOB}", is_told=False) for _ in range(2))
    world.wait(running, "running")
    assert world.show(waiting)["class_source"] != "history"
    submit("b", "--hold --live-code -- tune")
    assert (world.show(waiting)["class_source"], world.show(waiting)["kind"]) == ("history", world.show(first)["kind"])
    world.wait(waiting)
    assert profiles(world) == [("a", 3)]


def test_measured_pairs_are_carried_over_and_outlast_a_crash(world, submit):
    world.start(cards=1)
    world.wait(submit("a"))
    pair = [submit("b", f"--vram 4G --live-code -- {name} work=300 load=light", False) for name in ("train", "tune")]
    for job in pair:
        world.wait(job)
    before = {each["name"]: each["pairs"] for each in world.gpuco("profiles --json").json["jobs"] if each["pairs"]}
    submit("b", f"--hold {JOB}")
    world.restart_agent()
    train, tune = world.gpuco("profiles --json").json["jobs"]
    assert (train["runs"], train["pairs"]) == (2, [before["train"][0] | {"id": tune["id"]}])


def test_a_job_that_ended_long_ago_takes_the_kind_when_it_is_retried(world, submit, monkeypatch):
    monkeypatch.setattr(jobs, "LATEST_JOBS", 0)
    world.gpuco(f"cancel {(old := submit('b', f'--hold {JOB}', is_told=False))}")
    new, _ = submit("a", f"--hold {JOB}"), submit("b", f"--hold {JOB}")
    assert world.show(old)["kind"] != world.show(new)["kind"]
    world.gpuco(f"retry {old}")
    assert world.show(old)["kind"] == world.show(new)["kind"]


def test_a_clusters_nodes_take_the_heads_kinds_and_the_jobs_hints(world, submit):
    world.start(nodes=2, system=False)
    world.wait(submit("a", f"--node ws1 {JOB}"))
    submit("b", node="ws2")
    world.wait(submit("b", "--node ws2 --env MAX_MINUTES=5 " + JOB))
    world.until(lambda: profiles(world, node="ws1") == profiles(world, node="ws2") == [("a", 3)])
    with contextlib.closing(sqlite3.connect(world.nodes["ws2"].home.database)) as database:
        stored = [load(Job, text) for (text,) in database.execute("SELECT job FROM jobs ORDER BY id")]
    assert [job.request.stops_by_clock for job in stored] == [False, True]


def test_a_gangs_traffic_is_carried_over(world, submit):
    world.start(nodes=2, system=False)
    gang = "--nodes 2 --live-code -- train work=30"
    submit("a", "--cluster --hold --live-code -- tune")
    world.wait(submit("b", gang, is_told=False))
    world.wait(second := submit("b", gang))
    assert "as measured" in world.gpuco(f"why {second}").out
