"""A job is held where it names a changed file that it cannot be given, and only there."""

import os
import subprocess
import time

import pytest

from gpuco.client.snapshot.hook import packs
from gpuco.supervisor.serving.served_code import NotServedError

FILES = {
    **dict.fromkeys(("a.yaml", "b.yaml", "other.py", "pkg/__init__.py", "pkg/layers.py", "conf/db/x.yaml"), "#"),
    **dict.fromkeys(("w.pt", "results.json", ".env", "list.txt", "lib.sh", "solver"), "#"),
    "train.py": "import os, model\nmain(config_path='conf')",
    "model.py": "from pkg import (\n  layers,  # of the model\n)",
    "isolated": "#!/usr/bin/python3 -sE\nimport model",
    "run.sh": 'python train.py "$1"; cat "$2"',
    "options.sh": 'while getopts c: o; do C=$OPTARG; done; ./solver "$C"',
}


def held_for(project, typed, edited, **code):
    project.write(FILES)
    spec = project.submit(typed, **code)
    project.write(dict.fromkeys(edited.split(), "# edited"))
    try:
        project.prepare(spec).clean_up()
    except NotServedError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("typed", "edited", "held"),
    [
        ("python train.py a.yaml", "train.py model.py a.yaml", ""),
        ("./solver --config=a.yaml", "a.yaml b.yaml other.py", "a.yaml"),
        ("./solver a.yaml", "solver", "solver"),
        ("./solver w.pt results.json .env --out b.yaml", "w.pt results.json .env b.yaml", ""),
        ("cat a.yaml b.yaml lib.sh list.txt", "a.yaml b.yaml lib.sh list.txt", "a.yaml, b.yaml, lib.sh and 1 more"),
        ("sh -c 'make && ./solver'", "solver", ""),
        ("bash run.sh a.yaml b.yaml", "run.sh a.yaml b.yaml", "b.yaml"),
        ("bash options.sh -c a.yaml", "a.yaml", "a.yaml"),
        ("bash -c 'source lib.sh; ls a.yaml; echo b.yaml'", "lib.sh a.yaml b.yaml", "lib.sh"),
        ("sh -c 'python train.py < list.txt'", "list.txt", "list.txt"),
        ("sh -c 'for c in a b; do ./solver $c.yaml; done'", "a.yaml", "a.yaml"),
        ("sh -c 'f() { python train.py $1; }; f a.yaml'", "a.yaml", ""),
        ("sh -c 'f() { ./solver $1; }; f a.yaml'", "a.yaml", "a.yaml"),
        ("sh -c 'eval \"bash run.sh\"'", "run.sh", "run.sh"),
        ("sh -c 'echo 1 > a.yaml; cp list.txt b.yaml; ./solver a.yaml b.yaml'", "a.yaml b.yaml", ""),
        ("python -uI train.py", "pkg/layers.py other.py", "pkg/layers.py"),
        ("python -W ignore -S -m train", "conf/db/x.yaml", "conf/db/x.yaml"),
        ("python -E -c 'import model'", "model.py", "model.py"),
        ("python train.py -I", "model.py", ""),
        ("./isolated", "model.py", "model.py"),
        ("env -i python train.py", "model.py", "model.py"),
        ("env -u PYTHONPATH python train.py", "model.py", "model.py"),
        ("sudo bash run.sh", "run.sh model.py", "run.sh, model.py"),
        ("docker run -v .:/w -w /w image python train.py", "model.py other.py", "model.py"),
        ("docker run image bash run.sh", "model.py", "model.py"),
        ("sh -c 'conda activate x; nsys profile torchrun train.py a.yaml'", "train.py a.yaml", ""),
        ("sh -c 'P=$(command -v python); $P -m train; Q=$(which python3); $Q -u train.py'", "train.py", ""),
        ("sh -c '$PYTHON train.py; uv run train.py'", "train.py", ""),
    ],
)
def test_what_holds_a_job(project, typed, edited, held):
    assert held_for(project, typed, edited) == held
    assert not os.listdir(project.store / "runs")


