import contextlib
import sqlite3
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("real_time")

FIXTURES = Path(__file__).parents[2] / "fixtures"


def restore(live, dump):
    with contextlib.closing(sqlite3.connect(live.home / "gpuco.db")) as database:
        database.executescript((FIXTURES / dump).read_text())


def test_a_database_of_the_first_schema_opens_whole(live):
    restore(live, "schema-1.sql")
    live.start()
    jobs = [live.ended(job_id) for job_id in range(1, 7)]
    assert [(job["state"], job["exit_code"]) for job in jobs[:2]] == [("done", 0), ("failed", 3)]
    assert (jobs[1]["name"], jobs[2]["reason"]) == ("caf\udce9", "the machine rebooted while it ran")
    assert [len(job["attempts"]) for job in jobs] == [1, 1, 1, 1, 1, 0]
    assert "started on GPU" in live.run("why", 1).stdout
    assert live.json("stats", "--user", "ada")["user"][0]["attempts"] == 5
    assert live.submit("--", "true") == 7
