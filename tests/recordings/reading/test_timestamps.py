import datetime
import math

import pytest

from gpuco.recordings.reading.timestamps import DateLines, parse_timestamp

MAY_7, JULY_5 = (
    datetime.datetime(2026, *day, 13, 5, tzinfo=datetime.timezone.utc).timestamp() for day in [(5, 7), (7, 5)]
)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2026-05-07T13:05:09,25Z", MAY_7 + 9.25),
        ("2026-05-07T15:05:00+02:00", MAY_7),
        ("2026-05-07 15:05:00 +0200 CEST", MAY_7),
        ("20260507 13:05", MAY_7),
        ("Thu May  7 13:05:09 CEST 2026", MAY_7 + 9),
        ("Thu 07 May 2026 01:05:00 PM EST", MAY_7),
        ("May 7, 2026 at 13:05 PM", MAY_7),
        ("13:05:00 - 7 May 2026", MAY_7),
        ("12:05 am", 300),
        ("12:05 pm", 12 * 3600 + 300),
        ("25:00:01", 25 * 3600 + 1),
        ("05:09,5", 309.5),
        ("1778159100250", MAY_7 + 0.25),
    ],
)
def test_an_unambiguous_timestamp_has_one_value(text, seconds):
    assert parse_timestamp(text) == (seconds, seconds)


@pytest.mark.parametrize("text", ["05/07/26 1:05 PM", "05.07.2026, 13:05", "13:05 05-07-2026"])
def test_an_ambiguous_date_is_read_in_both_orders(text):
    assert parse_timestamp(text) == (MAY_7, JULY_5)


@pytest.mark.parametrize(
    "line", ["3/10 00:05", "00:12 left", "Mon 12:30", "12:30 5", "10 11 12", "535.104.05", "2026-05-07 13:05:00 INFO"]
)
def test_noise_is_not_a_date(line):
    assert not DateLines().accept(line)
    assert math.isnan(parse_timestamp(line)[0])


def test_the_date_and_the_time_may_be_on_two_lines():
    lines = DateLines()
    assert [lines.accept("Thu 05/07/2026\n"), lines.accept("01:05 PM\n")] == [True, True]
    assert parse_timestamp(lines.current) == (MAY_7, JULY_5)
