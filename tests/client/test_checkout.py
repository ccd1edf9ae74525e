"""Which directories are seen to be in one repository."""

import json
import shutil

import pytest

from gpuco.client import git as git_client
from gpuco.client.checkout import checkout_of
from gpuco.client.submission import Submission
from tests.support.repositories import commit, git, make_repository, write_files


@pytest.fixture
def main(tmp_path):
    """It has two commits, so a shallow clone lacks the first."""
    folder = make_repository(tmp_path / "main", {"train.py": "", "sub/a.py": ""})
    commit(folder)
    return folder


def are_one(*folders):
    first, *others = (set(checkout_of(str(folder))[0]) for folder in folders)
    return all(first & marks for marks in others)


@pytest.mark.parametrize(
    "commands",
    [
        ["worktree add ../other"],
        ["clone . ../other"],
        ["clone . ../other", "-C ../other remote remove origin"],
        ["clone --depth 1 file://{main} ../other"],
        ["clone --depth 1 file://{main} ../other", "-C ../other remote remove origin"],
        ["clone --bare . ../bare.git", "clone --depth 1 file://{main}/../bare ../other"],
        ["clone --bare . ../bare.git", "-C ../bare.git worktree add ../other"],
        ["worktree add ../tree", "clone --depth 1 file://{main}/../tree ../other"],
        ["worktree add ../other", "-C ../other checkout --orphan pages", "-C ../other commit -m pages"],
    ],
)
def test_worktrees_and_clones_are_of_their_repository(main, commands):
    for command in commands:
        git(main, *command.format(main=main).split())
    assert are_one(main.parent / "other", main)
    assert checkout_of(str(main.parent / "other/sub"))[1:] == ("sub", [str(main.parent / "other")])


def test_a_repository_stays_itself_when_it_is_moved_or_its_history_is_rewritten(main):
    marks = set(checkout_of(str(main))[0])
    moved = main.rename(main.parent / "moved")
    git(moved, "checkout", "--orphan", "anew")
    git(moved, "commit", "-m", "anew")
    git(moved, "config", "a.b", "c")
    assert marks & set(checkout_of(str(moved))[0])


def test_unrelated_repositories_stay_apart_even_if_both_have_merged_one_library(main, tmp_path):
    other, library = make_repository(tmp_path / "other", {"b.py": ""}), make_repository(tmp_path / "lib", {"c.py": ""})
    for folder in (main, other):
        git(folder, "remote", "add", "origin", f"https://example.org/lab/{folder.name}")
        git(folder, "pull", "--no-rebase", "--allow-unrelated-histories", library, "main")
    assert not any((are_one(main, other), are_one(main, library)))
    marks = set(checkout_of(str(main))[0])
    shutil.rmtree(main)
    assert not marks & set(checkout_of(str(make_repository(main, {"d.py": ""})))[0])


@pytest.mark.parametrize(
    "url",
    ["git@example.org:lab/net.git", "ssh://git@Example.org:2222/lab/net", "https://example.org/lab/net/?token=hunter2"],
)
def test_a_remote_is_the_same_by_any_protocol_and_its_token_is_kept_nowhere(main, tmp_path, url):
    other = make_repository(tmp_path / "other", {"b.py": ""})
    git(main, "remote", "add", "origin", "https://ada:hunter2@example.org/lab/net.git")
    git(other, "remote", "add", "upstream", url)
    assert are_one(main, other)
    told = json.dumps(Submission({}, str(main)).request()) + (tmp_path / "home/repositories").read_text()
    assert "hunter2" not in told
    assert "example.org" not in told


def test_git_is_not_started_again_even_for_a_new_worktree(main, monkeypatch):
    git(main, "worktree", "add", "../other")
    before = Submission({}, str(main)).request()["context"]
    monkeypatch.setattr(git_client, "ask_git", lambda *words, **_: pytest.fail(f"git {words}"))
    context = Submission({}, str(main.parent / "other")).request()["context"]
    assert (context["git_commit"], context["checkout"]["marks"]) == (before["git_commit"], before["checkout"]["marks"])


def test_a_repository_that_was_seen_before_its_first_commit_is_known_in_its_clones(tmp_path):
    git(tmp_path, "init", "new")
    before = set(checkout_of(str(tmp_path / "new"))[0])
    commit(tmp_path / "new")
    git(tmp_path, "clone", "new", "clone")
    git(tmp_path / "clone", "remote", "remove", "origin")
    assert before & set(checkout_of(str(tmp_path / "new"))[0])
    assert are_one(tmp_path / "new", tmp_path / "clone")


def test_programs_may_name_it_through_a_link_or_be_in_another_checkout(main, tmp_path):
    git(main, "worktree", "add", "../other")
    (tmp_path / "link").symlink_to("other")
    foreign = make_repository(tmp_path / "foreign", {"b.py": ""})
    programs = [f"{tmp_path}/link/train.py", "../main/.venv/bin/python", f"{foreign}/b.py", "/usr/bin/python", "python"]
    assert checkout_of(str(tmp_path / "other"), programs)[2] == [f"{tmp_path}/{n}" for n in ("other", "link", "main")]


@pytest.mark.parametrize("files", [{}, {".git": "gitdir: /nowhere"}, {".git": "\0"}, {".git/commondir": "a\0b"}])
def test_a_folder_that_is_no_checkout_or_a_broken_one_has_no_repository(tmp_path, files):
    write_files(tmp_path, files)
    assert checkout_of(str(tmp_path)) is None


def test_worktrees_need_neither_git_nor_a_cache(main, tmp_path, monkeypatch):
    git(main, "worktree", "add", "../other")
    (tmp_path / "home").write_text("")
    monkeypatch.setenv("PATH", "/nowhere")
    assert are_one(main, tmp_path / "other")
