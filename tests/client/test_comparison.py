import hashlib
import os
import random
import shutil
import subprocess

import pytest

from gpuco.client.snapshot import comparison, patch
from gpuco.client.snapshot.hook.packs import Snapshot
from tests.support.snapshots import keep

ODD_NAMES = ("a b.py", 'q"uo\\te.py', "new\nline.py", "é\x1b[31m.py", os.fsdecode(b"\xff.py"), "-dash.py")


class Repository:
    def __init__(self, folder, files, *init_options):
        self.root, self.home = folder / "repository", folder
        self.root.mkdir(parents=True)
        self.git("init", "-q", *init_options)
        self.write(files)
        self.commit()

    def git(self, *words, given=None):
        environment = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        options = ("-c", "user.name=a", "-c", "user.email=a@b", "-c", "protocol.file.allow=always")
        argv = ["git", "-C", self.root, *options, *words]
        return subprocess.run(argv, input=given, env=environment, check=True, stdout=subprocess.PIPE).stdout

    def write(self, files):
        for name, content in files.items():
            (path := self.root / name).parent.mkdir(exist_ok=True)
            path.unlink() if content is None else path.write_bytes(content)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "work")
        self.head = self.git("rev-parse", "HEAD").decode().strip()

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {str(path.relative_to(self.root)): (path.read_bytes(), os.access(path, os.X_OK)) for path in paths}

    def snapshot(self, paths=None):
        return Snapshot(str(self.home / "store"), keep(self.home / "store", self.root, paths)["packs"])

    def uncommitted(self, paths=None, **options):
        found, diff = comparison.uncommitted(self.snapshot(paths), str(self.root), self.head, str(self.home), **options)
        return {os.path.relpath(path, self.root) for path in found}, diff

    def assert_rebuilt_by(self, diff):
        wanted = self.files()
        for command in (("reset", "-q", "--hard"), ("clean", "-qfd")):
            self.git(*command)
            self.git("submodule", "-q", "foreach", "git", *command)
        assert self.files() != wanted
        self.git("apply", "--whitespace=nowarn", given=diff)
        assert self.files() == wanted


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_the_diff_rebuilds_the_snapshot_from_its_commit(tmp_path, object_format):
    before = {"same.py": b"1\n", "end.py": b"1\n2", "gone.py": b"1\n", "empty.py": b"", "run.sh": b"ls\n"}
    before |= {"table": b"\0a", "cr.py": b"1\r2\f3\n", "crlf.sh": b"ls\n", **dict.fromkeys(ODD_NAMES, b"old\n")}
    repository = Repository(tmp_path, before, f"--object-format={object_format}")
    assert repository.uncommitted() == (set(), b"")
    changes = {"end.py": b"1\n2\n3", "gone.py": None, "empty.py": None, "new/__init__.py": b"", "new/b c.py": b"x"}
    changes |= {"table": random.Random(0).randbytes(300) + b"\0", "cr.py": b"1\r2\f4\n", "crlf.sh": b"ls\r\n"}
    repository.write(changes := changes | dict.fromkeys(ODD_NAMES, b"new \xfe\n") | {"new/table": b"\0"})
    (repository.root / "run.sh").chmod(0o755)
    paths, diff = repository.uncommitted()
    assert paths == {*changes, "run.sh"}
    repository.assert_rebuilt_by(diff)


def test_random_edits_apply(tmp_path, monkeypatch):
    monkeypatch.setattr(patch, "MOST_LINES_MATCHED", 30)
    dice, lines = random.Random(1), [b"a\n", b"b\n", b"\n", b"-- c\n", b"d"]
    before = {f"{number}.py": dice.choices(lines, k=dice.randrange(50)) for number in range(150)}
    repository = Repository(tmp_path, {name: b"".join(each) for name, each in before.items()})
    for each in before.values():
        for at in dice.choices(range(len(each) + 1), k=3):
            each[at : at + dice.randrange(3)] = dice.choices(lines, k=dice.randrange(3))
    repository.write({name: b"".join(each) for name, each in before.items()})
    repository.assert_rebuilt_by(repository.uncommitted()[1])


def test_submodules_and_symlinks(tmp_path):
    library = Repository(tmp_path / "library", {"layers.py": b"1\n", "same.py": b"1\n"})
    repository = Repository(tmp_path, {"a.yaml": b"a\n", "b.yaml": b"b\n"})
    repository.git("submodule", "-q", "add", library.root, "library")
    for name, target in {"kept.yaml": "a.yaml", "turned.yaml": "a.yaml", "data": "/nowhere"}.items():
        (repository.root / name).symlink_to(target)
    repository.commit()
    assert repository.uncommitted() == (set(), b"")
    repository.write({"library/layers.py": b"2\n", "a.yaml": b"c\n", "turned.yaml": None})
    (repository.root / "turned.yaml").symlink_to("b.yaml")
    paths, diff = repository.uncommitted()
    assert paths == {"library/layers.py", "a.yaml", "turned.yaml"}
    repository.assert_rebuilt_by(diff)


