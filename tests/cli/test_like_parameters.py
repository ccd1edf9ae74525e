"""Arguments that `submit --like` adds keep the job's parameters true, or are refused."""

import pytest

from gpuco.cli.jobs.submit.like_parameters import AddedArguments
from gpuco.common.errors import InputError


def changed(argv, words, unused=()):
    argv = ["sh", "-c", argv] if ">" in argv else argv.split()
    changes = AddedArguments(words.split(), argv, 1).changes({"lr": "0.1"}, unused, typed=())
    return {name: argument.value for name, argument in changes.items()}


@pytest.mark.parametrize(
    ("argv", "words", "value"),
    [
        ("train --rate {lr}", "--rate=-0.5 --epochs 3", "-0.5"),
        ("train optim.lr={lr}", "++optim.lr=0.5", "0.5"),
        ("train --lr {lr}", "--lr {lr}", None),
        ("train --lr {lr} --out runs/{lr}", "--out new", None),
        ("train --lr {lr} --out runs/{lr}", "--out new/{lr} --lr 0.5", "0.5"),
        ("train --lr 0.1 --wd 0.15", "--lr 0.5", "0.5"),
        ("train --lr 0.1 --dropout 0.1", "--dropout 0.5", None),
    ],
)
def test_an_argument_that_is_given_again_changes_its_parameter(argv, words, value):
    assert changed(argv, words) == ({"lr": value} if value else {})


@pytest.mark.parametrize(
    ("argv", "words", "remedy"),
    [
        ("train --lr {lr} --out runs/{lr}", "--lr 0.5", "--param lr=0.5"),
        ("train --lr {lr} > {lr}.log", "--lr 0.5", "--param lr=0.5"),
        ("train --config {lr}.yaml", "--config 0.5.yaml", "--param lr=VALUE"),
        ("train --lr {lr}", "--lr {rate}", "--param lr=VALUE"),
        ("train --rate 0.1", "--rate 0.5", "-- --rate {lr}"),
        ("train --lr 0.1 --out runs/0.1", "--lr 0.5", "-- --lr {lr}"),
    ],
)
def test_what_would_leave_it_untrue_is_refused(argv, words, remedy):
    with pytest.raises(InputError, match=f"`{remedy}`"):
        changed(argv, words)


def test_a_parameter_that_the_command_never_had_is_in_no_argument():
    assert changed("train --dropout 0.1", "--dropout 0.5", unused=["lr"]) == {}
