"""A database that is older than its logs. These go past the oracle, which would miss the jobs that are forgotten."""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from gpuco.common.errors import GpucoError
from tests.world import terminal

SHORT = "-- train work=5"


@pytest.fixture
def run(world):
    return runner(world.start(system=False, cards=1))


def runner(world):
    def run(line):
        with world.logged_in("ada"):
            status, out, err = terminal.run(line.split())
        assert status == 0, err
        return out.strip()

    return run


def back_up(world, home=None):
    backup = world.folder / "backup.db"
    with (
        contextlib.closing(sqlite3.connect((home or world.node.home).database)) as live,
        contextlib.closing(sqlite3.connect(backup)) as copy,
    ):
        live.backup(copy)
    return backup


def restore(world, backup):
    world.node.agent.stop()
    put_back(world, backup)
    world.node.agent.start()


def put_back(world, backup, home=None):
    for ending in ("", "-wal", "-shm"):
        Path((home or world.node.home).database + ending).unlink(missing_ok=True)
    if backup:
        shutil.copy(backup, (home or world.node.home).database)


def states(run):
    return {job["id"]: job["state"] for job in json.loads(run("queue --json"))}


def test_a_job_that_ran_after_the_backup_does_not_run_again_unasked(world, run):
    run(f"submit --at +1m {SHORT}")
    run(f"submit --at +1d {SHORT}")
    backup = back_up(world)
    run("wait 1")
    (log := Path(world.node.home.log_of(1, 1))).write_text("its result")
    restore(world, backup)
    world.timeline.run(60)
    assert states(run) == {1: "held", 2: "held"}
    assert "restored" in run("why 1")
    assert len(world.runs_of(1)) == 1
    assert Path(f"{log}.before-restore").read_text() == "its result"

    run("release 2")
    world.node.agent.restart()
    assert states(run) == {1: "held", 2: "queued"}


@pytest.mark.parametrize("has_backup", [True, False])
def test_a_new_job_gets_no_forgotten_jobs_log(world, run, has_backup):
    backup = back_up(world) if has_backup else None
    run(f"wait {run(f'submit {SHORT}')} {run(f'submit {SHORT}')}")
    restore(world, backup)
    assert run(f"submit {SHORT}") == "3"


def test_a_backup_that_misses_nothing_holds_nothing(world, run):
    run(f"wait {run(f'submit {SHORT}')}")
    run("drain")
    run("retry --done 1")
    restore(world, back_up(world))
    assert states(run) == {1: "queued"}


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("recovers", [True, False])
def test_no_agent_starts_while_a_job_runs_whose_start_the_database_misses(world, run, is_stored, recovers):
    backup = None if is_stored else back_up(world)
    run("submit --hold -- train work=600")
    backup = backup or back_up(world)
    run("release 1")
    world.timeline.run(60, until=lambda: world.runs)
    world.node.agent.stop()
    put_back(world, backup)
    if recovers:
        run("agent --recover")
    with pytest.raises(GpucoError, match=r"job 1 of ada \(pid (\d+)\).*`kill \1`"):
        world.node.agent.start()
    world.errors.clear()
    world.timeline.run(3600, until=lambda: not world.node.living_runs)
    world.timeline.run(30)
    world.node.agent.start()
    assert states(run) == ({1: "held"} if is_stored else {})
    assert run(f"submit {SHORT}") == "2"


def test_the_ids_of_jobs_and_groups_that_left_no_log_are_not_given_again(world, run):
    backup = back_up(world)
    run(f"submit --hold --array 1-3 {SHORT}")
    restore(world, backup)
    run(f"submit --hold --array 1-2 {SHORT}")
    assert [job["id"] for job in json.loads(run("queue --json g2"))] == [4, 5]


def test_a_private_agent_closes_what_a_restore_has_opened(world, run):
    run(f"wait {run(f'submit {SHORT}')}")
    home, backup = world.node.home, back_up(world)
    backup.chmod(0o644)
    (token := Path(home.lab_token)).touch()
    for path in (token, home.logs, home.running):
        os.chmod(path, 0o755)
    restore(world, backup)
    databases = [home.database + ending for ending in ("", "-wal", "-shm")]
    assert [os.stat(path).st_mode & 0o077 for path in (*databases, token, home.logs, home.running)] == [0] * 6


def test_a_restored_head_holds_the_jobs_that_may_have_run(world):
    run = runner(world.start(nodes=2, cards=1))
    run(f"submit --cluster --at +1m {SHORT}")
    backup = back_up(world, home := world.node.home.own_cluster())
    run("wait c1")
    world.head.kill()
    put_back(world, backup, home)
    world.head.start()
    world.timeline.run(120)
    assert (json.loads(run("show --json c1"))["state"], len(world.runs)) == ("held", 1)


