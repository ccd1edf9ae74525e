"""Lines of shell, in each real shell that the machine has."""

import shutil
import subprocess
import sys

import pytest

from gpuco.supervisor.pipes import with_strict_pipes

POSIX = ("sh", "bash", "zsh", "ksh")
PYTHON = f"{sys.executable} -IS -c"
FLOOD = "for n in range(10**7): print(n)"


def run(argv, folder, strict=True):
    if not shutil.which(argv[0]):
        pytest.skip(f"there is no {argv[0]}")
    argv = with_strict_pipes(argv) if strict else argv
    done = subprocess.run(argv, cwd=folder, input="in\n", capture_output=True, text=True, timeout=60, check=False)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("shell", [*POSIX[:3], "fish"])
def test_a_pipe_fails_with_any_stage_but_one_that_lost_its_reader(shell, tmp_path):
    (tmp_path / "crash").write_text("#!/bin/sh\necho out; exit 3\n")
    (tmp_path / "crash").chmod(0o755)
    expected = {
        "./crash | tee log": (3, "out\n"),
        "./crash 2>&1 | cat | cat # it's | a comment": (3, "out\n"),
        "true | ./crash | cat && echo next": (3, "out\n"),
        "./crash | cat || echo mended": (0, "out\nmended\n"),
        "yes | head -1": (0, "y\n"),
        "yes | cat | head -1 && echo next": (0, "y\nnext\n"),
        "yes | ./crash | head -1": (3, "out\n"),
        "sh -c 'exit 3' | yes | head -1": (3, "y\n"),
        "cat | cat": (0, "in\n"),
        "echo 'a | b' \"c | d\" e\\|f |\n cat": (0, "a | b c | d e|f\n"),
    }
    assert {line: run([shell, "-c", line], tmp_path)[:2] for line in expected} == expected


def test_a_pipe_in_a_variable_fails_under_bashs_eval(tmp_path):
    argv = ["env", "work=exit 3 | cat", "bash", "-c", 'eval "$work"']
    assert run(argv, tmp_path)[0] == 3


@pytest.mark.parametrize("shell", POSIX)
def test_a_pipe_fails_wherever_it_stands(shell, tmp_path):
    lines = [
        "(exit 3) | cat",
        "cd . && ( exit 3 | cat )",
        "f() { exit 3 | cat; }; f",
        "for n in 1 2; do exit 3 | cat || exit; done",
        "case a in b | \\\n a) exit 3 | cat;; esac",
        "if true; then exit 3 | cat; fi",
        "if exit 3 | tee log; then true; else exit 3; fi",
        "x=$(exit 3 | cat) && true",
        "x=$(sh <<EOF | cat\nexit 3\nEOF\n)",
        'x="`exit 3 | cat`" && true',
        "set -e; { (exit 3); true; } | cat; true",
        "exit 3 | cat & wait $!",
        "sh -c 'exit 3' <<EOF | cat\nit's | text\nEOF",
        "eval 'exit 3 | cat'",
        "env A=1 sh -c 'exit 3 | cat'",
        'three=3; bash -c "exit $three | cat"',
        "exec 9>lock; exit 3 | cat >&9",
    ]
    assert {line: run([shell, "-c", line], tmp_path)[0] for line in lines} == dict.fromkeys(lines, 3)


@pytest.mark.parametrize("shell", POSIX[:3])
def test_all_else_is_as_by_hand(shell, tmp_path):
    (tmp_path / "sourced").write_text("false | cat")
    lines = [
        'false; echo "status $?" | cat',
        "set -eu; yes | head -1; echo $0 $1 | cat",
        "if (echo a; false) | grep -q a; then echo found; fi",
        ". ./sourced && echo a | cat",
        "echo $((1 | 2)) ${x:-a|b} | cat; echo a >| file",
        "cat <<'A' | cat - /dev/fd/3 3<<B\n$(a | b)\nA\n$(echo b | cat)\nB",
        "echo a | while read x; do echo $x | tr a b; done",
        "(sleep 100 >/dev/null 2>&1 & echo $! >pid) | cat; kill $(cat pid)",
        "echo a | read x; echo $x",
        "IFS='='; echo a=b | while read name value; do echo $value; done",
        "x=$(cat <<EOF | tr a b\na\nEOF\n); echo $x",
        "echo 'unclosed | cat",
        "echo " + "${x:-" * 600 + "a" + "}" * 600 + " | cat",
    ]
    for line in lines:
        argv = [shell, "-c", line, "zero", "one"]
        assert run(argv, tmp_path)[:2] == run(argv, tmp_path, strict=False)[:2], line


def test_what_only_bash_has_is_as_by_hand(tmp_path):
    lines = [
        "false | true; echo ${PIPESTATUS[@]}",
        'declare -A x; x["[a]"]=1; echo "${x["[a]"]}" | cat; yes | head -1',
        "set +o pipefail; false | true",
        "f() { echo a | cat; }; export -f f; bash -c f",
        "[[ a =~ ^(a|b)$ || b < c ]] && ((1 | 2)) && x=(a b) && cat <(echo ${x[1]} | cat) |& cat",
        "for ((n = 0; n < 2; n++)); do echo $'\\'|' | cat; done",
    ]
    for line in lines:
        assert run(["bash", "-c", line], tmp_path) == run(["bash", "-c", line], tmp_path, strict=False), line


@pytest.mark.parametrize("shell", POSIX[:3])
def test_python_may_lose_its_reader_too(shell, tmp_path):
    status, output, errors = run([shell, "-ec", f"{PYTHON} '{FLOOD}' | head -1 && echo next"], tmp_path)
    assert (status, output) == (0, "0\nnext\n")
    assert "BrokenPipeError" in errors
    crashes = ("print(1, flush=True); {}[0]", f"try:\n {FLOOD}\nfinally: {{}}[0]", "exit(1)")
    for crash in crashes:
        assert run([shell, "-c", f"{PYTHON} '{crash}' | head -1"], tmp_path)[0], crash
    assert run([shell, "-c", f"{PYTHON} 'raise BrokenPipeError' | cat"], tmp_path)[0] == 1


@pytest.mark.parametrize("shell", POSIX[:3])
def test_a_program_that_fails_only_for_a_lost_reader_has_not_failed(shell, tmp_path):
    (tmp_path / "long").write_text("line\n" * 10**6)
    expected = {
        "echo long | xargs cat | head -1": 0,
        "find long -exec cat {} + | head -1": 0,
        "echo absent | xargs cat | head -1": 123,
        "echo 9 | xargs sh -c 'kill -$0 $$' | head -1": 125,
        "find absent -exec cat {} + | head -1": 1,
    }
    if shutil.which("curl"):
        expected |= {"curl -s file://$PWD/long | head -1": 0, "curl -s file://$PWD/absent | head -1": 37}
    assert {line: run([shell, "-c", f"export LC_ALL=C; {line}"], tmp_path)[0] for line in expected} == expected


def test_a_shell_is_found_behind_options_and_wrappers(tmp_path):
    for words in ("bash -e -o nounset -c", "sh -uc", "env A=1 nice sh -c", "prlimit -c0 sh -c", "bash --norc -c --"):
        assert run([*words.split(), "exit 3 | cat"], tmp_path)[0] == 3, words
    for argv in (["ssh", "host", "sh", "-c", "a | b"], ["echo", "sh", "-c", "a | b"], ["sh", "script", "-c", "a | b"]):
        assert with_strict_pipes(argv) == argv
