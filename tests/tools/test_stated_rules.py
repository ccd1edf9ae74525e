"""The rules that the reference takes from docstrings follow the code."""

import pytest
from textual.binding import Binding

from gpuco.cli.inspect.results import listing
from gpuco.executor import slot
from gpuco.recordings.reading import table_builder
from gpuco.tui.screens import dashboard
from tools.reference.meanings import IncompleteError
from tools.reference.stated_rules import rules_at
from tools.reference.topics import slurm, top

WHEN_A_WORKER_ENDS = "executor.slot:Slot._hand_out_calls"


def test_a_constant_in_a_rule_gives_its_present_value(monkeypatch):
    monkeypatch.setattr(slot, "TURN_IN_SETUPS", 7)
    assert "7 times" in rules_at(WHEN_A_WORKER_ENDS)


def test_a_number_below_one_is_a_share(monkeypatch):
    monkeypatch.setattr(table_builder, "MOST_LOST", 0.37)
    assert "37%" in rules_at("recordings.reading.table_builder")


def test_a_text_keeps_the_backticks_of_its_name(monkeypatch):
    monkeypatch.setattr(listing, "SLOWED", "lost_pct")
    assert "`lost_pct`" in rules_at("cli.inspect.results.listing:print_csv")


def test_a_rule_whose_constant_is_gone_is_refused(monkeypatch):
    monkeypatch.delattr(slot, "TURN_IN_SETUPS")
    with pytest.raises(IncompleteError, match="TURN_IN_SETUPS"):
        rules_at(WHEN_A_WORKER_ENDS)


def test_a_key_of_top_without_its_words_is_refused(monkeypatch):
    monkeypatch.setattr(dashboard, "KEYS", [Binding("z", "zoom")])
    with pytest.raises(IncompleteError, match="key z"):
        top.page()


def test_a_difference_from_slurm_without_its_words_is_refused():
    with pytest.raises(IncompleteError, match="differs_new"):
        list(slurm.differences("# What differs\n\ndiffers_new() { true; }\n"))
