"""A repository that changes between every two submissions, while their jobs start."""

import ast
import os
import random
import sys

import pytest

import gpuco
from tests.support.repositories import commit, git, make_repository

SUBMISSIONS = 200
TRAIN = """
import glob, importlib
paths = glob.glob("models/**/*.py", recursive=True)
found = {path: importlib.import_module(path[:-3].replace("/", ".")).VALUE for path in paths}
print(found | {path: open(path).read() for path in CONFIGS} | {"train.py": NUMBER})
"""


@pytest.mark.usefixtures("real_time")
@pytest.mark.parametrize("seed", [int(os.environ.get("SEED", 1))])
def test_each_job_prints_what_was_there_at_its_own_submission(agent, seed):
    draw, work, client = random.Random(seed), agent.work, gpuco.Client(agent.home)
    make_repository(work, {"models/base.py": "VALUE = 0", ".gitignore": "__pycache__\ntrain.py"})
    git(work, "branch", "other")
    expected, held = {}, []
    for number in range(SUBMISSIONS):
        for _ in range(draw.randint(1, 3)):
            _change(work, draw)
        configs = {str(path.relative_to(work)): path.read_text() for path in work.glob("conf/**/*.yaml")}
        modules = {str(path.relative_to(work)): int(path.read_text()[-1]) for path in work.glob("models/**/*.py")}
        (work / "train.py").write_text(f"CONFIGS, NUMBER = {list(configs)}, {number}\n{TRAIN}")
        holds = draw.random() < 0.5
        job = client.submit([sys.executable, "train.py"], cwd=work, gpus=0, hold=holds)
        expected[job], held = modules | configs | {"train.py": number}, held + [job] * holds
        if draw.random() < 0.1:
            client.release(held)
            held = []
    client.release(held)
    assert [client.logs(job) for job in client.wait(list(expected)) if job.state != "done"] == []
    assert {job: ast.literal_eval(client.logs(job)) for job in expected} == expected


def _change(work, draw):
    parent, ending = draw.choice([("models", "py"), ("models/deep", "py"), ("conf", "yaml"), ("conf/group", "yaml")])
    path, there = work / parent / f"{draw.choice('abcd')}.{ending}", sorted((work / parent).glob(f"*.{ending}"))
    path.parent.mkdir(parents=True, exist_ok=True)
    match draw.choices(["edit", "rename", "delete", "commit", "switch"], [5, 2, 2, 1, 1])[0]:
        case "rename" if there:
            draw.choice(there).rename(path)
        case "delete" if there:
            draw.choice(there).unlink()
        case "commit":
            commit(work)
        case "switch":
            commit(work)
            git(work, "switch", "other" if git(work, "branch", "--show-current") == "main\n" else "main")
        case _:
            path.write_text(f"VALUE = {draw.randrange(10)}")  # of one size, so that a stale .pyc would pass
