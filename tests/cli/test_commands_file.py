import pytest

from gpuco.cli.jobs.submit.sweep_files import read_commands
from gpuco.common.errors import InputError


def read(tmp_path, *lines):
    (path := tmp_path / "commands.txt").write_text("\n".join(lines))
    return read_commands(str(path))


@pytest.mark.parametrize(
    "line",
    [
        "cd experiments/a",
        "export LR=0.1  # the default",
        "LR=0.1",
        'OUT="runs/a b"; SEED=1',
        "conda activate lab",
        'source "$HOME/venv/bin/activate"',
        ". .env && cd src",
        "module load cuda",
    ],
)
def test_a_line_that_is_meant_for_the_lines_below_is_refused(tmp_path, line):
    with pytest.raises(InputError, match="job of its own"):
        read(tmp_path, line, "python train.py")


@pytest.mark.parametrize(
    "line",
    [
        "cd a && python train.py",
        "LR=0.1 python train.py",
        "export LR=0.1; python train.py",
        "source run_all.sh",
        "ACC=$(python evaluate.py)",
        "export > variables.txt",
        "cdrecord image.iso",
        "set -e",
    ],
)
def test_other_lines_are_jobs(tmp_path, line):
    assert read(tmp_path, line, "python train.py") == [line, "python train.py"]
