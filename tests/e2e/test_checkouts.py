"""A kind follows its repository across worktrees and clones, and the hints of a job's code reach its request."""

import os
import sqlite3
import sys
from contextlib import closing

import pytest

from gpuco.model.job import Job
from gpuco.queue.store.documents import load
from tests.support.repositories import commit, git, make_repository, write_files

RUN = ("--gpus", 0, "--", "sh", "train.sh")


@pytest.fixture
def main(agent):
    folder = make_repository(agent.work / "main", {"train.sh": "sleep 0.2", "sub/train.sh": "true"})
    commit(folder)
    git(folder, "worktree", "add", "../tree")
    return folder


def kind(agent, folder, *words):
    return agent.show(agent.submit("--hold", *(words or RUN), cwd=folder))["kind"]


def hints(agent):
    with closing(sqlite3.connect(agent.home / "gpuco.db")) as database:
        requests = [load(Job, text).request for (text,) in database.execute("SELECT job FROM jobs ORDER BY id")]
    return [(request.framework, request.stops_by_clock) for request in requests]


def test_checkouts_share_a_profile_and_other_places_do_not(agent, main):
    work = agent.work
    git(work, "clone", "--depth", 1, f"file://{main}", "shallow")
    git(work, "clone", "main", odd := work / os.fsdecode(b'caf\xe9 "1"'), "--quiet")
    first = agent.submit(*RUN, cwd=main)
    agent.run("wait", first, agent.submit("--live-code", *RUN, cwd=work / "tree"), agent.submit(*RUN, cwd=odd))
    own = agent.show(first)["kind"]

    (profile,) = agent.json("profiles")["jobs"]
    assert (profile["id"], profile["runs"], profile["directory"]) == (own, 3, str(main))
    assert profile["other_directories"] == [str(work / "tree"), str(odd)]
    assert "and 2 other checkouts" in agent.run("profiles", env={"COLUMNS": "300"}).stdout
    assert kind(agent, work / "shallow") == kind(agent, work / "tree", "--", "sh", work / "tree/train.sh") == own

    unrelated = make_repository(work / "unrelated", {"train.sh": "true"})
    write_files(work, {"train.sh": "true"})
    others = [kind(agent, folder) for folder in (main / "sub", unrelated, work)]
    assert len({own, *others}) == 4
    assert kind(agent, work / "tree/sub") == others[0]


def test_the_interpreter_may_be_in_either_checkout(agent, main):
    tree = main.parent / "tree"
    for folder in (main, tree):
        (folder / ".venv/bin").mkdir(parents=True)
        (folder / ".venv/bin/python").symlink_to(sys.executable)
    places = [(tree, main), (tree, tree), (main, main)]
    kinds = {kind(agent, own, "--", venv / ".venv/bin/python", own / "train.py") for own, venv in places}
    assert kinds == {kind(agent, main, "--", ".venv/bin/python", "train.py")}


def test_a_moved_repository_keeps_its_profile_from_one_that_takes_its_place(agent):
    old = make_repository(agent.work / "a", {"train.sh": "sleep 0.2"})
    agent.run("wait", first := agent.submit(*RUN, cwd=old))
    moved = old.rename(agent.work / "b")
    newcomer = kind(agent, make_repository(old, {"train.sh": "true"}))
    assert kind(agent, moved) == agent.show(first)["kind"] != newcomer
    assert [(each["directory"], each["runs"]) for each in agent.json("profiles")["jobs"]] == [(str(moved), 1)]


def test_work_that_is_done_in_one_worktree_is_not_done_in_another(agent, main):
    tree = main.parent / "tree"
    for folder in (main, tree):
        write_files(folder, {"p.toml": '[steps.fit]\ncommand = "sh train.sh fit"\ngpus = 0'})
        for words in (("submit", "--skip-done", *RUN), ("pipeline", "run", "--resume", "p.toml")):
            agent.run(*words, cwd=folder)
            agent.ended(len(agent.states()))
            agent.run(*words, cwd=folder)
    assert [job["directory"] for job in agent.json("queue", "--all")] == [str(main)] * 2 + [str(tree)] * 2


def test_an_export_of_another_checkout_joins_the_profile(agent, main):
    agent.run("wait", agent.submit(*RUN, cwd=main))
    kind(agent, main.parent / "tree")
    exported = agent.run("profiles", "export").stdout
    agent.run("profiles", "forget", "--all")
    (agent.work / "saved.toml").write_text(exported.replace(f'"{main}"', f'"{main.parent}/tree"'))
    agent.run("profiles", "import", "saved.toml")
    assert agent.run("profiles", "export").stdout == exported


def test_each_way_to_submit_stores_the_hints_and_new_code_renews_them(agent):
    pipeline = '[steps.fit]\ncommand = "python {script}"\nparams = {script = ["j.py", "t.py"]}'
    files = {"j.py": "import jax", "t.py": "TIME_BUDGET = 300", "p.toml": pipeline}
    write_files(agent.work, files | {"job.sh": "#!/bin/sh\n#SBATCH --gpus 1\nsrun python j.py --max-time 60"})
    jax, clock = ("jax", False), (None, True)
    agent.run("submit", "--hold", "--param", "script=j.py,t.py", "--", sys.executable, "{script}")
    agent.run("submit", "--hold", "--shell", "--", "timeout 60 python j.py | tee log")
    agent.run("submit", "--hold", "--", "sh", "job.sh")
    agent.run("submit", "--hold", "--like", 1)
    agent.run("drain")
    agent.run("pipeline", "run", "--no-wait", "p.toml")
    assert hints(agent) == [jax, clock, ("jax", True), ("jax", True), jax, jax, clock]

    write_files(agent.work, {"j.py": "import torch", "t.py": "import vllm"})
    agent.run("edit", 1, "--current-code")
    agent.run("cancel", 2)
    agent.run("edit", 5, "--time", "1h")
    assert hints(agent)[:5] == [(None, False), clock, ("jax", True), ("jax", True), jax]
    agent.run("retry", 2)
    assert hints(agent)[1] == ("vllm", False)
