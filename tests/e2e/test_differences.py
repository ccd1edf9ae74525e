"""Commands by hand and through the queue differ only as docs/concepts/differences.md says."""

import shutil
from dataclasses import replace

import pytest

from tests.support.differences import compare, launchers, ordinary, table

LEFT_TO_OTHER_TESTS = {"Your limits", "What you ask for", "GPUCO_SERVICE_PORT"}


@pytest.fixture
def node(live, real_time):
    live.env["SHELL"] = shutil.which("bash")
    live.start("--mock-gpus", 8)
    return live


def test_ordinary_commands(node):
    assert compare.problems(node, ordinary.CASES, at_once=6) == {}


def test_each_entry_of_the_table_is_shown_by_a_command():
    shown = {entry for cases in (ordinary.CASES, launchers.CASES) for case in cases.values() for entry in case.entries}
    assert sorted(table.entries()) == sorted(shown | LEFT_TO_OTHER_TESTS)


def test_the_comparison_notices_each_kind_of_difference(node):
    cases = {
        "status": ordinary.line('[ -z "$GPUCO_JOB_ID" ]'),
        "output": ordinary.line("echo $GPUCO_JOB_ID"),
        "file": ordinary.line("echo $GPUCO_JOB_ID > id.txt"),
        "mode": ordinary.line('touch a; [ -z "$GPUCO_JOB_ID" ] || chmod +x a'),
        "unlisted variable": ordinary.line("true", options=("--env", "OTHER=1")),
        "listed variable": ordinary.line("true", options=("--env", "MASTER_PORT=1")),
        "unlisted row": replace(ordinary.CASES["a test for a terminal"], row="Colours"),
    }
    assert compare.problems(node, cases, at_once=4).keys() == cases.keys()