@pytest.mark.parametrize("afterwards", [["wait 1", "clean --yes"], ["cancel 1"]])
def test_a_restore_holds_a_job_that_has_left_no_log(world, run, afterwards):
    run(f"submit --at +1m {SHORT}")
    backup = back_up(world)
    for line in afterwards:
        run(line)
    restore(world, backup)
    assert states(run) == {1: "held"}
    run("release 1")
    world.node.agent.restart()
    assert states(run) != {1: "held"}


def test_what_is_not_the_agents_own_keeps_its_mode(world, run):
    folder = Path(world.node.home.state_dir)
    for path in (others := (world.folder / "elsewhere", folder / "uv.lock")):
        path.touch()
        path.chmod(0o644)
    (folder / "agent.log.old").symlink_to(others[0])
    world.node.agent.restart()
    assert [path.stat().st_mode & 0o777 for path in others] == [0o644] * 2


def shown(run, job_id):
    return json.loads(run(f"show --json {job_id}"))


@pytest.mark.parametrize("has_dependant", [True, False])
@pytest.mark.parametrize("recovers", [True, False])
def test_a_job_that_ended_after_the_backup_is_held_and_not_failed(world, run, has_dependant, recovers):
    run("submit --notify tell -- train work=600")
    if has_dependant:
        run(f"submit --after 1 {SHORT}")
    world.timeline.run(120)
    backup = back_up(world)
    run("wait --all")
    (log := Path(world.node.home.log_of(1, 1))).write_text("its result")
    world.timeline.run(7200)
    world.node.agent.stop()
    put_back(world, backup)
    if recovers:
        Path(world.node.home.state_dir, "last-ids").unlink()
        run("agent --recover")
    world.node.agent.start()
    world.timeline.run(60)
    assert shown(run, 1)["state"] == "held"
    assert states(run) == dict.fromkeys([1, 2] if has_dependant else [1], "held")
    assert shown(run, 1)["reason_code"] == "recovered"
    assert run("logs 1") == "its result"
    assert not any(word in run("status") + run("show 1") for word in ("killed", "failed", "retry"))
    with contextlib.closing(sqlite3.connect(world.node.home.database)) as database:
        assert 60 < database.execute("SELECT sum(gpu_s) FROM ledger").fetchone()[0] <= 120
    if has_dependant:
        run("release 2")
        world.timeline.run(60)
        assert states(run) == {1: "held", 2: "queued"}
    run("release 1")
    run("wait --all")
    assert (len(world.runs_of(1)), log.read_text()) == (2, "its result")


def test_a_job_that_still_runs_after_a_restore_is_adopted(world, run):
    run("submit -- train work=600")
    world.timeline.run(60)
    backup = back_up(world)
    run(f"submit --hold {SHORT}")
    restore(world, backup)
    assert states(run) == {1: "running"}
    run("wait 1")


def test_a_job_that_was_held_in_the_backup_says_that_it_may_have_run(world, run):
    run(f"submit --hold {SHORT}")
    run(f"submit --at +1m {SHORT}")
    run("hold 2 --reason lunch")
    backup = back_up(world)
    run("release 1 2")
    run("wait 1 2")
    restore(world, backup)
    assert all("may have run" in shown(run, job_id)["reason"] for job_id in (1, 2))
    assert "lunch" in shown(run, 2)["reason"]


def test_detach_tells_of_a_restore(world, run, monkeypatch):
    run(f"submit --at +1d {SHORT}")
    backup = back_up(world)
    run(f"submit --hold {SHORT}")
    monkeypatch.setattr("gpuco.client.autostart.ensure_agent", lambda *_: True)
    assert "older" not in run("agent --detach")
    restore(world, backup)
    world.node.agent.restart()  # as to survive a logout
    said = run("agent --detach")
    assert all(words in said for words in ("is older than", "Held: 1 job", "drains and reservations"))
    world.timeline.run(3600)
    assert "older" not in run("agent --detach")


def test_the_hint_for_a_backup_keeps_it_private(world, run):
    with world.logged_in("ada"):
        assert "umask 077" in terminal.run(["backup"])[2]


@pytest.mark.parametrize("verb", ["release", "hold", "cancel"])
def test_root_is_told_how_to_reach_other_users_jobs(world, verb):
    world.submit(f"--hold {SHORT}")
    assert "--user NAME" in world.admin(f"{verb} --all").out
