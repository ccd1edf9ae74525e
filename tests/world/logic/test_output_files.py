"""An --output that would destroy something is refused."""

import os
import tempfile
from pathlib import Path

import pytest


def refusal(world, line, **options):
    return world.gpuco(f"submit --hold {line}", status=2, **options).err


def test_a_jobs_own_input_is_not_its_output(world):
    Path("lab").mkdir()
    files = {"train.py": "open('seen.csv')  # into train.txt", "lab/run.py": "x", "model.py": "x", "lab/a.txt": "x"}
    for name, text in (files | dict.fromkeys(("a.yaml", "seen.csv", "train.txt", "run"), "x")).items():
        Path(name).write_text(text)
    os.symlink("train.py", "soft")
    os.link("a.yaml", "hard")
    roles = {
        "train.py -- train train.py": "its script",
        "lab/../soft -- train ./train.py": "its script",
        "{name} -- train train.py": "its script",
        "lab/run.py -- env python -m lab.run": "its script",
        "run.py --cwd lab -- train run.py": "its script",
        "model.py -- train train.py": "source code",
        "seen.csv -- train train.py": "its script names",
        "hard -- train --config=a.yaml": "its command names",
        "a.yaml -- train -ca.yaml": "its command names",
        "{c}.yaml --param c=b,a -- train {c}.yaml": "its command names",
        "a.yaml --shell -- 'train<a.yaml'": "its command names",
        "a.yaml --shell -- 'C=$HOME/work/a.yaml train'": "its command names",
        "a.yaml --shell -- 'train \"$(cat ~/work/a.yaml)\"'": "its command names",
        "lab/a.txt --shell -- 'cd lab && train *.txt'": "its command names",
    }
    for line, role in roles.items():
        assert f"{role}, and would be emptied" in refusal(world, f"--output {line}"), line
    assert world.gpuco("queue --json").json == []
    for line in ("train.txt -- train train.py", "new.txt -- train new.txt", "run -- train", "a.yaml -- train lab"):
        world.submit(f"--hold --output {line}")


def test_a_file_that_the_line_itself_writes_is_not_its_output(world):
    for line in ("train>a.log", "train &> ./a.log", "train | tee -a b a.log", "cd x; { train; } 2>| ~/work/a.log"):
        assert "writes a.log too" in refusal(world, f"--output a.log --shell -- '{line}'"), line
    for number, line in enumerate(("train >> {}", "cd x && train > {}", "train; grep loss < {}", "train > {}.err")):
        world.submit(f"--hold --output {number}.log --shell -- '{line.format(f'{number}.log')}'")
    world.submit("--hold --output /dev/null --shell -- 'train 2>/dev/null'")


def test_an_output_that_cannot_be_a_file_is_refused_before_the_wait(world):
    Path("logs").mkdir()
    Path("notes").touch()
    for path in ("logs", "new/", "."):
        assert "is a folder" in refusal(world, f"--output {path} -- train"), path
    assert "folder notes, but that is a file" in refusal(world, "--output notes/new/{id}.log -- train")


def test_a_tilde_that_no_shell_has_filled_in_is_the_home_folder(world):
    Path("train.py").write_text("#gpuco --output ~/b.log\n")
    for line, name in (("--output=~/a.log --cwd=~ -- train", "a.log"), ("-- train train.py", "b.log")):
        job = world.submit(f"--hold {line}")
        assert world.gpuco(f"show {job} --json").json["output"] == str(Path.cwd().parent / name)


def test_a_sweep_needs_a_file_for_each_job(world):
    for line in ("all.log", "{a}.log", "{name}.log", "{b}.log --param b=x/y,x_y"):
        assert "Several of these jobs" in refusal(world, f"--param a=1 --param c=1,2 --output {line} -- train"), line
    for output in ("/dev/null", "{id}.log", "{c}/log"):
        assert len(world.gpuco(f"submit --hold --param c=1,2 --output {output} -- train").ids) == 2
    world.submit("--hold --output /dev/null -- train")


@pytest.mark.parametrize("where", ["", "--cluster"])
def test_two_unfinished_jobs_have_two_files(world, where):
    world.start(nodes=2 if where else 1)
    Path("logs").mkdir()
    os.symlink("logs", "link")
    first = world.submit(f"{where} --output logs/a.log -- train work=30")
    second = world.submit(f"{where} --hold --output logs/{{id}}.log -- train")
    for path in ("logs/a.log", "./link/a.log", f"{Path.cwd()}/logs//a.log", "a.log --cwd logs"):
        assert f"Job {first} writes" in refusal(world, f"{where} --output {path} -- train"), path
    assert f"Job {second} writes" in refusal(world, f"{where} --output link/{second}.log -- train")
    Path("logs/a.log").touch()
    os.link("logs/a.log", "hard")
    assert f"job {first} writes" in refusal(world, f"{where} --output hard -- train")
    assert world.gpuco(f"submit {where} --skip-done --output logs/a.log -- train work=30").ids == []
    world.wait(first)
    world.submit(f"{where} --output logs/a.log -- train")


def test_a_node_keeps_a_clusters_job_off_the_file_of_its_own(world):
    world.start(nodes=2)
    world.submit("--hold --output a.log -- train")
    job = world.wait(world.submit("--node ws1 --output a.log -- train"))
    assert job["state"] == "failed"
    assert "writes a.log too" in job["reason"]


def test_a_retry_waits_for_the_file_too(world):
    first = world.submit("-- train work=5 exit=1")
    second = world.submit(f"--after {first} --output a.log -- train")
    world.wait(second)
    third = world.submit("--hold --output a.log -- train")
    assert f"Job {third} writes a.log too" in world.gpuco(f"retry {first}", status=2).err
    assert (world.state(first), world.state(second)) == ("failed", "cancelled")
    world.gpuco(f"cancel {third}")
    world.gpuco(f"retry {first}")
    assert world.state(second) == "queued"


def test_another_users_file_is_known_only_to_who_could_write_it(world):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        world.submit(f"--hold --output {folder}/a.log -- train")
        assert "Another user's job" in refusal(world, f"--output {folder}/a.log -- train", user="bob")
        os.chmod(folder, 0o700)
        world.submit(f"--hold --output {folder}/a.log -- train", user="bob")


def test_sbatch_jobs_may_share_a_file_as_under_slurm(world):
    Path("job.sbatch").write_text("#!/bin/sh\n#SBATCH -o all.out\n#SBATCH --array 1-2\ntrain\n")
    assert len(world.gpuco("submit --hold job.sbatch").ids + world.gpuco("submit --hold job.sbatch").ids) == 4
    assert "writes all.out too" in refusal(world, "--output all.out -- train")
    Path("job.sbatch").write_text("#!/bin/sh\n#SBATCH -e job.sbatch\ntrain\n")
    assert "#SBATCH -e job.sbatch is a file that" in refusal(world, "job.sbatch")
