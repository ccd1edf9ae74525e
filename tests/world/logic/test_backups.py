"""A database that is older than its logs. These go past the oracle, which would miss the jobs that are forgotten."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.world import terminal

SHORT = "-- train work=5"


@pytest.fixture
def run(world):
    world.start(system=False, cards=1)

    def run(line):
        with world.logged_in("ada"):
            status, out, err = terminal.run(line.split())
        assert status == 0, err
        return out.strip()

    return run


def back_up(world):
    backup = world.folder / "backup.db"
    with (
        contextlib.closing(sqlite3.connect(world.node.home.database)) as live,
        contextlib.closing(sqlite3.connect(backup)) as copy,
    ):
        live.backup(copy)
    return backup


def restore(world, backup):
    world.node.agent.stop()
    for ending in ("", "-wal", "-shm"):
        Path(world.node.home.database + ending).unlink(missing_ok=True)
    if backup:
        shutil.copy(backup, world.node.home.database)
    world.node.agent.start()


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
