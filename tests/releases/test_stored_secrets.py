"""The secrets that a release has stored outside its commands are scrubbed, and nothing that it learned is lost."""

import contextlib
import sqlite3

import pytest

from tests.releases.test_stored_cluster import released, released_head, submit  # noqa: F401
from tests.support.cluster import Cluster
from tests.support.live import until
from tests.support.releases import end_released_agent, start_released_agent, upgrade

SECRET = "hush"  # every secret here has it
ENVIRONMENT = {"MODEL_URL": "https://ada:hush1@host/gpt2", "MY_TOKEN": "hush2"}
WORK = "#!/bin/sh\nexec {} -m gpuco mock-job sgemm --setup 1 --work 15\n"


def files_with_a_secret(live):
    return [path.name for path in live.home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def rows_with_a_secret(path):
    """Return those that hold one outside a job's command and environment."""
    with contextlib.closing(sqlite3.connect(path)) as stored, contextlib.closing(sqlite3.connect(":memory:")) as copy:
        stored.backup(copy)
        copy.executescript(
            "UPDATE jobs SET command = json_extract(command, '$.masked') || '' WHERE command LIKE '%masked%'"
        )
        return [row for row in copy.iterdump() if SECRET in row and '"environments"' not in row]


def test_a_releases_secrets_are_scrubbed_and_its_profiles_stay_with_their_jobs(live, old_python):
    start_released_agent(live, old_python)
    (live.work / "fit").write_text(WORK.format(old_python))
    (live.work / "fit").chmod(0o755)

    def fit(token, *flags):
        line = f"HF_TOKEN={token} ./fit all --api-key hush3 --x hush2 --max-tokens 512"
        return live.submit(*flags, "--", "sh", "-c", line, env=ENVIRONMENT)

    gone = live.submit("--", "sh", "-c", "KEY=a/hush4Zq8xW3vLp0TnR7 true now; sleep 0.1")
    jobs = [fit("hush5", "--group", "fits"), fit("hush6")]
    left = live.submit("--", "sh", "-c", "sh -c 'sleep 100; :' --token hush7 & sleep 0.2")
    named = live.submit("--name", "qwen2vl7b-sft", "--", "true")
    live.run("wait", gone, left, *jobs, named)
    live.run("clean", gone, named)
    held = fit("hush8", "--hold")
    assert all(SECRET in live.run(*words).stdout for words in (["stats"], ["profiles", "export"], ["history"]))
    hours = sum(row["gpu_hours"] for row in live.json("stats")["kind"])

    upgrade(live)

    assert not rows_with_a_secret(live.home / "gpuco.db")
    assert not any(b"hush4" in path.read_bytes() for path in live.home.glob("gpuco.db*"))
    with contextlib.closing(sqlite3.connect(live.home / "gpuco.db")) as stored:
        names = {name for (name,) in stored.execute("SELECT json_extract(job, '$.name') FROM removed_jobs")}
    assert not names or "qwen2vl7b-sft" in names  # the first release kept nothing of a removed job
    assert "HF_TOKEN=hush8" in live.show(held)["command"][2]
    assert [live.show(job)["name"] for job in (*jobs, held)] == ["fit all"] * 3
    assert sum(row["gpu_hours"] for row in live.json("stats")["kind"]) == pytest.approx(hours)
    (profile,) = (each for each in live.json("profiles")["jobs"] if each["program"] == "fit")
    new = fit("hush9", "--hold")
    assert (profile["runs"], live.show(held)["kind"], live.show(new)["kind"]) == (2, profile["id"], profile["id"])
    assert live.show(new)["work_left"] == live.show(held)["work_left"]
    assert live.show(new)["work_left"]["seconds"] == pytest.approx(profile["run_s"])
    exported = live.run("profiles", "export").stdout
    assert '--max-tokens = "512"' in exported
    live.run("release", held)
    live.run("retry", "--done", jobs[0])
    live.run("wait", held, jobs[0])
    live.run("cancel", new)
    live.run("clean")
    assert not files_with_a_secret(live)


def test_so_are_those_of_a_released_head(released, old_python):  # noqa: F811
    live = released
    with released_head(live, old_python):
        parts = ["--servers", 1] * ("--servers" in live.run("submit", "--help").stdout)
        jobs = [submit(live, "TOKEN=hush1 true --api-key hush2", *flags) for flags in ([], parts, parts)]
        live.run("wait", *jobs)
        live.run("clean", jobs.pop())
        until(lambda: rows_with_a_secret(live.home / "cluster/gpuco.db"))
    end_released_agent(live)
    live.start()

    with Cluster({"one": live}) as cluster:
        assert [cluster.show(job)["name"] for job in jobs] == ["true"] * 2
        assert "hush2" in cluster.show(jobs[0])["command"][2]
        assert not rows_with_a_secret(live.home / "cluster/gpuco.db")
        assert not rows_with_a_secret(live.home / "gpuco.db")
        assert SECRET not in live.run("history", "--cluster", "--json").stdout
