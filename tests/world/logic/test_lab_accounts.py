"""A lab has one ledger, and one count of each user's limits."""

import os
import shutil
import sqlite3

import pytest

from gpuco.client.connection import call
from gpuco.model.job import Job, Kind
from gpuco.model.plain import to_plain
from gpuco.protocol import requests
from gpuco.schedule.rules import allowances
from tests.world.oracle import ViolationError
from tests.world.oracle import lab as oracle

ADMINS = 'users.admin_group = "admins"\n'


def start(world, config="", **options):
    lab = world.start_lab(ADMINS + config, **{"nodes": 2} | options)
    lab.look_every_s = 30.0
    return lab


def submit(lab, line, **options):
    return lab.submit(f"--cluster {line}", **options)


def submit_on(lab, node, line, **options):
    """Submit a job to a node's own queue."""
    with lab.past_the_lab():
        return lab.nodes[node].label(lab.submit(line, node=node, **options))


def stats(lab, user="root"):
    return lab.gpuco("stats --cluster --json", user=user).json


def charged_s(lab):
    return sum(row["gpu_s"] for row in stats(lab)["user"])


def reason(lab, job):
    lab.look()
    return lab.oracle.told.jobs[job].view["reason"]


# Limits


@pytest.mark.parametrize(
    ("key", "options"), [("max_gpus = 1", ""), ("max_running = 1", ""), ("max_cpus = 3", "--cpus 2")]
)
def test_a_limit_holds_for_the_labs_jobs_and_every_nodes_own(world, key, options):
    lab, name = start(world, f"users.{key}"), f"users.{key.split()[0]}"
    first = submit(lab, f"--node ws1 {options} -- train work=8 prints=0")
    lab.wait(first, "running")
    waiting = [submit(lab, f"{options} --exclusive -- train work=1")]
    waiting += [submit_on(lab, node, f"{options} --exclusive -- train work=1") for node in lab.nodes]
    other = submit(lab, f"{options} -- train work=1", user="bob")
    lab.run_for(1.5)
    assert all(name in reason(lab, job) for job in waiting)
    assert lab.runs_of(other)
    assert [lab.wait(job)["state"] for job in waiting] == ["done"] * 3
    assert not any(oracle.beside(run, lab.runs) for run in lab.runs)


def test_a_job_across_nodes_counts_all_its_cards_and_as_one_job(world):
    lab = start(world, "users.max_gpus = 2\nusers.max_running = 2\nusers.max_cpus = 5")
    assert "All its 2 nodes count" in lab.gpuco("submit --cluster --nodes 2 --gpus 2 -- train", status=2).err
    assert "users.max_cpus" in lab.gpuco("submit --cluster --nodes 2 --cpus 3 -- train", status=2).err
    first = submit(lab, "-- train work=4")
    gang = submit(lab, "--nodes 2 -- train work=8")
    assert "users.max_gpus" in reason(lab, gang)
    assert lab.run_of(gang).launched_at > lab.run_of(first).ended_at
    with_card, without = (submit(lab, f"--gpus {gpus} -- train work=1") for gpus in (1, 0))
    lab.wait(with_card)
    assert lab.run_of(without).launched_at < lab.run_of(gang).ended_at < lab.run_of(with_card).launched_at


def test_measured_ram_counts_on_other_nodes(world):
    lab = start(world, "users.max_ram_mib = 8192")
    submit(lab, "--node ws1 --mem 1G -- train work=100 ram=7000")
    lab.run_for(30)
    assert "count as 6.8" in reason(lab, submit(lab, "--node ws2 --mem 2G -- tune"))


def test_two_small_jobs_on_one_card_count_as_one_card_also_after_a_retry(world):
    lab = start(world, "users.max_gpus = 1")
    small = "--gpus 0.4 --class light"
    first = submit(lab, f"{small} --retries 1 -- train work=16 load=light fails=1")
    lab.wait(first, "running")
    second, large = submit(lab, f"{small} -- tune work=20 load=light"), submit(lab, "--exclusive -- evaluate work=1")
    lab.wait(second, "running", timeout_s=6)
    assert (lab.run_of(second).machine, lab.run_of(second).cards) == (lab.runs[0].machine, lab.runs[0].cards)
    assert lab.wait(large)["state"] == lab.wait(first)["state"] == "done"
    assert lab.run_of(large).launched_at > lab.run_of(second).ended_at


def test_what_a_silent_node_holds_counts_across_a_restart_of_the_head(world):
    lab = start(world, "users.max_gpus = 1")
    own = submit_on(lab, "ws2", "-- train work=20")
    lab.wait(own, "running")
    lab.nodes["ws2"].channel.cut()
    lab.head.restart()
    lab.run_for(2)
    job = submit(lab, "--node ws1 --exclusive -- train work=1")
    lab.wait(own)
    assert "users.max_gpus" in reason(lab, job)
    lab.nodes["ws2"].channel.mend()
    assert lab.wait(job)["state"] == "done"


