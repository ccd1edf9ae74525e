"""Launchers by hand and through the queue differ only as docs/concepts/differences.md says."""

import shutil

import pytest

from tests.support.differences import compare, launchers


@pytest.mark.parametrize("name", launchers.CASES)
def test_a_launcher(node, name):
    node.env["SHELL"] = shutil.which("bash")
    assert compare.problems(node, {name: launchers.CASES[name]}, at_once=1) == {}
