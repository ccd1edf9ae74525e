"""The pages that come from docstrings refuse a variable, a check or a rule that has no text."""

import pytest

from gpuco.selftest import checks as all_checks
from tools.reference.meanings import IncompleteError
from tools.reference.stated_rules import rules_at
from tools.reference.topics import checks, variables


def test_a_variable_that_is_neither_listed_nor_internal_is_refused(monkeypatch):
    used = variables.used_in_source()
    assert {"GPUCO_HOME", "GPUCO_SLURM_PYTHON"} <= used
    monkeypatch.setattr(variables, "used_in_source", lambda: used | {"GPUCO_NOVELTY"})
    with pytest.raises(IncompleteError, match=r"^GPUCO_NOVELTY is not explained"):
        variables.page()


def test_a_check_that_does_not_say_when_it_passes_is_refused(monkeypatch):
    monkeypatch.setattr(all_checks, "OTHERS", (all_checks.Check("novelty", "A novelty", lambda bench: ""),))
    with pytest.raises(IncompleteError, match="novelty"):
        checks.page()


def test_a_docstring_without_a_rule_is_refused():
    with pytest.raises(IncompleteError, match="states no rule"):
        rules_at("common.limits")


def test_lists_that_meet_become_one_with_an_item_on_each_line():
    lines = rules_at("selftest.choice", "selftest.cleanup").splitlines()
    assert len(lines) > 2
    assert all(line.startswith("- ") for line in lines)
