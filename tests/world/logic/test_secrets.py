"""A secret reaches its job, and nothing else. Each one here has "hush" in it."""

import contextlib
import sqlite3

import pytest

from gpuco.queue.store import erasure
from gpuco.queue.store.schema import open_to_read

SUBMISSIONS = (
    "--shell -- 'HF_TOKEN=hush1 train work=8'",
    "-- train work=8 --api-key hush2 wandb.key=hush3",
    "--env MODEL_URL=https://ada:hush4@host/gpt2 -- tune work=8",
    "--env MY_TOKEN=hush5 -- evaluate hush5 work=8",
    "--param token=hush6,hush7 --name run-{token} --output out/{token}.log -- train work=8 t={token}",
    "--param password=hush8 -- serve work=8",
    "-- docker run -e HF_TOKEN=hush9 image train work=8 exit=1",
)
LISTINGS = ("queue --all", "history", "stats", "profiles", "profiles export", "results 5 6", "why", "why 1", "wait 1")
OLD_EXPORT = """
[[profile]]
directory = "{}"
program = "HF_TOKEN=hush1"
script = "train"
[[profile.run]]
run_s = 500
arguments = {{ "#1" = "train", work = "500", "--api-key" = "hush2", "$MODEL_URL" = "https://ada:hush3@host/gpt2" }}
"""


def files_with_a_secret(world):
    homes = [machine.home.state_dir for machine in world.nodes.values()]
    files = (path for home in homes for path in (world.folder / home).rglob("*") if path.is_file())
    return [path.name for path in files if b"hush" in path.read_bytes()]


def test_no_listing_export_or_notification_has_a_secret_and_clean_leaves_none(world):
    jobs = [job for line in SUBMISSIONS for job in world.gpuco(f"submit --notify tell-me {line}").ids]
    assert [world.wait(job)["state"] for job in jobs] == ["done"] * 7 + ["failed"]
    world.run_for(5)

    lines = [f"{line} {form}" for line in LISTINGS for form in ("", "--json")]
    for line in (*lines, "history --csv", "stats --csv", "results 5 6 --csv"):
        assert "hush" not in world.gpuco(line).out, line
    assert "hush" not in world.admin("metrics").out + world.admin("history --json").out
    report = world.admin("report --json").out
    assert "1 train" in report
    assert "hush" not in report
    told = [
        {name: text for name, text in variables.items() if "GPUCO" in name} for *_, variables in world.notifications
    ]
    assert len(told) == len(SUBMISSIONS)
    assert "hush" not in str(told)
    assert [world.show(job)["name"] for job in jobs[:5]] == ["train", "train", "tune", "evaluate", "run-***"]

    assert files_with_a_secret(world)
    world.gpuco("clean")
    assert not files_with_a_secret(world)


def test_the_job_gets_its_secrets_and_they_still_tell_work_apart(world):
    line = "--env MY_TOKEN=hush1 --skip-done -- train work=8 --api-key"
    world.wait(job := world.submit(f"{line} hush2"))
    world.gpuco(f"retry --done {job}")
    world.wait(job)
    given = [(run.process.words[-1], run.environment["MY_TOKEN"]) for run in world.runs_of(job)]
    assert given == [("hush2", "hush1")] * 2
    assert world.show(job)["command"][-1] == "hush2"
    assert world.gpuco(f"submit {line} hush2").ids == []
    rotated = world.show(world.submit(f"--hold {line} hush3"))
    assert (rotated["kind"], rotated["work_left"]["source"]) == (world.show(job)["kind"], "history")


def test_an_error_that_quotes_a_secret_is_shown_without_it(world):
    job = world.submit("--env MY_TOKEN=hush1 -- train")
    world.run_of(job).fail(1, "Traceback (most recent call last):\nValueError: bad token hush1")
    world.wait(job)
    assert world.show(job)["error"] == "ValueError: bad token ***"
    assert "hush" not in world.gpuco(f"wait {job}", status=1).err
    assert "hush1" in world.gpuco(f"logs {job}").out


def test_a_cluster_keeps_none_either(world):
    world.start(nodes=2)
    jobs = [world.submit(f"--cluster {flags} {SUBMISSIONS[0]}") for flags in ("", "--nodes 2")]
    assert [world.wait(job)["name"] for job in jobs] == ["train"] * 2
    world.run_for(10)
    assert all("hush1" in world.show(job)["command"][2] for job in jobs)
    assert "hush" not in world.gpuco("history --cluster --json").out
    assert "hush" not in world.gpuco("submit --cluster -- TOKEN=hush1 train", status=2).err
    world.gpuco(f"clean {' '.join(jobs)}")
    for node in world.nodes:
        assert "hush" not in world.gpuco("profiles export", node=node).out
        world.gpuco("clean", node=node)
    assert not files_with_a_secret(world)


def test_an_earlier_releases_export_is_scrubbed_as_it_is_imported(world):
    (world.folder / "work/old.toml").write_text(OLD_EXPORT.format(world.folder / "work"))
    for _ in range(2):
        assert world.gpuco("profiles import old.toml").out == "Imported 1 profile: train\n"
    assert [profile["runs"] for profile in world.gpuco("profiles --json").json["jobs"]] == [1]
    assert not files_with_a_secret(world)
    line = "--env MODEL_URL=https://ada:new@host/gpt2 --shell -- 'HF_TOKEN=new train work=500 --api-key new'"
    assert world.show(world.submit(f"--hold {line}"))["work_left"]["seconds"] == pytest.approx(500)


def test_an_erasure_that_a_reader_holds_up_is_made_later(world):
    world.wait(world.submit(SUBMISSIONS[0]))
    with contextlib.closing(open_to_read(world.node.home.database)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM jobs").fetchall()
        world.gpuco("clean")
        assert files_with_a_secret(world)
    world.run_for(700)
    assert not files_with_a_secret(world)


@pytest.mark.parametrize("obstacle", [("_has_room", lambda _: False), ("LARGEST_WHILE_SERVING_BYTES", 0)])
def test_an_erasure_waits_for_room_and_time_and_leaves_no_copy_of_a_deleted_row(tmp_path, monkeypatch, obstacle):
    path = tmp_path / "gpuco.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF; CREATE TABLE meta (key PRIMARY KEY, value);"
            "INSERT INTO meta VALUES ('a', printf('%9000s hush', '')); DELETE FROM meta WHERE key = 'a';"
        )
        with database:
            erasure.call_for_erasure(database)
        with monkeypatch.context() as patch:
            patch.setattr(erasure, *obstacle)
            erasure.erase(database, str(path))
        assert b"hush" in path.read_bytes()
        monkeypatch.setattr(erasure, "LARGEST_WHILE_SERVING_BYTES", 0)
        erasure.erase(database, str(path), is_serving=False)
        assert not any(b"hush" in file.read_bytes() for file in tmp_path.iterdir())
