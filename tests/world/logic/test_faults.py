"""A store that fails, is damaged, or is kept small."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from gpuco.common.errors import GpucoError
from tests.world import terminal

SHORT = "-- train work=2"


def test_a_start_that_cannot_be_stored_is_taken_back(world):
    job = world.submit(f"--hold {SHORT}")
    with contextlib.closing(sqlite3.connect(world.node.home.database, isolation_level=None)) as database:
        database.execute("CREATE TRIGGER broken BEFORE INSERT ON attempts BEGIN SELECT json('{'); END")
        world.gpuco(f"release {job}")
        world.run_for(30)
        assert ("No job starts until" in world.story(), world.runs) == (True, [])
        database.execute("DROP TRIGGER broken")
    view = world.wait(job)
    assert (view["state"], len(view["attempts"]), len(world.runs)) == ("done", 1, 1)


def test_old_jobs_go_with_their_logs(world):
    world.start("history.keep_jobs = 2")
    for _ in range(4):
        world.wait(world.submit(SHORT))
    world.timeline.run(3700)
    assert [job["id"] for job in world.gpuco("queue --all --json").json] == [3, 4]
    assert sorted(path.name for path in Path(world.node.home.logs).iterdir()) == ["3.1.log", "4.1.log"]


def test_a_damaged_database_is_kept_and_what_can_be_read_is_recovered(world):
    world.run_of(running := world.submit("-- tune work=20"))
    with world.logged_in("ada"):  # the oracle would take the jobs that are lost for a fault of gpuco's
        assert terminal.run(["submit", "--array", "1-300", "--after", str(running), "--", "train", "{i}"])[0] == 0
    world.node.agent.stop()
    path = Path(world.node.home.database)
    data = bytearray(path.read_bytes())
    page = data.index(b'"argv":["train","150"]') // 4096 * 4096
    data[page : page + 4096] = b"\xff" * 4096
    path.write_bytes(data)
    with pytest.raises(GpucoError, match="--recover"):
        world.start_agent()
    assert "Held: " in world.admin("agent --recover").out
    assert [kept.read_bytes() == data for kept in path.parent.glob("gpuco.db.damaged-*[0-9]")] == [True]
    world.start_agent()
    assert 280 < [job["state"] for job in world.gpuco("queue --json").json].count("held") < 300
    world.gpuco(f"wait {running}")
    assert world.submit(SHORT) == 302


def test_after_a_total_loss_no_id_comes_twice(world):
    def run(line):
        with world.logged_in("ada"):  # the oracle would miss the first job
            status, out, _ = terminal.run(line.split())
        assert status == 0
        return out

    world.start(system=False)
    run(f"wait {run(f'submit {SHORT}')}")
    world.node.agent.stop()
    Path(world.node.home.database).write_bytes(b"garbage" * 1000)
    run("agent --recover")
    world.node.agent.start()
    assert run(f"submit {SHORT}") == "2\n"
