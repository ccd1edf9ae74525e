"""How many slices a run gets."""

import random

import pytest

from gpuco.attempt.verdict import MAX_SLICES, after_slice
from gpuco.model.job import Job, Kind, Request

LONG = 7 * MAX_SLICES


def slices_given(progress_in, **request):
    job = Job(1, "a", Kind("ada", "/", "train"), 0.0, Request(time_limit_s=3600, requeue_at_limit=True, **request))
    for number in range(1, LONG):
        state, _, job = after_slice(job, *progress_in(number))
        if state != "queued":
            return number
    return LONG


@pytest.mark.parametrize(
    "progress_in",
    [
        lambda number: (number, LONG),
        lambda number: (number // 50, None),
        lambda number: (20, 20 * (LONG - number + 1)),
    ],
    ids=["a count", "an epoch in fifty slices", "a bar over what is left"],
)
def test_a_run_that_gets_further_is_never_ended(progress_in):
    assert slices_given(progress_in) == LONG


@pytest.mark.parametrize("progress", [(None, None), (20, 60)])
def test_progress_takes_no_slice_from_a_run(progress):
    assert slices_given(lambda _: progress) == MAX_SLICES


def test_a_run_that_starts_afresh_each_time_ends_though_its_pace_varies():
    dice = random.Random(0)
    assert MAX_SLICES <= slices_given(lambda _: (round(dice.gauss(500, 5)), 9000)) < 5 * MAX_SLICES


def test_an_estimate_gives_a_silent_run_more():
    assert slices_given(lambda _: (None, None), estimate_s=200 * 3600) == 600
