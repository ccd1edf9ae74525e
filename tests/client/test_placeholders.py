"""A sweep's values, as each real shell that the machine has reads them."""

import shutil
import subprocess

import pytest

from gpuco.client.expansion import add_sweep
from gpuco.client.submission import Submission
from gpuco.common.errors import InputError

VALUES = ("x $(touch ran).csv", "a'b\"c `touch ran` \\ \\$x", "1", "", "=a,b", "*\n; touch ran #", "{v} & é \\")
ANYWHERE = (
    "printf %s {v}",
    "printf %s '{v}' # it's {v}",
    '# it\'s\nprintf %s "{v}"',
    'printf %s "$(printf %s {v})"',
    'printf %s "$(printf %s "$(printf %s \'{v}\')")"',
    'printf %s "$none{v}"',
    "printf %s {v}>out; cat out",
    "sh -c 'printf %s {v}'",
    'env A=1 bash -ec "printf %s \\"{v}\\""',
    "eval printf %s {v}",
)
NOT_IN_FISH = (
    'printf %s "`printf %s {v}`"',
    'x=`printf %s "{v}"`; printf %s "$x"',
    'printf %s "$(case a in a) printf %s {v};; esac)"',
    "cat <<E\n$none{v}\nE",
    "cat <<'E'\n{v}\nE",
    "cat <<E\n$(printf %s {v})\nE",
    'sh <<E\nprintf %s "{v}"\nE',
    "trap 'printf %s {v}' EXIT",
)


def filled(command, *values, name="v"):
    submission = Submission({}, checks_programs=False)
    add_sweep(submission, [command], [{name: value} for value in values], None)
    return [job["argv"] for job in submission.jobs]


def printed(shell, line, values, folder):
    if not shutil.which(shell):
        pytest.skip(f"there is no {shell}")
    commands = filled([shell, "-c", line], *values)
    outputs = [subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False) for argv in commands]
    assert not (folder / "ran").exists(), line
    return tuple(each.stdout.removesuffix("\n") for each in outputs)


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
def test_a_value_stays_text(shell, tmp_path):
    for line in ANYWHERE + (() if shell == "fish" else NOT_IN_FISH):
        assert printed(shell, line, VALUES, tmp_path) == VALUES, line


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh"])
def test_a_value_stays_text_within_a_variables_braces(shell, tmp_path):
    values = ('x $(touch ran) "`touch ran`" \\', "*", "a/b", "%")
    for line in ('printf %s "${none:-{v}}"', 'printf %s "${none:-"{v}"}"', 'x={v}{v}; printf %s "${x%{v}}"'):
        assert printed(shell, line, values, tmp_path) == values, line
    assert printed(shell, "echo $(({v} * 2))", ("21", "-1"), tmp_path) == ("42", "-2")


def test_a_value_stays_text_in_what_only_bash_has(tmp_path):
    for line in ("printf %s $'{v}'", "cat <(printf %s {v})", "bash <<<'printf %s {v}'", 'a=({v}); printf %s "$a"'):
        assert printed("bash", line, VALUES, tmp_path) == VALUES, line
    assert printed("bash", "printf %s/ {a,{v}} {1..{v}}", ("2",), tmp_path) == ("a/2/1/2/",)
    assert printed("bash", "printf %s/ {a,{v}}", ("b,c",), tmp_path) == ("a/b,c/",)


def test_a_file_name_within_a_substitution(tmp_path):
    line = 'echo "out/$(basename {v})"'
    assert printed("sh", line, ("in/x $(touch ran).csv",), tmp_path) == ("out/x $(touch ran).csv",)


def test_only_what_a_shell_reads_is_quoted():
    assert filled(["conda", "run", "bash", "-lc", "a {v}", "{v}"], "x y")[0][-2:] == ["a 'x y'", "x y"]
    assert filled(["ssh", "-i", "{v}", "host", "cat", "{v}"], "x y") == [["ssh", "-i", "x y", "host", "cat", "'x y'"]]
    assert filled(["python", "-c", "print('{v}')"], "x y") == [["python", "-c", "print('x y')"]]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("echo $(({v} + 1))", "a[$(touch ran)]"),
        ("[[ {v} -gt 1 ]]", "a[$(touch ran)]"),
        ("let x={v}", "a[$(touch ran)]"),
        ("echo ${a[{v}]} ", "$(touch ran)"),
        ("echo ${a:{v}}", "b"),
        ('echo "${a:-{v}}"', "}"),
        ("echo \\{v}", "a b"),
        ("cat <<E\n{v}\nE", "E"),
        ("cat <<'E'\n{v}\nE", "a\nE\ntouch ran"),
        ("echo echo {v} | sh", "; touch ran"),
        ('sh -c "echo $(basename {v})"', "; touch ran"),
        ("echo ({v}", "a b"),
    ],
)
def test_a_value_is_refused_where_it_cannot_be_quoted(line, value):
    with pytest.raises(InputError, match=r"\{v\} cannot be .*GPUCO_PARAM_v"):
        filled(["bash", "-c", line], value)
    assert filled(["bash", "-c", line], "7")[0][2] == line.replace("{v}", "7")


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("Name", "{name}"),
        ("lr", "{LR}"),
        ("lr", "{ lr }"),
        ("lr", "{rl}"),
        ("i", "{I}"),
        ("batch_size", "{batch-size}"),
        ("batch_size", "{batchSize}"),
        ("batch_size", "{batch size}"),
        ("seed", "{sede}"),
        ("seed", "{sed}"),
        ("seeds", "{seed}"),
        ("seed", "{seed:03d}"),
        ("learning_rate", "{lerning_rat}"),
    ],
)
def test_a_placeholder_that_nearly_matches_is_refused(name, typed):
    for command in (f"train {name}={typed}", ["touch", f"{typed}.txt"]):
        with pytest.raises(InputError, match=f"Write {{{name}}}"):
            filled(command, "1", name=name)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("point", "awk '{print}' | awk '{ print $1 }'"),
        ("home", "echo ${HOME} ${home}"),
        ("lr", """train --json '{"lr": 1}' 'opt={lr:0.1}' {lr,wd}"""),
        ("i", "find -exec xargs -I{} grep 'a{3}' {j} +"),
        ("seed", """python -c 'speed = 1; print(f"{speed}")'"""),
        ("seed", "echo {Seed} $GPUCO_PARAM_seed"),
        ("seed", "echo {seed} {Seed}"),
        ("model", "echo {other}"),
    ],
)
def test_other_braces_stay_as_typed(name, line):
    assert filled(line, "1", name=name)[0][2] == line.replace("{seed}", "1")
