"""The first days of the lab's month. `make test-month` runs all of it."""

import ast
from pathlib import Path

from tests.world.month import judge, life


def test_no_rule_is_broken_and_the_accounts_are_true():
    with life.lived(days=1.0, seed=0) as month:
        verdict = judge.verdict_on(month)
    assert verdict.problems == []
    assert verdict.accounts[0].true_h > 50
    assert all(verdict.at_a_limit.values())


def test_the_judge_imports_nothing_from_gpuco():
    imports = (node for node in ast.parse(Path(judge.__file__).read_text()).body if isinstance(node, ast.ImportFrom))
    assert {node.module for node in imports} == {"datetime", "typing", "tests.world.fakes", "tests.world.oracle"}
