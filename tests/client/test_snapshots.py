"""What a submission keeps, and what that costs."""

import asyncio
import errno
import os
import random
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from gpuco.client.snapshot import areas, capture, selection
from gpuco.client.snapshot.hook import kinds, packs
from gpuco.client.submission import Submission
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.queue.code_store import delete_unused_code
from tests.support.repositories import commit, git, make_repository, write_files


class Project:
    def __init__(self, folder):
        self.folder, self.home = folder / "project", Home(str(folder / "home"))
        self.folder.mkdir()
        self.store = self.home.code_of(os.geteuid())

    def take(self, *argv, directory=None, environment=None, **options):
        submission = Submission(environment or {}, str(directory or self.folder), checks_programs=False)
        submission.add(list(argv or ("python", "train.py")))
        return capture.take_snapshot(self.home, submission, options)

    def code(self, *argv, **options):
        with self.take(*argv, **options) as snapshot:
            return snapshot.code

    def files_of(self, code):
        kept = packs.Snapshot(self.store, code["packs"])
        return {os.path.relpath(path, self.folder): kept.content(entry).decode() for path, entry in kept.entries()}

    def kept(self, *argv, **options):
        return self.files_of(self.code(*argv, **options))

    def stored_bytes(self):
        return sum(each.stat().st_size for each in os.scandir(f"{self.store}/packs"))

    def collect(self, used=(), dropped=(), days_later=0):
        async def run(call):
            return call()

        records = SimpleNamespace(packs=lambda: _packs_of(used), oldest_taken_at=lambda: None)
        queue = SimpleNamespace(
            home=self.home,
            store=SimpleNamespace(code=records),
            clock=SimpleNamespace(wall_time=lambda: time.time() + days_later * 86400),
            ports=SimpleNamespace(threads=SimpleNamespace(run=run)),
        )
        asyncio.run(delete_unused_code(queue, _packs_of(dropped)))


def _packs_of(codes):
    return {pack for code in codes for pack in code["packs"]}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def named(*names):
    return dict.fromkeys(names, "x")


def test_a_repository_keeps_its_code_and_configs_and_not_its_environments_data_outputs_or_credentials(project):
    tracked = named("train.py", "prompts.txt", "conf/a.yaml", ".github/ci.yml", "outputs/tracked.yaml")
    make_repository(project.folder, tracked | named("logo.png", ".env", "secrets.yaml") | {".gitignore": "data/\n"})
    untracked = named(
        *("new.py", "local.yaml", "params.json", "src/data/loader.py", "src/deep/er/model.py", "kernels/add.cu"),
        *("configs/experiment/big/a.json", "conf/logs/wandb.yaml", "runs/__init__.py", "runs/runner.py"),
    )
    others = named(
        *("notes.txt", "venv/pyvenv.cfg", "venv/lib/a.py", ".venv/a.py", "conda/conda-meta/history", "conda/b.py"),
        *("data/labels.json", "outputs/1/config.yaml", "wandb/run/files/code.py", "best/model.safetensors"),
        *("best/config.yaml", "results.json", "prod.env", "api_keys.json", "secrets.py", "node_modules/a/b.js"),
        *("api_keys.py", "hf_token.sh"),
    )
    write_files(project.folder, untracked | others | {"robot.json": '{"key": "-----BEGIN PRIVATE KEY-----"}'})
    (project.folder / "settings.ini").symlink_to(".env")
    found = project.kept()
    assert found.keys() - {"results.json"} == {*tracked, *untracked, ".gitignore"}


@pytest.mark.parametrize(
    "name",
    [
        "tokenizer.json",
        "special_tokens_map.json",
        "secret_sharing.py",
        "keys.py",
        "api.py",
        "hf_token_counts.py",
        "env.yaml",
    ],
)
def test_ordinary_names_are_not_taken_for_credentials(name):
    assert not kinds.is_credentials(f"/a/{name}")


