"""A number that could be minutes, days or a time of day needs its unit."""

from datetime import timedelta
from pathlib import Path

import pytest

from gpuco.client import api_options
from gpuco.common.errors import InputError


def test_a_bare_number_is_refused_with_the_spellings_that_work(world):
    job = world.wait(world.submit("-- train work=1"))["id"]
    world.run_for(60)
    Path("long.py").write_text("#gpuco --time 60\n")
    Path("p.toml").write_text('[steps.a]\ncommand = "train"\nestimate = 60\n')
    durations = (
        *(f"submit {option} 60 -- train" for option in ("--time", "--estimate", "--cluster --move-after")),
        *("submit -- train long.py", "pipeline check p.toml", f"edit {job} --time 60", "run --time 60 -- train"),
        *("clean --older-than 60", "reserve --maintenance --for 60", "simulate --history 60", "record --duration 60"),
        *(f"{command} --since 60" for command in ("history", "stats", "report")),
    )
    for line in durations:
        assert "60s, 60m, 60h or 60d" in world.gpuco(line, status=2).err, line
    times = {"22": "22:00 for a time of day, or +22s", "2230": "22:30", "0": "0:00", "+22": "Write +22s", "90": "+90m"}
    for typed, spelling in times.items():
        assert spelling in world.gpuco(f"submit --at {typed} -- train", status=2).err
    assert "17:00" in world.gpuco("reserve --maintenance --until 17", status=2).err
    assert world.gpuco("clean --json --older-than 0").json["removed"] == [job]


def test_pythons_numbers_are_seconds():
    given = {"time": 60, "estimate": 1.5, "move_after": 0, "at": 22}
    assert api_options.parse(given) == pytest.approx(given, abs=0.001)
    assert api_options.parse({"time": timedelta(hours=1)}) == {"time": 3600}
    with pytest.raises(InputError, match="60s, 60m"):
        api_options.parse({"time": "60"})
