import pytest

from gpuco.cli.main import COMMANDS
from tests.support.logs import refusal


@pytest.mark.parametrize("words", [("--nope",), ("x", "--nope"), ("x", "y", "z", "--nope", "w")])
@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"submit", "run", "profile"}))  # those take a command
def test_an_unknown_option_is_a_usage_error(command, words):
    assert f"See `gpuco {command} --help`" in refusal(command, *words)