def test_thousands_of_runs_and_classes_neither_count_nor_hide_the_code(project):
    make_repository(project.folder, named("train.py", "data/README.md"))
    runs = (f"{parent}{number:04}/config.yaml" for parent in ("exp_", "data/n") for number in range(1100))
    write_files(project.folder, named(*runs, "zoo/model.py"))
    code = project.code()
    assert (project.files_of(code).keys(), code["problem"]) == ({"train.py", "data/README.md", "zoo/model.py"}, None)


def test_submodules_and_clones_inside_it_count_but_other_work_trees_do_not(project, tmp_path):
    make_repository(tmp_path / "library", named("lib.py", "lib.txt"))
    make_repository(project.folder, named("train.py"))
    git(project.folder, "submodule", "add", tmp_path / "library", "third_party/library")
    commit(project.folder)
    make_repository(project.folder / "clone", named("c.py"))
    git(project.folder, "worktree", "add", "--quiet", "trees/other")
    before = project.code()
    write_files(project.folder, {"third_party/library/lib.txt": "edited"})
    after = project.code()
    wanted = {"train.py", ".gitmodules", "third_party/library/lib.py", "third_party/library/lib.txt", "clone/c.py"}
    assert project.files_of(before).keys() == wanted
    assert [project.files_of(each)["third_party/library/lib.txt"] for each in (before, after)] == ["x", "edited"]
    assert before["version"] != after["version"]


def test_outside_a_repository_it_keeps_the_script_what_is_beside_it_and_what_the_command_names(project, tmp_path):
    write_files(project.folder, named("train.py", "models/net.py", "c.yaml", "list.txt", "other.txt", "best.pt"))
    write_files(tmp_path, named("shared/base.yaml", "shared/unnamed.yaml", "tools/eval.py", "tools/helper.py"))
    found = project.kept(
        "python", "train.py", "list.txt", "--config=../shared/base.yaml", "best.pt", "../tools/eval.py"
    )
    own = {"train.py", "models/net.py", "c.yaml", "list.txt"}
    assert found.keys() == own | {"../shared/base.yaml", "../tools/eval.py", "../tools/helper.py"}
    assert project.code("sleep", "1") is None


def test_a_linked_package_counts_and_linked_data_does_not(project, tmp_path):
    write_files(tmp_path, named("package/__init__.py", "disk/tool.py"))
    make_repository(project.folder, named("train.py"))
    for name in ("package", "disk"):
        (project.folder / name).symlink_to(tmp_path / name)
    assert project.kept().keys() == {"train.py", "../package/__init__.py"}


