import time
from datetime import datetime

import pytest

from gpuco.common.calendar import weeks_later
from gpuco.queue.store import Store
from gpuco.queue.store.ledger import Entry, Ledger, entry_of
from gpuco.queue.store.schema import open_database
from gpuco.schedule.state.accounts import Span


@pytest.fixture(autouse=True)
def _in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def at(text):
    return datetime.fromisoformat(f"2031-{text}").timestamp()


def test_any_calendar_period_is_exact_before_and_after_days_are_summed(tmp_path):
    ledger = Ledger(open_database(str(tmp_path / "db")))
    runs = [("02-27 12:00", "03-02 06:00"), ("03-30 00:00", "03-31 00:00"), ("03-31 23:00", "04-01 02:00")]
    runs += [(f"03-31 {hour:02}:00", f"03-31 {hour:02}:30") for hour in range(10)]
    ledger.add(entry_of(Span("u0", "ada", at(since), 1.0, 1.0, 1), at(until)) for since, until in runs)

    def hours():
        periods = (("02-01", "03-01"), ("03-01", "04-01"), ("04-01", "05-01"), ("03-30", "03-31"))
        return [sum(row["gpu_s"] for row in ledger.totals(*map(at, each))) / 3600 for each in periods]

    expected = [36, 30 + 23 + 1 + 5, 2, 23]  # the clocks go forward on March 30
    assert hours() == pytest.approx(expected)
    for _ in range(9):
        ledger.sum_up_a_day(at("06-01"))
    assert hours() == pytest.approx(expected)
    assert ledger._value("SELECT count(*) FROM ledger") == 4


def test_a_database_from_a_backup_gives_new_rows_ids_that_the_head_has_not_seen(tmp_path):
    def add_row(store, when):
        with store.transaction:
            store.unsent_rows.skip_ids(at(when))  # as an agent does at its start
            store.ledger.add([entry_of(Span("u0", "ada", at(when) - 60, 1.0, 1.0, 1), at(when))])

    store, backup = (Store(open_database(str(tmp_path / name))) for name in ("db", "backup"))
    with store.transaction:
        store.unsent_rows.begin("head", at("03-01"))
    store.database.backup(backup.database)
    add_row(store, "03-02")
    ((confirmed, _),) = store.unsent_rows.after(0, 9)
    add_row(backup, "03-03")
    assert [row[0] for _, row in backup.unsent_rows.after(confirmed, 9)] == [at("03-03")]


def test_a_node_that_returns_sends_no_sums_of_what_its_head_has_had(tmp_path):
    store = Store(open_database(str(tmp_path / "db")))

    def use_an_hour(when):
        store.ledger.add([entry_of(Span("u0", "ada", at(when), 1.0, 1.0, 1), at(when) + 3600)])

    def hours_to_send():
        return sum(Entry(*row).gpu_s for _, row in store.unsent_rows.after(0, 9)) / 3600

    store.unsent_rows.begin("head", at("03-01"))
    use_an_hour("03-01 08:00")
    store.unsent_rows.end(at("03-01 12:00"))
    use_an_hour("03-02 08:00")
    for _ in range(2):
        store.ledger.sum_up_a_day(at("06-01"))
    assert hours_to_send() == 1
    for head in ("head", "another head"):
        store.unsent_rows.begin(head, at("06-01"))
        assert hours_to_send() == 2


def test_a_weekly_time_stays_the_same_on_the_clock():
    assert weeks_later(at("03-25 14:00"), 1) == at("04-01 14:00")
