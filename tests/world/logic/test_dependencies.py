"""--after-failure, --after-start and --after-each."""

import pytest

QUICK, FAILS_ONCE = "evaluate work=5", "train work=5 fails=1"


def submit(world, line):
    return world.submit(f"--gpus 0 {line}")


def sweep(world, line, **options):
    return world.gpuco(f"submit --gpus 0 --keep-going {line}", **options).ids


def states(world, jobs):
    return [world.state(job) for job in jobs]


@pytest.mark.parametrize("queue", ["", "--cluster"])
def test_a_handler_runs_only_after_a_failure_or_a_cancel(world, queue):
    world.start(nodes=2 if queue else 1)
    jobs = [submit(world, f"{queue} {each}") for each in (f"-- {FAILS_ONCE}", "--hold -- train", f"-- {QUICK}")]
    handlers = [submit(world, f"{queue} --after-failure {job} -- {QUICK}") for job in jobs]
    assert world.show(handlers[1])["reason"] == f"waiting for job {jobs[1]} to fail"
    world.gpuco(f"cancel {jobs[1]}")
    assert [world.wait(job)["state"] for job in handlers] == ["done", "done", "cancelled"]
    assert f"job {jobs[2]} did not fail" in world.show(handlers[2])["reason"]
    assert f"{jobs[0]} fails" in world.gpuco(f"show {handlers[0]}").out


def test_a_failure_that_is_retried_is_none(world):
    job = submit(world, f"--retries 1 -- {FAILS_ONCE}")
    assert world.wait(submit(world, f"--after-failure {job} -- {QUICK}"))["reason_code"] == "stranded"
    world.wait(job := submit(world, "-- tune work=5 fails=1"))
    handler = submit(world, f"--at +1m --after-failure {job} -- {QUICK}")
    world.gpuco(f"retry {job}")
    assert (world.wait(handler)["reason_code"], world.runs_of(handler)) == ("stranded", [])


def test_a_chain_of_restarts_stops_at_the_first_success(world):
    chain = [submit(world, f"-- {FAILS_ONCE}")]
    for _ in range(3):
        chain.append(submit(world, f"--after-failure {chain[-1]} -- {QUICK}"))
    world.restart_agent()
    assert [world.wait(job)["state"] for job in chain] == ["failed", "done", "cancelled", "cancelled"]
    world.gpuco(f"cancel {chain[2]}")
    world.gpuco(f"retry {chain[3]}", status=None)
    world.run_for(60)
    assert (world.state(chain[3]), world.runs_of(chain[3])) == ("cancelled", [])


def test_a_group_has_failed_once_all_have_ended_and_one_failed_even_if_that_is_removed(world):
    first, second = sweep(world, "--group study --array 1-2 -- train work=600 line={i}")
    handler = submit(world, f"--after-failure study -- {QUICK}")
    world.run_of(first).kill()
    world.wait(first)
    world.gpuco(f"clean {first}", status=None)
    world.run_for(30)
    assert world.state(handler) == "queued"
    world.run_of(second).finish()
    assert world.wait(handler)["state"] == "done"


def test_a_job_starts_once_another_has_or_was_cancelled(world):
    jobs = [submit(world, "--hold -- train work=600") for _ in range(2)]
    later = [submit(world, f"--after-start {job} -- {QUICK}") for job in jobs]
    world.restart_agent()
    world.run_for(30)
    assert world.show(later[0])["reason"] == f"waiting for job {jobs[0]} to start"
    world.gpuco(f"release {jobs[0]}")
    assert world.wait(later[0])["started_at"] - world.show(jobs[0])["started_at"] < 1
    assert states(world, [jobs[0], later[1]]) == ["running", "queued"]
    world.gpuco(f"cancel {jobs[1]}")
    assert world.wait(later[1])["state"] == "done"
    assert world.state(submit(world, f"--after-start {jobs[0]} -- {QUICK}")) == "running"


