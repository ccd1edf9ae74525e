"""Which files a command names."""

import os
import shlex
import subprocess
import sys

import pytest

from gpuco.client.programs.walk import Walk
from gpuco.client.snapshot.named import NamedFiles

FILES = {
    **dict.fromkeys(("train.py", "a.yaml", "b.yaml", "args.txt", "old.txt", "sub/x.py", "x.py", "src/pkg/main.py"), ""),
    **dict.fromkeys(("c1.yaml", "c2.yaml", "env/pyvenv.cfg", "env/bin/tool", "env/bin/python", "solver"), ""),
    "run.sh": '#!/bin/bash\nsource "$(dirname "$0")/sub/lib.sh"\npython train.py "$@" > old.txt\n',
    "sub/lib.sh": "cat args.txt\n",
    "sub/here.sh": 'cd "$(dirname "$0")"\npython x.py\n',
    "sub/up.sh": 'ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"\npython "$ROOT/train.py" a.yaml\n',
}


@pytest.fixture
def named(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    files = NamedFiles(str(tmp_path), {b"CONFIG": b"b.yaml"})
    return lambda argv: " ".join(os.path.relpath(path, tmp_path) for path in files.of(argv))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python train.py --config=a.yaml @args.txt missing.yaml sub", "train.py a.yaml args.txt"),
        ("env/bin/tool a.yaml,b.yaml train.py --out old.txt --log-file=args.txt", "train.py a.yaml b.yaml"),
        ("env/bin/python -m pkg.main", "src/pkg/main.py"),
        ("uv run train.py a.yaml", "train.py a.yaml"),
        ("nice ./solver a.yaml", "solver a.yaml"),
        ("./run.sh a.yaml", "run.sh sub/lib.sh train.py a.yaml args.txt"),
        ("bash sub/here.sh", "sub/here.sh sub/x.py"),
        ("bash sub/up.sh", "sub/up.sh train.py a.yaml"),
        ("sh -c '(cd sub && python x.py); python train.py $CONFIG < args.txt'", "sub/x.py train.py b.yaml args.txt"),
        ("sh -c 'for c in c*.yaml; do ./solver $c | tee -a old.txt; done; cat old.txt'", "c1.yaml c2.yaml solver"),
        ("sh -c 'while read x; do :; done < args.txt'", "args.txt"),
    ],
)
def test_a_command_names(named, command, expected):
    assert named(shlex.split(command)) == expected


def test_a_sweep_is_walked_once_for_each_number_that_chooses_a_file(named, monkeypatch):
    walks, calls = [], Walk.calls
    monkeypatch.setattr(Walk, "calls", lambda walk: walks.append(walk) or calls(walk))
    for seed in range(10, 30):
        for number, expected in ((3, "train.py"), (1, "train.py c1.yaml"), (2, "train.py c2.yaml")):
            assert named(["sh", "-c", f"python train.py c{number}.yaml --name run{seed} > {seed}.log"]) == expected
    assert len(walks) == 3


def test_an_ordinary_command_loads_no_parser(tmp_path):
    code = (
        "import sys; from gpuco.client.snapshot.named import NamedFiles;"
        "NamedFiles('.', {}).of(['python', 'a.py']); NamedFiles('.', {}).of(['uv', 'run', 'a.py']);"
        "assert 'gpuco.client.shell_syntax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