def test_without_a_snapshot_a_change_to_its_code_holds_a_job(project):
    project.write(FILES)
    spec = project.submit("python train.py", packs=[], problem="the disk is full")

    def edit(name):
        while os.stat(name).st_ctime <= spec["code"]["taken_at"]:
            project.write({name: "# edited"})

    edit("other.py")
    project.prepare(dict(spec))
    edit("pkg/layers.py")
    os.unlink("train.py")
    with pytest.raises(NotServedError, match=r"^train\.py$"):
        project.prepare(dict(spec))
    project.write({"train.py": FILES["train.py"]})
    with pytest.raises(NotServedError, match=r"^pkg/layers\.py$"):
        project.prepare(spec)


def test_jobs_that_append_to_one_file_are_not_held_and_nor_is_its_reader(project):
    project.write({"table.txt": "0\n"})
    commands = ["sh -c 'echo 1 >> table.txt'", "sh -c 'echo 2 | tee -a table.txt'", "cat table.txt"]
    results = [project.run(spec) for spec in list(map(project.submit, commands))]
    assert results[-1] == ((0, "0\n1\n2\n", ""), ("table.txt",))


@pytest.mark.parametrize("writer", ["sort -o list.txt", "dd status=none of=list.txt"])
def test_python_reads_what_an_earlier_step_was_told_to_write(project, writer):
    project.write({"list.txt": "old", "log.yaml": "old", "a.py": "print(open('log.yaml').read(), *open('list.txt'))"})
    spec = project.submit(["sh", "-c", f"echo new | {writer}; python a.py --log log.yaml"])
    project.write({"log.yaml": "edited"})
    assert project.run(spec) == ((0, "old new\n\n", ""), ("list.txt",))


def test_a_changed_script_that_is_found_through_the_path_holds_a_job(project):
    project.write({"tools/step": "#!/bin/sh\necho old"})
    spec = project.submit("sh -c 'PATH=tools:$PATH; step'")
    project.write({"tools/step": "#!/bin/sh\necho new"})
    with pytest.raises(NotServedError, match=r"^tools/step$"):
        project.prepare(spec)


def test_a_change_after_the_start_is_named(project):
    project.write({"a.yaml": "1"})
    assert project.run(project.submit("cat a.yaml"), after_start={"a.yaml": "2"}) == ((0, "2", ""), ("a.yaml",))


def test_each_job_that_switches_the_branch_runs_that_branch(project):
    def git(line):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *line.split()], check=True)

    git("init -q -b first")
    for branch in ("second", "third"):
        git(f"checkout -q -b {branch}")
        project.write({"a.py": f"print('{branch}')", "a.sh": f"echo {branch}"})
        git("add .")
        git("commit -q -m change")
    specs = [project.submit("sh -c 'git checkout -q second && python a.py && sh a.sh'") for _ in range(2)]
    while time.time() < specs[-1]["code"]["taken_at"] + 0.02:  # files are dated by a coarse clock
        time.sleep(0.005)
    for spec in specs:
        assert project.run(spec)[0] == (0, "second\nsecond\n", "")


def test_a_pack_that_is_damaged_or_missing_holds_a_job_with_the_cause(project):
    project.write(FILES)
    spec = project.submit("python train.py")
    with open(path := packs.pack_path(project.store, spec["code"]["packs"][0]), "ab") as pack:
        pack.write(b"more")
    with pytest.raises(NotServedError, match=r"its kept code: .* is damaged"):
        project.prepare(dict(spec))
    os.unlink(path)
    with pytest.raises(NotServedError, match=r"its kept code: .*No such file"):
        project.prepare(spec)


def test_a_command_that_names_nothing_loads_no_manifest(project, monkeypatch):
    spec = project.submit("true")
    monkeypatch.delattr(packs, "Manifest")
    assert project.run(spec) == ((0, "", ""), ())


def test_a_link_counts_with_the_target_that_it_had(project):
    project.write({"a.sh": "echo a", "b.sh": "echo b"})
    os.symlink("a.sh", "run.sh")
    runs, reads = project.submit("sh run.sh"), project.submit("cat run.sh")
    os.unlink("run.sh")
    os.symlink("b.sh", "run.sh")
    assert project.run(runs) == ((0, "a\n", ""), ())
    with pytest.raises(NotServedError, match=r"^run\.sh$"):
        project.prepare(reads)
