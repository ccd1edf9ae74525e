"""A cluster's jobs run the code that was submitted. The oracle checks each run's edition too."""

import os
import random

import pytest

from gpuco.cluster import pack_exchange
from gpuco.common.units import DAY_S
from tests.world.fakes import users
from tests.world.fakes.cluster import FAULTS
from tests.world.fakes.timeline import EPOCH


def packs_of(service):
    return set(os.listdir(f"{service.home.code_of(users.UIDS['ada'])}/packs"))


def editions(world, job):
    return [run.supervisor.edition for run in world.runs_of(job)]


def test_only_missing_packs_are_sent_whatever_becomes_of_the_messages(world):
    channel = world.start(nodes=2).nodes["ws2"].channel
    (world.repository.root / "table.py").write_bytes(random.Random(0).randbytes(300_000))
    channel.scripted["exchange_packs"] = [None, *FAULTS, None, *FAULTS]
    first = world.submit("--node ws2 -- train work=1")
    world.repository.edit()
    assert world.wait(first)["state"] == "done"
    world.run_for(25)
    channel.scripted.clear()
    channel.faults.clear()
    second = world.submit("--node ws2 -- train work=1")
    world.wait(second)
    assert channel.faults["exchange_packs", None] == 3  # an offer, the one edit, and the offer again
    assert editions(world, first) + editions(world, second) == [1, 2]
    assert packs_of(world.nodes["ws2"]) == packs_of(world.head) == packs_of(world.node)


def test_every_store_is_emptied_in_the_end(world, monkeypatch):
    monkeypatch.setattr(pack_exchange, "PINNED_S", 5.0)
    world.start(nodes=2)
    world.wait(job := world.submit("--node ws2 -- train work=1"))
    world.run_for(6)
    world.gpuco(f"clean {job}")
    world.gpuco("clean 1", node="ws2")
    assert packs_of(world.head) == packs_of(world.nodes["ws2"]) == set()
    for pack in packs_of(world.node):
        os.utime(f"{world.node.home.code_of(users.UIDS['ada'])}/packs/{pack}", (EPOCH - DAY_S,) * 2)
    world.head.kill()  # its polling would only slow the wait
    world.until(lambda: not packs_of(world.node), timeout_s=700)  # it had no job for them


@pytest.mark.parametrize("place", ["--node ws2", "--nodes 2"])
def test_a_job_that_a_node_cannot_serve_is_held_in_the_cluster(world, place):
    node = world.start(nodes=2, system=False).nodes["ws2"]
    for way_on, edition in (("release", 1), ("edit --current-code", 3)):
        node.refuses_next_code = True
        job = world.submit(f"{place} --notify tell-me -- train work=1")
        world.repository.edit()
        view = world.wait(job, "held", timeout_s=60)
        assert view["reason_code"] == "code_not_served"
        assert all(words in view["reason"] for words in ("ws2", "model.jl", f"edit {job} --cur", f"release {job}`"))
        assert world.gpuco(f"wait {job}", status=1)
        world.run_for(10)
        assert not any(world.gpuco("queue --json", node=name).json for name in world.nodes)
        assert world.notifications[-1][2]["GPUCO_STATE"] == "held"
        world.gpuco(f"{way_on} {job}")
        view = world.wait(job)
        assert (view["state"], len(view["attempts"]), set(editions(world, job))) == ("done", 1, {edition})


def test_retry_and_edit_renew_the_code_also_of_a_job_that_stands_by(world):
    world.start(nodes=2, system=False)
    world.wait(job := world.submit("--cluster -- train work=1 exit=1"))
    world.repository.edit()
    for option in ("--same-code", ""):
        world.gpuco(f"retry {option} {job}")
        world.wait(job)
    assert editions(world, job) == [1, 1, 2]
    world.run_of(world.submit("--node ws2 -- train work=40"))
    wide = world.submit("--node ws2 --gpus 2 -- train work=1")
    world.run_for(5)
    assert world.show(wide)["remote_id"]
    world.repository.edit()
    world.gpuco(f"edit --current-code {wide}")
    world.wait(wide)
    assert editions(world, wide) == [3]


def test_a_node_is_told_when_the_earlier_jobs_ran_by_its_own_clock(world):
    world.prepare(nodes=2, system=False)
    (node := world.nodes["ws2"]).clock_lead_s = 500.0
    world.start_services()
    world.run_of(world.submit("--node ws1 -- train work=30"))
    first = world.submit("--node ws1 --gpus 2 -- train work=20")  # it stands by at first
    second = world.submit(f"--node ws2 --after {first} -- train work=1")
    world.wait(second)
    ((start, end),) = (map(node.world_time, span) for span in world.run_of(second).supervisor.earlier_runs)
    earlier = world.run_of(first)
    assert earlier.started_at - 2 < start <= earlier.started_at < earlier.ended_at <= end < earlier.ended_at + 2


def test_a_node_need_not_have_a_script_that_is_kept(world):
    world.start(nodes=2, system=False)
    world.admin("drain", node="ws2")
    for name, option in (("kept.sh", ""), ("live.sh", "--live-code")):
        (script := world.repository.root / name).write_text("#!/bin/sh\ntrain\n")
        script.chmod(0o755)
        job = world.submit(f"--node ws2 {option} -- ./{name}")
        script.unlink()
        world.run_for(5)
        assert ("no program" in world.show(job)["reason"]) == bool(option)
        world.gpuco(f"cancel {job}")
