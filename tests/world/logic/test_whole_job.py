"""The figures of a job with several attempts are those of the whole job."""

import csv
import io

import pytest

SLICED = "--time 40s --checkpoint USR1 --requeue-at-limit -- train work=70 saves=USR1"


def csv_row(world, words=""):
    (row,) = csv.DictReader(io.StringIO(world.gpuco(f"history --csv {words}").out))
    return row


def time_run_s(job):
    return sum(each["ended_at"] - each["started_at"] for each in job["attempts"])


@pytest.mark.parametrize("where", ["", "--cluster", "--cluster --nodes 2"])
def test_a_job_in_slices_is_one_row_of_the_whole(world, where):
    world.start(nodes=2 if where else 1)
    job, queue = world.wait(world.submit(f"{where} {SLICED}")), where.partition(" ")[0]
    row = csv_row(world, queue)
    totals = [each for node in world.nodes for each in world.gpuco("stats --json", node=node).json["user"]]
    assert int(row["attempts"]) == len(job["attempts"]) > 1
    assert float(row["run_s"]) == pytest.approx(time_run_s(job), abs=4)
    assert job["run_s"] <= 41 < job["total_run_s"]
    assert float(row["wait_s"]) < 10
    for key in ("energy_wh", "gpu_hours"):
        assert float(row[key]) == pytest.approx(sum(each[key] for each in totals), rel=0.01)
    assert "in its last attempt" in world.gpuco(f"show {job['id']}").out


@pytest.mark.parametrize("where", ["", "--cluster"])
def test_the_time_before_a_retry_is_no_waiting(world, where):
    world.start(nodes=2 if where else 1)
    first = world.wait(job := world.submit(f"{where} --time 30s -- train work=inf"))
    world.run_for(300)
    world.gpuco(f"retry {job}")
    both = world.wait(job)
    assert both["wait_s"] < 10
    for key in ("total_run_s", "gpu_hours", "energy_wh"):
        assert both[key] == pytest.approx(2 * first[key], rel=0.15)


def test_waiting_between_slices_counts_also_if_a_cancel_ends_it(world):
    world.start(cards=1)
    world.wait(job := world.submit(SLICED), "running")
    world.run_of(world.submit("--exclusive --estimate 1s -- train work=inf"))
    world.run_for(100)
    waiting = world.show(job)
    world.gpuco(f"cancel {job}")
    for view in (waiting, world.show(job)):
        assert view["wait_s"] == pytest.approx(100, abs=5)
        assert view["total_run_s"] == pytest.approx(time_run_s(view))
        assert view["energy_wh"] > 0


def test_a_run_on_a_node_that_is_lost_is_no_waiting(world):
    world.start(nodes=2)
    run = world.run_of(job := world.submit("--cluster --node ws2 --move-after 60s -- train work=inf"))
    world.run_for(100)
    run.machine.channel.cut()
    world.run_for(200)
    moved = world.show(job)
    assert moved["state"] == "queued"
    assert moved["total_run_s"] >= 160
    assert moved["wait_s"] + moved["total_run_s"] == pytest.approx(moved["now"] - moved["submitted_at"], abs=1)


def test_history_sums_the_gpu_hours_of_a_group(world):
    world.gpuco("submit --group tuning --exclusive --array 1-2 -- train work=180")
    world.submit("--exclusive -- evaluate work=180")
    world.gpuco("wait --all")
    hours = sum(job["gpu_hours"] for job in world.gpuco("history tuning --json").json)
    assert world.gpuco("history tuning").out.splitlines()[-1] == f"2 jobs used {hours:.2f} GPU hours."
    assert len(world.gpuco("history tuning --csv").out.splitlines()) == 3
    assert "`gpuco history GROUP`" in world.gpuco("stats --by group", status=2).err
    assert "gpuco history NAME" in world.gpuco("stats --by name", status=2).err


@pytest.mark.parametrize("is_lab", [False, True])
def test_history_takes_a_name_for_all_the_jobs_that_have_it(world, is_lab):
    if is_lab:
        world.start_lab("", nodes=2)
    for name in ("probe", "other", "probe"):
        world.wait(world.submit(f"--name {name} -- evaluate work=1"))
    assert world.gpuco("history probe").out.splitlines()[-1].startswith("2 jobs used")
    assert world.gpuco("history other").out.splitlines()[-1].startswith("1 job used")
