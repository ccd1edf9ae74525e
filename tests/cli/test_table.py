import pytest

from gpuco.cli import output, table

HEADERS = ("id", "name", "reason")
ROWS = [(1, "a name of some length", "waiting for two more GPUs"), (20, "訓練", None)]


@pytest.fixture
def printed(monkeypatch, capsys):
    def printed(columns, **options):
        monkeypatch.setenv("NO_COLOR", "1")
        monkeypatch.setenv("COLUMNS", str(columns or 10))
        for module in (output, table):
            monkeypatch.setattr(module, "is_terminal", lambda: columns is not None)
        table.print_table(HEADERS, ROWS, **options)
        return capsys.readouterr().out.splitlines()

    return printed


def test_a_pipe_gets_whole_rows_and_wide_characters_stay_aligned(printed):
    assert printed(None, wrapping=("reason",)) == [
        "ID  NAME                   REASON",
        "1   a name of some length  waiting for two more GPUs",
        "20  訓練                   -",
    ]


def test_a_column_wraps_on_a_narrow_terminal(printed):
    assert printed(43, wrapping=("reason",))[1:3] == [
        "1   a name of some length  waiting for two",
        " " * 27 + "more GPUs",
    ]


def test_the_last_column_moves_before_another_is_cut(printed):
    assert printed(18, cut=("name",), last_may_move=True)[:3] == [
        "ID  NAME",
        "1   a name …length",
        "    waiting for two more GPUs",
    ]


def test_a_table_that_cannot_fit_drops_optional_columns_or_else_is_split(printed):
    assert printed(30, optional=("name",))[:2] == ["ID  REASON", "1   waiting for two more GPUs"]
    assert [line for line in printed(30) if not line[:1].isdigit()] == ["ID  NAME", "", "ID  REASON"]
