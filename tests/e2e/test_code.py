"""What ran: changes to a repository while a job waits, and snapshots."""

import contextlib
import os
import sqlite3
import subprocess
from pathlib import Path

import pytest

from tests.support.live import GPUCO, until

pytestmark = pytest.mark.usefixtures("real_time")

TRAIN = """
import sys, pathlib, helper, package
beside = pathlib.Path(__file__).parent
print(helper.V, package.V, open(sys.argv[-1]).read(), open("data/d").read(), (beside / "data/d").read_text(), "old")
pathlib.Path("result").write_text("here")
"""


def git(agent, *words):
    argv = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
    return subprocess.check_output(argv, cwd=agent.work, text=True)


@pytest.fixture
def repository(agent):
    files = {"train.py": TRAIN, "helper.py": "V = 'old'", "src/package/__init__.py": "V = 'old'", "c.yaml": "old"}
    for name, text in (files | {"data/d": "data", ".gitignore": "data\n__pycache__\nresult"}).items():
        (agent.work / name).parent.mkdir(parents=True, exist_ok=True)
        (agent.work / name).write_text(text)
    git(agent, "init", "--quiet")
    git(agent, "add", ".")
    git(agent, "commit", "--quiet", "-m", "first")
    agent.env["PYTHONPATH"] = str(agent.work / "src")
    return agent


def edit(agent, *names):
    for path in (agent.work / name for name in names):
        path.write_text(path.read_text().replace("old", "newer"))


def submit_held(agent, *flags):
    job = agent.submit("--hold", *flags, "--", agent.python, "train.py", "--config", "c.yaml")
    with contextlib.closing(sqlite3.connect(agent.home / "gpuco.db")) as database:
        until(lambda: "--snapshot" in flags or database.execute("SELECT changes != 'null' FROM code").fetchone()[0])
    return job


def finish(agent, job):
    agent.run("release", job)
    return agent.run("wait", job).stderr, agent.show(job)


@pytest.mark.parametrize("commits", [False, True])
def test_a_module_that_is_edited_while_the_job_waits_gets_a_warning_and_a_record(repository, commits):
    job = submit_held(repository)
    edit(repository, "helper.py")
    (repository.work / "other_jobs.json").write_text("{}")
    if commits:
        git(repository, "commit", "--quiet", "-am", "second")
    said, view = finish(repository, job)
    assert "changed between its submission and its start: helper.py" in said
    assert (view["changed_files"], view["git_commit"] != view["submitted_commit"]) == (["helper.py"], commits)
    assert commits or "+V = 'newer'" in Path(view["diff"]).read_text()


@pytest.mark.parametrize(("words", "changed"), [(["stash", "--quiet"], ["helper.py"]), (["commit", "-qam", "x"], [])])
def test_uncommitted_changes_at_the_submission_are_what_the_start_is_compared_with(repository, words, changed):
    edit(repository, "helper.py")
    job = submit_held(repository)
    git(repository, *words)
    assert finish(repository, job)[1]["changed_files"] == changed


@pytest.mark.parametrize("line", ["{python} train.py --config c.yaml", "{python} -m train c.yaml; true", "sh run.sh"])
def test_a_snapshot_runs_the_code_as_it_was_in_the_users_directory(repository, line):
    (repository.work / "run.sh").write_text(f"{repository.python} train.py c.yaml # old")
    before, words = git(repository, "status", "--porcelain"), line.format(python=repository.python)
    command = ["--shell", "--", words] if ";" in line else ["--", *words.split()]
    repository.run("submit", "--snapshot", "--hold", "--array", "1-2", *command)
    assert git(repository, "status", "--porcelain") == before
    edit(repository, "train.py", "src/package/__init__.py", "c.yaml")
    (repository.work / "helper.py").unlink()
    repository.run("release", "g1")
    assert not repository.run("wait", "g1").stderr
    repository.run("retry", "--done", 2)
    repository.run("wait", 2)
    assert repository.run("logs", 2).stdout == "old old old data data old\n"
    assert (repository.work / "result").exists()
    repository.run("clean", 1)
    assert len(list((repository.home / "snapshots").iterdir())) == 1
    repository.run("clean")
    assert not list((repository.home / "snapshots").iterdir())
    assert (repository.work / "data/d").exists()


def test_what_a_job_writes_into_its_snapshot_is_named_and_kept(repository):
    (repository.work / "w.py").write_text("open(__file__ + '.out', 'w')")
    job = repository.submit("--snapshot", "--", repository.python, "w.py")
    assert "w.py.out" in repository.run("wait", job).stderr
    (kept,) = repository.json("clean")["kept_snapshots"]
    assert Path(kept, "w.py.out").exists()


def test_a_snapshot_leaves_a_config_that_the_job_writes_and_warns_of_one_that_it_may_open(repository):
    (repository.work / "other.yaml").write_text("old")
    line = (
        f"echo own > c.yaml; {repository.python} train.py c.yaml; {GPUCO} submit -- {repository.python} train.py c.yaml"
    )
    job = repository.submit("--snapshot", "--hold", "--", "sh", "-c", line)
    edit(repository, "other.yaml", "helper.py")
    assert "changed since its snapshot: other.yaml." in finish(repository, job)[0]
    repository.run("wait", job + 1)
    assert (repository.log(job).split()[:3], repository.log(job + 1).split()[0]) == (["old", "old", "own"], "newer")


def test_gits_index_is_left_alone(repository):
    os.utime(repository.work / "helper.py", (1, 1))
    before = (repository.work / ".git/index").stat().st_ino
    assert finish(repository, submit_held(repository))[1]["uncommitted_files"] == []
    assert (repository.work / ".git/index").stat().st_ino == before


def test_a_snapshot_is_refused_outside_a_repository_and_past_its_limit(repository, tmp_path):
    assert "is not in one" in repository.run("submit", "--snapshot", "--", "true", cwd=tmp_path, status=2).stderr
    with (repository.work / "big.pt").open("wb") as file:
        file.truncate(300 << 20)
    assert "largest file is big.pt" in repository.run("submit", "--snapshot", "--", "true", status=2).stderr
