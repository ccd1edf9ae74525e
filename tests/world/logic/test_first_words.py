"""What a newcomer types first, rightly or wrongly."""

import re

import pytest

from gpuco.cli.main import COMMANDS, main
from gpuco.cli.mistakes import OTHERS_WORDS
from gpuco.client.option_table import OPTIONS
from tests.world import terminal


def help_of(capsys, *words):
    try:
        status = main(list(words))
    except SystemExit as ending:
        status = ending.code
    assert status == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("command", [(), ("submit",)])
def test_the_help_fits_a_screen_and_leads_to_the_rest(capsys, command):
    lines = help_of(capsys, *command, "--help").splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    assert "--help-all" in lines[-1]


def test_the_whole_help_has_every_command_and_option(capsys):
    assert set(re.findall(r"(?m)^  ([a-z-]+) ", help_of(capsys, "--help-all"))) >= set(COMMANDS)
    flags = {option.flag for option in OPTIONS.values() if "submit" in option.places}
    assert set(re.findall(r"--[a-z-]+", help_of(capsys, "submit", "--help-all"))) >= flags
    assert help_of(capsys, "cancel", "--help-all") == help_of(capsys, "cancel", "--help")


def test_plain_gpuco_is_the_status_where_an_agent_runs_and_otherwise_the_help(world):
    world.wait(world.submit("-- train work=5 exit=1"))
    with world.logged_in("ada"):
        status, out, _ = terminal.run([])
        assert (status, "train" in out, "usage:" in out) == (0, True, False)
        world.crash_agent()
        status, out, _ = terminal.run([])
        assert (status, "usage:" in out) == (2, True)


@pytest.mark.parametrize(
    ("word", "ours"), [("kill", "cancel ID"), ("ls", "queue"), ("PS", "queue"), ("squeu", "queue"), ("log", "logs ID")]
)
def test_another_queues_word_leads_to_ours(capsys, word, ours):
    assert main([word, "3"]) == 2
    assert f"Did you mean `gpuco {ours}`?" in capsys.readouterr().err


def test_no_such_word_hides_a_command_or_leads_to_none():
    assert not {word for words in OTHERS_WORDS.values() for word in words.split()} & set(COMMANDS)
    assert {ours.split()[0] for ours in OTHERS_WORDS} - set(COMMANDS) == {"--version"}


def test_the_wrong_one_of_two_like_commands_points_to_the_right_one(world):
    world.gpuco("submit --hold --array 1-2 --group grid -- train work={i}")
    for line, right in {
        "resume 42": "retry",
        "resume @": "retry",
        "resume 1": "retry",
        "retry": "resume",
        "retry 0": "resume",
        "profile": "profiles",
        "profile list": "profiles",
        "profiles -- train": "profile --",
        "profiles train": "profile --",
        "report grid": "results",
        "report 1 --best loss:min": "results",
        "results --html a.html": "report",
    }.items():
        assert f"`gpuco {right}" in world.gpuco(line, user="root" if "resume" in line else "ada", status=None).err, line
    world.admin("drain 1")
    assert not world.admin("resume 1").err
    assert "resume" not in world.gpuco("retry 99", status=2).err


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("diff 1 2", "`gpuco show 2 --diff 1`?"),
        ("diff", "`gpuco show ID --diff OTHER_ID`?"),
        ("compare 1 2", "`gpuco results`?"),
        ("requeue 1", "`gpuco retry ID`?"),
        ("tpo", "`gpuco top`?"),
        ("shwo", "`gpuco show`?"),
        ("backup", "'backup'. To back up"),
        ("restore", "'restore'. To back up"),
        ("verify", "'verify'. `gpuco --help-all`"),
        ("submit --front -- train", "`--priority 10`"),
        ("submit --priority high -- train", "`--priority 10`"),
        ("edit 1 --priority high", "`--priority 10`"),
    ],
)
def test_a_guess_is_answered_with_what_to_type(world, line, hint):
    with world.logged_in("ada"):
        _, out, err = terminal.run(line.split())
    assert hint in out + err


def test_the_short_help_of_submit_has_the_priority(capsys):
    assert "\n  --priority N" in help_of(capsys, "submit", "--help")
