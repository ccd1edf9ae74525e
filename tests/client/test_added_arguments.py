"""Where `submit --like` puts further arguments."""

import subprocess

import pytest

from gpuco.client.added_arguments import with_arguments
from gpuco.common.errors import InputError


@pytest.mark.parametrize(
    "marked",
    [
        "train^",
        "cd runs && A=1 train --lr 1^ > log 2>&1",
        "python prepare.py && python train.py^",
        "source env.sh; python train.py^ | tee log; echo finished",
        "cat rows | python -m fit^ # the slow one",
        "train^ | grep loss",
        "train --tag $(python tag.py) `./host \\$A`^;",
        "for seed in 1 2; do ./run $seed^; done",
        "train^ <<END\n$(date)\nEND\n",
    ],
)
def test_they_go_to_the_command_that_does_the_work(marked):
    assert with_arguments(["bash", "-c", marked.replace("^", "")], ["-x"])[2] == marked.replace("^", " -x")


def test_each_stays_one_word_of_text():
    words = ["a b", "$HOME", "it's", "", "*", ";"]
    printed = subprocess.run(with_arguments(["sh", "-c", "printf '%s\\n'"], words), capture_output=True, text=True)
    assert printed.stdout.splitlines() == words


def test_a_line_that_takes_arguments_itself_gets_them_as_such():
    assert with_arguments(["sh", "-c", 'train "$@"', "sh"], ["-x"]) == ["sh", "-c", 'train "$@"', "sh", "-x"]


@pytest.mark.parametrize("line", ["train 'open", "A=1", "# nothing"])
def test_a_line_without_a_place_for_them_is_refused(line):
    with pytest.raises(InputError, match="cannot tell where"):
        with_arguments(["sh", "-c", line], ["-x"])
