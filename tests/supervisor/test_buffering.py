import pytest

from gpuco.client.programs.files import Files
from gpuco.supervisor.buffering import prints_only_into_files


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("python a.py > rows.csv", True),
        ("cd x; echo start; ls | xargs -P 4 python a.py 2> errors >> rows.csv", True),
        ("for i in 1 2; do python a.py $i & done > rows.csv; wait", True),
        ("python a.py | sort &> rows.csv", True),
        ("python a.py", False),
        ("python a.py 2>> errors < in.txt", False),
        ("python a.py >&2", False),
        ("python a.py > /dev/stderr", False),
        ("python a.py | tee log", False),
        ("python prepare.py > data.csv; torchrun train.py", False),
        ("env > b", False),
    ],
)
def test_python_buffers_as_by_hand_where_the_log_would_gain_nothing(tmp_path, code, expected):
    (script := tmp_path / "run").write_text(f"#!/bin/bash\n{code}\n")
    commands = (["bash", "-ec", code], ["nice", "bash", str(script)], [str(script), "a"])
    assert [prints_only_into_files(argv, Files()) for argv in commands] == [expected] * 3
