"""A plan among thousands of windows does as little work as one among a few."""

import math
import random

import pytest

from gpuco.common.units import DAY_S
from gpuco.model.advance_reservation import AdvanceReservation, Window, Windows
from gpuco.schedule import cycle, events
from tests.support.rig import Rig

WEEK_S = 7 * DAY_S
EVERY_S, LENGTH_S = WEEK_S / 200, 600


def booked_up(numbers):
    """Return two cards with a weekly reservation for each number. The first has begun."""
    rig, windows = Rig(2), []
    for number in numbers:
        starts_at = rig.now + number * EVERY_S
        weekly = AdvanceReservation(number, ("u0", "u1"), starts_at, starts_at + LENGTH_S, is_weekly=True)
        windows += (Window(weekly, starts_at + week * WEEK_S, weekly.ends_at + week * WEEK_S) for week in range(9))
    rig.send(events.ReservationsChanged(tuple(windows)))
    return rig


@pytest.fixture
def evaluated(monkeypatch):
    jobs, evaluate = [], cycle.evaluate
    monkeypatch.setattr(cycle, "evaluate", lambda snapshot, job: jobs.append(job) or evaluate(snapshot, job))
    return jobs


def test_jobs_that_fit_no_gap_cost_one_cycle_and_are_given_no_start(evaluated):
    rig = booked_up(range(200))
    rig.submit(*["long"] * 200, time_limit_s=EVERY_S)
    evaluated.clear()
    assert (rig.core.plan.slots, len(evaluated)) == ({}, 1)


def test_a_plan_goes_straight_to_the_gap_that_is_long_enough(evaluated):
    rig = booked_up(number for number in range(200) if number != 150)
    long, short = rig.submit(time_limit_s=EVERY_S), rig.submit(time_limit_s=60)
    evaluated.clear()
    starts_s = [rig.core.plan.slots[job].start_at - rig.now for job in (short, long)]
    assert starts_s == [LENGTH_S, 149 * EVERY_S + LENGTH_S]
    assert len(evaluated) < 10


@pytest.mark.parametrize("seed", range(20))
def test_the_index_agrees_with_a_search_of_every_window(seed):
    rng, listed = random.Random(seed), []
    for number in range(30):
        starts_at = rng.randrange(1000)
        times = starts_at, starts_at + rng.choice([1, 10, 80])
        booked = AdvanceReservation(number, tuple(rng.sample("abc", 2)), *times, ends_jobs=rng.random() < 0.5)
        listed.append(Window(booked, *times, frozenset(rng.sample(["ada", "bob", "eve"], 1))))
    listed.sort(key=lambda window: window.starts_at)
    closing = [each for each in listed if "ada" not in each.users and "a" in each.reservation.uuids]
    windows = Windows(listed)
    for now in range(0, 1100, 7):
        coming = [each for each in closing if each.ends_at > now]
        assert list(windows.against("ada", ["a"]).after(now)) == coming
        assert list(windows.against("ada", ["a"], True).after(now)) == [w for w in coming if w.reservation.ends_jobs]
        assert list(windows.open_at(now)) == [each for each in listed if each.starts_at <= now < each.ends_at]
        assert windows.next_end_at(now) == min((w.ends_at for w in listed if w.ends_at > now), default=math.inf)
        ends_at = (each.ends_at for each in coming)
        gaps_at = (at for at in ends_at if not any(w.starts_at < at + 40 and w.ends_at > at for w in closing))
        assert windows.against("ada", ["a"]).next_gap_at(now, 40) == min(gaps_at, default=math.inf)
