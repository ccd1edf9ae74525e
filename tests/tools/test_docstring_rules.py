"""A rule in the reference is the end of a docstring, with the present values of the constants that it names."""

import pytest

from tools.reference.docstring_rules import rule_of
from tools.reference.meanings import IncompleteError

MOST_ROWS, MOST_LOST = 5000, 0.1


def with_a_list():
    """For those who read the code.

    - Up to `MOST_ROWS` rows, of which
      `MOST_LOST` may be lost.
    """


def without_a_rule():
    """For those who read the code."""


def with_a_renamed_constant():
    """For those who read the code.

    Up to `MAX_ROWS` rows.
    """


def test_constants_are_filled_in_and_lists_are_joined():
    assert rule_of(with_a_list, with_a_list).split("\n") == ["- Up to 5,000 rows, of which 10% may be lost."] * 2


@pytest.mark.parametrize("code", [without_a_rule, with_a_renamed_constant])
def test_a_rule_that_is_missing_or_stale_is_refused(code):
    with pytest.raises(IncompleteError):
        rule_of(code)