def test_what_git_converts_is_no_change(tmp_path):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 5\n"
    pointer %= hashlib.sha256(b"large").hexdigest().encode()
    files = {
        "a.py": b"1\n2\n",
        "b.py": b"1\n2\n",
        "vocab.txt": pointer,
        "merges.txt": pointer,
        "c.py": b"\0GITCRYPT\0x",
    }
    repository = Repository(tmp_path, files)
    repository.git("config", "core.autocrlf", "true")
    repository.git("config", "core.fileMode", "false")
    repository.write({"a.py": b"1\r\n2\r\n", "b.py": b"1\r\n3\r\n", "vocab.txt": b"large", "c.py": b"plain"})
    repository.write({"merges.txt": b"other"})
    (repository.root / "a.py").chmod(0o755)
    paths, diff = repository.uncommitted()
    assert paths == {"b.py", "merges.txt"}
    assert b" 1\n-2\n+3\n# merges.txt differs too, but Git LFS" in diff


def test_what_is_not_kept_is_no_deletion(tmp_path):
    names = ("a.py", "b.py", "sparse.py", "best.pt", ".env", "corpus.txt", "results.json")
    repository = Repository(tmp_path, dict.fromkeys(names, b"1\n"))
    repository.git("update-index", "--skip-worktree", "sparse.py")
    repository.write({"sparse.py": None, ".env": None})
    assert repository.uncommitted(["a.py", "b.py"]) == (set(), b"")
    assert repository.uncommitted(["a.py"])[0] == {"b.py"}  # it has come back since
    assert repository.uncommitted(["a.py"], is_whole=False) == (set(), b"")


def test_no_diff_holds_credentials(tmp_path):
    token = b"hf_" + b"qW7eRt9YuI3oPa5SdF1gHj2KlZ8xCv4BnM"
    repository = Repository(tmp_path, {".env": b"A=first\n", "a.py": b"1\n", "b.py": b"1\n"})
    before = repository.snapshot()
    repository.write(
        {".env": b"A=second\n", "secrets.yaml": b"third\n", "a.py": b"login('%b')\n" % token, "b.py": b"2\n"}
    )
    paths, diff = repository.uncommitted()
    assert paths == {"a.py", "b.py"}
    assert diff == comparison.between(before, str(repository.root), repository.snapshot(), str(repository.root))
    assert not any(secret in diff for secret in (b"first", b"second", b"third", token))
    assert diff.startswith(b"# a.py differs too, but its lines hold a key or a token.\ndiff --git a/b.py b/b.py\n")


def test_a_long_diff_is_cut_between_files(tmp_path):
    repository = Repository(tmp_path, {"a.py": b"1\n", "b.py": b"1\n"})
    repository.write({"a.py": b"x\n" * comparison.MAX_DIFF_BYTES, "b.py": b"2\n"})
    paths, diff = repository.uncommitted()
    assert paths == {"a.py", "b.py"}
    assert diff.startswith(b"# The changes to 1 more")
    repository.write({"a.py": b"1\n"})
    repository.assert_rebuilt_by(diff)


def test_without_the_commit(tmp_path):
    repository = Repository(tmp_path, {"a.py": b"1\n"})
    shutil.rmtree(repository.root / ".git")
    repository.git("init", "-q")
    paths, diff = repository.uncommitted()
    assert not paths
    assert diff.startswith(b"# ")
    assert f"has no commit {repository.head[:12]}".encode() in diff
    repository.head = None
    assert repository.uncommitted() == (set(), b"")


@pytest.mark.parametrize(
    ("line", "is_shown"),
    [
        ("password: Xk39fjq0Zp1", False),
        ('  "aws_secret_access_key": "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",', False),
        ("db = connect('postgres://u:Xk39fjq0Zp1@db/x')", False),
        ("api_key = os.environ['OPENAI_API_KEY']", True),
        ("password = read_password", True),
        ("pad_token: '<|endoftext|>'", True),
        ("max_tokens: 100000000", True),
    ],
)
def test_a_patch_leaves_out_a_file_whose_changed_lines_hold_a_secret(line, is_shown):
    assert (line.encode() in patch.of_file("a", None, (patch.FILE, f"{line}\n".encode()))) == is_shown
