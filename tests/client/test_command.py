import os

import pytest

from gpuco.client import command


@pytest.mark.parametrize(
    ("argv", "script", "arguments"),
    [
        (["python", "-u", "train.py", "--lr", "1"], "train.py", ["-u", "--lr", "1"]),
        (["torchrun", "--nproc", "2", "train.py"], "train.py", ["--nproc", "2"]),
        (["uv", "run", "python", "-m", "lab.train", "x"], "lab.train", ["run", "python", "x"]),
        (["python", "-m", "lab.train", "--config", "base.py"], "lab.train", ["--config", "base.py"]),
        (["./run.sh", "other.py"], "./run.sh", ["other.py"]),
        (["bash", "-c", "python train.py --seed 1"], "train.py", ["--seed", "1"]),
        (["sh", "-c", "echo 'unclosed"], "", ["-c", "echo 'unclosed"]),
        (["./solver", "-m", "3"], "", ["-m", "3"]),
    ],
)
def test_the_script_is_found(argv, script, arguments):
    assert command.split_script(command.plain_words(argv)) == (script, arguments)


def test_only_small_regular_files_are_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, size in {"train.py": 10, "a.yaml": 20, "weights.pt": 2 << 20}.items():
        (tmp_path / name).write_bytes(b"x" * size)
    os.mkfifo("pipe")
    words = ["python", "train.py", "--config=a.yaml", "weights.pt", "pipe", "/dev/stdin", ".", "x" * 5000]
    assert list(command.Digests().of(words, "train.py")) == ["train.py", "a.yaml"]


def test_a_name_for_ones_own_descriptor_is_not_read(tmp_path):
    (log := tmp_path / "submit.log").write_text("the submitter's, and not the job's")
    with log.open() as file:
        assert command.Digests().of(["tee", f"/dev/fd/{file.fileno()}", f"/proc/self/fd/{file.fileno()}"], "") == {}
