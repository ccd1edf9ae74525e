"""A Python script that names its own cards would run on another job's."""

import pytest

from gpuco.client.programs.inspector import Inspector

SETTING = 'os.environ["CUDA_VISIBLE_DEVICES"]'


def picked(tmp_path, code, argv=("python", "train.py")):
    (tmp_path / "train.py").write_bytes(f"import os\n{code}\n".encode())
    findings = Inspector(str(tmp_path), {}).fields(argv).get("findings", {})
    return [card for each in findings.get("choices", ()) for card in each["choice"]["cards"]]


@pytest.mark.parametrize(
    ("code", "cards"),
    [
        (f'{SETTING} = "0"', ["0"]),
        (f"{SETTING}='2, 3'  # the free ones\r\nprint({SETTING}, '\\d')", ["2", "3"]),
        (f'if __name__ == "__main__":\n    {SETTING} = "1"', ["1"]),
        (f'{SETTING} = ""', []),
        (f'{SETTING} = "-1"', []),
        (f'# {SETTING} = "0"', []),
        (f"'''\n{SETTING} = \"0\"\n'''", []),
        (f'if DEBUG:\n    {SETTING} = "0"', []),
        ('os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")', []),
        (f"{SETTING} = args.gpu", []),
        (f'{SETTING} = "0"\n{SETTING} = args.gpu', []),
        (f'own = {SETTING}\n{SETTING} = "0"', []),
        (f'{SETTING} = "0"\nprint "Python 2"', []),
    ],
)
def test_only_a_sure_choice_is_found(tmp_path, code, cards):
    assert picked(tmp_path, code) == cards


@pytest.mark.parametrize(
    ("argv", "cards"),
    [
        (["./train.py"], ["0"]),
        (["python3.12", "-u", "-m", "train"], ["0"]),
        (["uv", "run", "train.py"], ["0"]),
        (["torchrun", "--nproc-per-node", "2", "train.py"], ["0"]),
        (["bash", "-c", "python train.py | tee log"], ["0"]),
        (["cp", "train.py", "backup.py"], []),
        (["python", "-m", "ruff", "check", "train.py"], []),
    ],
)
def test_only_a_script_that_runs_counts(tmp_path, argv, cards):
    assert picked(tmp_path, f'{SETTING} = "0"', argv) == cards