def test_without_the_head_only_users_with_no_limit_start_until_the_node_works_alone(world):
    lab = start(world, "users.limits.ada.max_gpus = 1")
    lab.head.kill()
    limited, free = (submit_on(lab, "ws2", "-- train work=1", user=user) for user in ("ada", "bob"))
    lab.run_for(10)
    assert lab.state(free) == "done"
    assert "the lab's head, which counts users.limits.ada.max_gpus" in reason(lab, limited)
    with lab.logged_in("root", "ws2") as machine:
        call(machine.home, requests.WORK_ALONE)
    assert lab.wait(limited, timeout_s=10)["state"] == "done"


def test_an_own_job_that_cannot_start_keeps_no_part_of_a_limit(world):
    lab = start(world, "users.max_gpus = 1")
    lab.admin("drain 0", node="ws2")
    stuck = submit_on(lab, "ws2", "--on 0 -- train work=1")
    assert lab.wait(submit(lab, "-- train work=1"), timeout_s=15)["state"] == "done"
    assert "drained" in reason(lab, stuck)


def test_a_late_copy_of_an_allowance_does_nothing(world):
    lab = start(world, "users.max_gpus = 1")
    with lab.logged_in("gpuco", "ws2") as machine:
        lab.head.kill()
        lab.timeline.run(0.1)
        terms = {"head": "h", "confirmed": {}, "elsewhere": {}}
        turn = call(machine.home, requests.ACCOUNTS, turn="", allowances={}, **terms)["turn"]
        assert call(machine.home, requests.ACCOUNTS, turn=turn, allowances={}, **terms)["has_applied"]
        late = {"ada": {"most": {"jobs": 1, "gpus": 1}}}
        assert not call(machine.home, requests.ACCOUNTS, turn=turn, allowances=late, **terms)["has_applied"]
    assert "the lab's head" in reason(lab, submit_on(lab, "ws2", "-- train"))


def test_a_personal_clusters_job_is_allowed_for_before_it_is_handed_over(world):
    lab = start(world, "users.max_gpus = 1")
    offered = [to_plain(Job(1, "train", Kind("ada", "/", "train"), 0.0))]

    def obstacles():
        found = []
        for node in lab.nodes:
            with lab.logged_in("ada", node) as machine:
                found += [bid.get("obstacle") for bid in call(machine.home, requests.BIDS, jobs=offered)]
        return found

    assert all(obstacles())
    lab.run_for(1)
    assert obstacles() == [None, "ada may have at most 1 GPU at a time in the whole lab (users.max_gpus)"]
    assert lab.wait(submit(lab, "-- train work=1"), timeout_s=20)["state"] == "done"


def test_the_oracle_notices_a_node_that_ignores_its_allowance(world, monkeypatch):
    monkeypatch.setattr(allowances, "_allowance", lambda *_: None)
    lab = start(world, "users.max_gpus = 1")
    lab.wait(submit_on(lab, "ws1", "-- train"), "running")
    with pytest.raises(ViolationError, match="over max_gpus in the lab"):
        lab.wait(submit_on(lab, "ws2", "-- train"))


# Budgets and the fair share


def test_a_budget_that_was_spent_on_one_node_is_spent_on_all(world):
    lab = start(world, 'projects.vision.monthly_gpu_hours = 0.002\naccounts.over_budget = "wait"')
    lab.wait(submit(lab, "--node ws1 --project vision -- train work=8"))
    lab.run_for(2)
    lab.head.kill()
    lab.restart_agent("ws2")
    own = submit_on(lab, "ws2", "--project vision -- train", user="bob")
    assert "the project vision has used this month's" in reason(lab, own)
    lab.head.start()
    lab.run_for(2)
    command = lab.gpuco("submit --cluster --project vision -- train", user="eve")
    assert "has 0 of this month's" in command.err
    assert "has used this month's" in reason(lab, command.ids[0])
    assert [(row["name"], row["left_gpu_hours"]) for row in stats(lab)["budget"]] == [("vision", 0)]


def test_a_budget_that_running_jobs_have_spent_stays_spent_after_restarts(world):
    lab = start(world, 'users.monthly_gpu_hours = 0.005\naccounts.over_budget = "wait"')
    for node in lab.nodes:
        submit(lab, f"--node {node} -- train work=500 prints=0")
    lab.run_for(14)
    lab.nodes["ws2"].channel.cut()
    lab.head.kill()
    lab.restart_agent("ws2")
    lab.head.start()
    lab.run_for(2)
    assert "has used this month's" in reason(lab, submit_on(lab, "ws2", "-- tune"))
    assert sum(row["gpu_s"] for row in stats(lab)["card"] if row["gpu"].startswith("ws2")) > 4