def test_a_job_that_cannot_run_has_not_started_until_a_retry_brings_it_back(world):
    first = submit(world, f"-- {FAILS_ONCE}")
    second = submit(world, f"--after {first} -- {QUICK}")
    third = submit(world, f"--after-start {second} -- {QUICK}")
    assert "will not start" in world.wait(third)["reason"]
    world.gpuco(f"retry {first}")
    assert world.wait(third)["state"] == "done"


@pytest.mark.parametrize("where", ["--node ws1", "--nodes 2"])
def test_a_clusters_job_has_not_started_while_it_stands_by_on_a_node(world, where):
    world.start(nodes=2)
    world.submit("--exclusive -- train work=60")
    first = world.submit(f"{where} --gpus 2 -- train work=600")
    later = world.submit(f"--cluster --gpus 0 --after-start {first} -- train work=5")
    world.run_for(50)
    assert world.show(first)["node"]
    assert not world.runs_of(later)
    assert (world.wait(later)["state"], world.state(first)) == ("done", "running")


def test_each_job_follows_its_own_counterpart_through_a_failure_and_a_retry(world):
    first = sweep(world, "--group fit --array 1-3 -- train work=600 line={i}")
    second = sweep(world, "--array 1-4 --after-each fit -- evaluate work=5 line={i}")
    assert [world.show(job)["after"] for job in second] == [*([str(job)] for job in first), ["fit"]]
    world.run_of(first[1]).finish()
    world.run_of(first[0]).kill()
    world.wait(second[1])
    world.restart_agent()
    assert states(world, second) == ["cancelled", "done", "queued", "queued"]
    world.gpuco("clean")
    world.gpuco(f"retry {first[0]}")
    assert world.state(second[0]) == "queued"
    assert [world.wait(job)["state"] for job in (second[0], *second[2:])] == ["done"] * 3
    assert world.show(second[3])["started_at"] >= world.show(first[0])["ended_at"]


def test_a_cancelled_job_of_a_pair_stays_so(world):
    first = sweep(world, "--group fit --array 1-2 -- train work=5 fails=1 line={i}")
    second = sweep(world, "--array 1-2 --after-each fit -- evaluate work=5 line={i}")
    for job in second:
        world.wait(job)
    world.gpuco(f"cancel {second[0]}")
    world.gpuco("retry fit")
    assert [world.wait(job)["state"] for job in (*first, *second)] == ["done", "done", "cancelled", "done"]


def test_counterparts_agree_in_the_parameters_that_both_have(world):
    first = sweep(world, "--group fit --hold --param line=1,2 --param seed=1,2 -- train line={line} seed={seed}")
    second = sweep(world, "--param seed=1,2 --after-each fit -- evaluate seed={seed}")
    assert [world.show(job)["after"] for job in second] == [list(map(str, first[at::2])) for at in (0, 1)]
    others = sweep(world, f"--param seed=1,2 --after-each {first[0]}-{first[3]} -- evaluate seed={{seed}}", user="bob")
    assert world.show(others[0])["after"] == list(map(str, first))  # or he could guess at her values


def test_a_removed_failure_may_have_been_any_jobs_counterpart(world):
    first = sweep(world, "--group fit --array 1-2 -- train work=600 line={i}")
    world.run_of(first[0]).kill()
    world.wait(first[0])
    world.gpuco(f"clean {first[0]}")
    assert states(world, sweep(world, "--array 1-2 --after-each fit -- evaluate line={i}")) == ["cancelled"] * 2


def test_a_job_follows_what_replaces_its_counterpart(world):
    line = "--group fit --skip-done --array 1-2 -- train work=60 line={i}"
    first = sweep(world, line)
    second = sweep(world, "--array 1-2 --after-each fit -- evaluate work=5 line={i}")
    world.run_of(first[0]).kill()
    world.wait(second[0])
    (again,) = sweep(world, line)
    assert (world.wait(second[0])["state"], world.show(second[0])["after"]) == ("done", [str(again)])
