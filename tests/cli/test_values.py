import argparse

import pytest

from gpuco.cli.main import COMMANDS, main
from gpuco.client.values import memory_mib, seconds
from gpuco.common.units import duration_text


@pytest.mark.parametrize(
    ("text", "mib"), [("4G", 4096), ("3500M", 3500), ("1.5GiB", 1536), ("8 gb", 8192), ("8000", 8000)]
)
def test_sizes(text, mib):
    assert memory_mib(text) == mib


@pytest.mark.parametrize(
    ("text", "value"), [("90", 90), ("0.5s", 0.5), ("1h30m", 5400), ("45min", 2700), ("1-02:00:00", 93600)]
)
def test_durations(text, value):
    assert seconds(text) == value


@pytest.mark.parametrize(
    ("read", "text"),
    [(memory_mib, t) for t in ("4", "-1G", "nan", "0M", "4X", "9" * 400)]
    + [(seconds, t) for t in ("", "1:30", "inf", "-5", "1h30", "9" * 400)],
)
def test_unclear_values_are_refused(read, text):
    with pytest.raises(argparse.ArgumentTypeError):
        read(text)


def test_durations_read_naturally():
    texts = [duration_text(value) for value in (0.25, 59.6, 600, 3599, 5400, 200_000)]
    assert texts == ["0.2 s", "60 s", "10 min", "1 h", "1 h 30 min", "2 d 7 h"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_examples_of_its_own_command(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert f"gpuco {name}" in capsys.readouterr().out.partition("examples:")[2]


def test_a_misspelled_command_gets_a_suggestion(capsys):
    assert main(["sumbit"]) == 2
    assert "Did you mean `gpuco submit`?" in capsys.readouterr().err
