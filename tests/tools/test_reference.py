"""The reference follows the code, and explains every key."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest

from gpuco.model.plain import Between, Count
from tools.reference import json_keys, settings
from tools.reference.markdown import table
from tools.reference.meanings import IncompleteError, meaning_of
from tools.reference.pages import FOLDER, generated_pages


class Base(TypedDict):
    inherited: int
    """Of the
    base."""


class Reply(Base):
    commented: int  # a comment is no meaning


@dataclass
class Bare:
    """The class's own docstring is not its field's."""

    key: int = 0


def test_the_pages_are_current():
    stale = [path.name for path, text in generated_pages().items() if path.read_text() != text]
    assert stale == [], "run `make generate`"


def test_the_index_lists_every_page():
    index = (FOLDER / "README.md").read_text()
    assert [page.name for page in FOLDER.glob("*.md") if f"]({page.name})" not in index] == ["README.md"]


def test_a_meaning_is_inherited():
    assert meaning_of(Reply, "inherited") == "Of the base."


@pytest.mark.parametrize(("cls", "key"), [(Reply, "commented"), (Bare, "key")])
def test_a_key_without_a_meaning_is_refused(cls, key):
    with pytest.raises(IncompleteError, match=f"{key} has no meaning"):
        meaning_of(cls, key)


def test_a_command_whose_json_is_not_described_is_refused(monkeypatch):
    monkeypatch.setattr(json_keys, "OUTPUTS", [each for each in json_keys.OUTPUTS if "doctor" not in each.commands])
    with pytest.raises(IncompleteError, match="doctor"):
        json_keys.page()


@pytest.mark.parametrize(
    ("hint", "words"),
    [
        (Annotated[float, Between(0.1, 1000)] | None, "number from 0.1 to 1000"),
        (tuple[Count, ...], "list of whole numbers, 0 or more"),
        (tuple[float, float, str], "list of (number or text)"),
        (dict[str, Literal["b", "a"]], 'table of (`"a"` or `"b"`)'),
    ],
)
def test_a_type_is_put_into_words(hint, words):
    assert settings.TOML.describe(hint) == words


def test_the_keys_that_a_lab_sets_are_marked():
    rows = re.findall(r"(?m)^\| `(\w+)` .* \| lab \|$", settings.config_page())
    assert {"policy", "live_code", "jobs", "max_gpus", "uplink_gbit_s", "group"} <= set(rows)
    assert {"admin", "grace_s", "budget_w", "free"}.isdisjoint(rows)


def test_a_table_drops_empty_columns_and_keeps_bars():
    assert table(("A", "B"), [("x|y", "")]) == "| A |\n|---|\n| x\\|y |"
