"""A store that fails, is damaged, or is kept small."""

import contextlib
import sqlite3
from pathlib import Path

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