def test_a_child_that_shares_the_work_finds_the_same(tmp_path):
    write_files(tmp_path, named("a", "c"))
    code = (
        "import os; from gpuco.client.snapshot import signatures as s; paths, fd = list('abc') * 9000, os.open('.', 0);"
        "assert s.signatures_of(paths, fd) == s.signatures_of(paths[:3], fd) * 9000"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_repository_on_pythonpath_counts(project, tmp_path):
    make_repository(tmp_path / "library", named("src/lib.py"))
    write_files(project.folder, named("train.py"))
    found = project.kept(environment={b"PYTHONPATH": b"../library/src:/usr/lib/python3"})
    assert found.keys() == {"train.py", "../library/src/lib.py"}


@pytest.mark.parametrize(
    ("command", "options", "is_live"),
    [
        ("python train.py", {"live_code": True}, True),
        ("python train.py", {"service": True}, True),
        ("python train.py", {"service": True, "snapshot": True}, False),
        ("uv run jupyter lab", {}, True),
        ("jupyter nbconvert --execute a.ipynb", {}, False),
        ("bash", {"attached": True}, True),
        ("python -m pdb train.py", {"attached": True}, True),
        ("python train.py", {"attached": True}, False),
    ],
)
def test_what_people_work_in_runs_live(project, command, options, is_live):
    make_repository(project.folder, named("train.py"))
    assert (project.code(*command.split(), **options) is None) == is_live


def test_the_two_options_exclude_each_other(project):
    with pytest.raises(InputError, match="contradict"):
        project.code(snapshot=True, live_code=True)


def test_every_snapshot_stays_what_was_there_through_edits_commits_and_collections(project, monkeypatch):
    monkeypatch.setattr(areas, "LONGEST_LINEAGE", 7)
    draw, folder, live = random.Random(1), make_repository(project.folder, named("train.py")), []
    names = [f"{parent}{name}.py" for parent in ("", "a/", "a/b/", "c/") for name in "xyz"]
    for _ in range(150):
        path, other = (folder / name for name in draw.sample(names, 2))
        path.parent.mkdir(parents=True, exist_ok=True)
        if (chance := draw.random()) < 0.6 or not other.exists():
            path.write_text(str(draw.randrange(10)))  # of one size, and often within one tick of the clock
        elif chance < 0.9:
            other.rename(path) if chance < 0.8 else other.unlink()
        else:
            commit(folder)
        there = {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*.py")}
        live.append((project.code(), there))
        if draw.random() < 0.3:
            dropped = [live.pop(draw.randrange(len(live)))[0] for _ in range(draw.randint(1, min(4, len(live))))]
            project.collect([code for code, _ in live], dropped, days_later=draw.choice([0, 2]))
        assert all(project.files_of(code) == files for code, files in live[-3:])
    assert all(project.files_of(code) == files for code, files in live)
    contents = {code["version"]: files for code, files in live}
    assert all(contents[code["version"]] == files for code, files in live)
    project.collect([], [code for code, _ in live], days_later=2)
    assert not os.listdir(f"{project.store}/packs") + os.listdir(f"{project.store}/scans")


def test_only_what_is_new_is_stored_also_for_another_branch_or_work_tree(project, tmp_path):
    files = {f"m{number}.py": random.Random(number).randbytes(2000).hex() for number in range(50)}
    make_repository(project.folder, files)
    first, size = project.code(), project.stored_bytes()
    assert (project.code()["packs"], project.stored_bytes()) == (first["packs"], size)
    write_files(project.folder, {"m1.py": "edited"})
    project.code()
    git(project.folder, "checkout", ".")
    assert project.code()["version"] == first["version"]
    assert project.stored_bytes() < size + 600
    git(project.folder, "worktree", "add", "--quiet", tmp_path / "other")
    assert project.code(directory=tmp_path / "other")["version"] == first["version"]
    assert project.stored_bytes() < 1.1 * size


def test_a_table_of_results_is_no_part_of_the_version(project):
    make_repository(project.folder, named("train.py", "results.json"))
    before = project.code()
    write_files(project.folder, {"results.json": "more"})
    assert project.code()["version"] == before["version"]


def test_an_open_snapshot_and_one_that_may_be_on_its_way_are_not_collected(project):
    make_repository(project.folder, named("train.py"))
    with project.take() as snapshot:
        project.collect([], [snapshot.code], days_later=2)
        assert project.files_of(snapshot.code)
    project.collect()
    assert project.files_of(snapshot.code)
    project.collect(days_later=2)
    assert not project.stored_bytes()


def test_the_repository_stays_as_it_was_and_a_busy_or_broken_one_fails_nothing(project):
    make_repository(project.folder, named("train.py", "model.py"))
    os.utime(project.folder / "model.py", (1, 1))
    (project.folder / ".git/index.lock").touch()
    os.mkfifo(project.folder / "pipe.py")

    def state():
        return {path: path.lstat().st_ctime_ns for path in project.folder.rglob("*")}

    before = state()
    assert project.kept().keys() == {"train.py", "model.py"}
    assert state() == before
    (project.folder / ".git/index").write_text("broken")
    assert project.kept().keys() == {"train.py", "model.py"}


def test_past_a_limit_it_says_so_and_the_next_submission_goes_on(project, monkeypatch, capsys):
    make_repository(project.folder, named("a.txt", "train.py", "z.py") | {"z.py": "z"})
    monkeypatch.setattr(areas, "MAX_NEW_CODE_MIB", 0)
    code = project.code()
    assert "could not keep all of the code" in capsys.readouterr().err
    assert (project.files_of(code).keys(), bool(code["problem"])) == ({"train.py"}, True)
    assert packs.Snapshot(project.store, code["packs"]).text_of(f"{project.folder}/z.py") == packs.NOT_KEPT
    monkeypatch.undo()
    code = project.code()
    assert (len(project.files_of(code)), code["problem"]) == (3, None)


def test_of_a_large_folder_outside_a_repository_the_nearest_files_are_kept(project, monkeypatch, capsys):
    write_files(project.folder, named("train.py", "a/b.py", "a/c/d.py"))
    monkeypatch.setattr(selection, "MAX_LOOSE_CODE_FILES", 2)
    assert project.kept().keys() == {"train.py", "a/b.py"}
    assert "only the nearest were kept" in capsys.readouterr().err


def test_a_full_disk_fails_no_submission_and_spoils_no_later_one(project, monkeypatch, capsys):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    make_repository(project.folder, named("train.py"))
    project.code()
    write_files(project.folder, {"train.py": "edited"})
    monkeypatch.setattr(os, "fdatasync", refuse)
    assert project.code()["packs"] == []
    assert "No space left" in capsys.readouterr().err
    monkeypatch.undo()
    assert project.kept() == {"train.py": "edited"}
    assert len(os.listdir(f"{project.store}/packs")) == 2


def test_a_damaged_scan_is_made_again(project):
    make_repository(project.folder, named("train.py"))
    project.code()
    (scan,) = os.scandir(f"{project.store}/scans")
    os.truncate(scan, scan.stat().st_size // 2)
    assert project.kept() == {"train.py": "x"}


def test_a_file_is_one_of_credentials_by_its_lines_and_a_config_is_none_by_its_topic(project):
    key = "0123456789abcdef0123456789abcdef01234567"
    withheld = {
        "local.yaml": f"# mine\nwandb_api_key: {key}\ndb: postgres://u:Xk39fjq0Zp1@db/x\nentity: lab\n",
        "env.sh": f"#!/bin/sh\nexport WANDB_API_KEY={key}\n",
        "prod_secrets.yaml": "a: b",
        "hf_token.yaml": "a: b",
    }
    kept = {
        "train.py": f"api_key = '{key}'\ntrain()\n",
        "config.yaml": f"api_key: {key}\nlr: 1\n",
        **dict.fromkeys(("hf_token_classification.yaml", "secret_sharing.yaml"), "tokenizer: gpt2-medium-345"),
        "prompts/system.txt": "Be brief.",
    }
    write_files(project.folder, withheld | kept)
    assert project.kept() == kept


@pytest.mark.parametrize(
    ("name", "text"),
    [("__editable__.lib-1.pth", "FOLDER\n"), ("__editable___lib_1_finder.py", "MAPPING = {'lib': 'FOLDER'}\n")],
)
def test_a_package_that_is_installed_as_editable_is_kept(project, tmp_path, name, text):
    make_repository(tmp_path / "library", {"src/lib.py": "old"})
    pointer = text.replace("FOLDER", str(tmp_path / "library/src"))
    write_files(tmp_path / "env", {"bin/python3": "", f"lib/python3.12/site-packages/{name}": pointer})
    write_files(project.folder, named("train.py"))
    on_path = project.kept("python3", "train.py", environment={b"PATH": os.fsencode(tmp_path / "env/bin")})
    assert (
        on_path == project.kept("../env/bin/python3", "train.py") == {"train.py": "x", "../library/src/lib.py": "old"}
    )
