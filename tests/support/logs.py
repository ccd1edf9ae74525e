"""Runs the commands that read logs, in this process."""

import contextlib
import io
import json
from pathlib import Path

import pytest

from gpuco.cli.main import main

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
REAL = ROOT.parent / "shared/data"
needs_real_logs = pytest.mark.skipif(not REAL.is_dir(), reason="other people's real logs are not beside this checkout")


def run(*words):
    """The exit status, the output and the errors."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(word) for word in words])
    return status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()


def answer(*words):
    status, out, err = run(*words, "--json")
    assert status == 0, err
    return json.loads(out, parse_constant=lambda name: pytest.fail(f"{name} is no JSON"))


def refusal(*words):
    status, out, err = run(*words)
    assert (status, out, err.count("\n")) == (2, "", 1), err
    return err
