import getpass
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*words, **environment):
    argv = [sys.executable, "-m", *map(str, words)]
    return subprocess.run(argv, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


def test_every_check_for_a_real_gpu_passes_on_the_mock_and_the_report_names_nobody(tmp_path):
    done = python("gpu_check", "--mock", "--out", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert all(words in report for words in ("Simulated", "11 of 11 checks passed", "temperature", "One sample"))
    assert not any(private in report for private in (f"/{getpass.getuser()}", str(ROOT), "/tmp", "6d6f636b"))


def test_without_a_card_it_fails_and_says_so(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("no library")  # so that a real driver is not found either
    done = python("gpu_check", "--out", tmp_path / "out", LD_LIBRARY_PATH=str(tmp_path))
    assert (done.returncode, done.stdout) == (1, "")
    assert "No NVIDIA driver was found" in done.stderr


@pytest.mark.parametrize(
    ("words", "fault", "said"),
    [
        ("memory --mib 1", None, "The result is right"),
        ("compute --mib 1", None, "The result is right after 0 rounds"),
        ("memory --mib 1", "fail-Kernel", "Word 1 is wrong"),
        ("light --mib 100000", None, "CUDA error: out of memory"),
    ],
)
def test_its_job_calls_libcuda_rightly_and_notices_a_wrong_result(live, libcuda, words, fault, said):
    if fault:
        live.fault(fault, 4)
    done = python("gpu_check.work", *words.split(), "--seconds", 0.05, LD_LIBRARY_PATH=str(libcuda.parent))
    assert said in done.stdout + done.stderr
    assert (done.returncode == 0) == ("right" in said)