def test_use_on_one_node_weighs_in_the_labs_order_and_in_another_nodes(world):
    lab = start(world, "users.half_life_s = 60", cards=1)
    lab.admin("drain", node="ws2")
    lab.wait(submit_on(lab, "ws1", "-- pretrain work=20"))
    lab.admin("drain", node="ws1")
    line = "--exclusive --estimate 1h -- train work=1"
    labs = [submit(lab, f"--node ws1 {line}", user=user) for user in ("ada", "bob")]
    own = [submit_on(lab, "ws2", line, user=user) for user in ("ada", "eve")]
    for node in lab.nodes:
        lab.admin("resume", node=node)
    for busy, other in (labs, own):
        assert lab.run_of(other).launched_at < lab.run_of(busy).launched_at


# The ledger


def test_each_row_reaches_the_head_once_through_lost_messages_and_crashes(world):
    lab = start(world)
    lab.nodes["ws2"].channel.scripted["accounts"] = ["reply lost", "late copy", "repeated", "request lost"]
    jobs = [submit_on(lab, "ws2", f"--exclusive -- train work={work}") for work in (2, 4, 6, 8)]
    for when in ("before", "after"):
        lab.head.kill_at_commit(when)
        lab.until(lambda: not lab.head.is_alive, 60)
        lab.head.start()
    lab.restart_agent("ws2")
    lab.wait(jobs[-1])
    lab.until(lambda: not lab.nodes["ws2"].channel.scripted["accounts"])
    lab.run_for(21)
    (total,) = stats(lab)["node"]
    assert (total["attempts"], total["gpu_s"]) == (4, pytest.approx(oracle.true_use_s(lab.runs), abs=0.1))
    with sqlite3.connect(lab.nodes["ws2"].home.database) as database:
        assert database.execute("SELECT count(*) FROM unsent_rows").fetchone() == (0,)


def test_a_nodes_history_comes_with_it_and_stays_and_is_not_sent_twice(world, monkeypatch):
    monkeypatch.setattr("gpuco.agent.lab.accounts.ROWS_AT_ONCE", 1)
    world.prepare(nodes=2, is_lab=True)
    lab, home = world, world.nodes["ws2"].home
    files = {path: f"{path}.kept" for path in (home.lab_file, home.lab_token)}

    def join():
        for path, kept in files.items():
            shutil.copy(kept, path)
        lab.admin("agent --reload", node="ws2")
        lab.head.greet(lab.nodes["ws2"])
        lab.run_for(4)

    for path, kept in files.items():
        os.rename(path, kept)
    for machine in lab.nodes.values():
        machine.write_config("")
    lab.start_services()
    for attempts in (1, 3):
        lab.wait(submit_on(lab, "ws2", "-- train work=1"))
        join()
        assert stats(lab)["node"][0]["attempts"] == attempts
        lab.wait(submit(lab, "--node ws2 -- train work=1"))
        with lab.logged_in("root", "ws2"):
            call(home, requests.LEAVE_LAB)
        lab.until(lambda: not os.path.exists(home.lab_file), 30)
        lab.run_for(1)
    assert "out_of_reach" not in (told := stats(lab))
    assert [row["gpu"] for row in told["card"]][:1] == ["ws2:0"]
    assert charged_s(lab) == pytest.approx(oracle.true_use_s(lab.runs), abs=0.1)


def test_a_dead_node_keeps_what_it_had_reported_and_stats_names_it(world):
    lab = start(world)
    lab.nodes["ws2"].clock_lead_s = 1000.0
    lab.restart_agent("ws2")
    lab.run_for(2)
    lab.wait(submit(lab, "--node ws2 -- train work=500"), "running")
    lab.run_for(40)
    lab.crash_agent("ws2")
    lab.head.restart()
    lab.run_for(2)
    command = lab.gpuco("stats --cluster --since 2m --json")
    assert "ws2 is out of reach" in command.err
    assert command.json["out_of_reach"][0]["node"] == "ws2"
    assert 10 <= command.json["user"][0]["gpu_s"] <= 41
    lab.start_agent("ws2")
    lab.run_for(3)
    assert charged_s(lab) == pytest.approx(oracle.true_use_s(lab.runs), abs=0.2)


def test_stats_has_the_wait_in_the_labs_queue_and_one_run_for_a_job_across_nodes(world):
    lab = start(world, cards=1)
    for node in lab.nodes:
        submit(lab, f"--node {node} --exclusive -- train work=8")
    at = lab.now
    jobs = {
        "bob": submit(lab, "-- tune work=2", user="bob"),
        "eve": submit(lab, "--nodes 2 -- tune work=2 exit=1", user="eve"),
    }
    for job in jobs.values():
        lab.wait(job)
    told = stats(lab, user="bob")
    rows = {row["user"]: row for row in told["user"]}
    for user, job in jobs.items():
        waited_s = max(run.launched_at for run in lab.runs_of(job)) - at
        assert waited_s > 9
        assert rows[user]["wait_s"] == pytest.approx(waited_s, abs=0.5)
    assert (rows["eve"]["attempts"], rows["eve"]["failed"]) == (1, 1)
    assert {row["user"]: row["kind"] for row in told["kind"]} == {"ada": "(private)", "bob": "tune", "eve": "(private)"}
