"""What `submit` gives a job, and what it refuses."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("flags", "visible"), [("--gpus 0", ""), ("--gpus all", "0,1,2,3"), ("--on 1,3", "1,3"), ("--on 2,3 --gpus 1", "2")]
)
def test_a_job_sees_the_cards_it_asked_for(world, flags, visible):
    world.start(cards=4)
    view = world.wait(job := world.submit(f"{flags} -- train work=1"))
    assert world.run_of(job).environment["CUDA_VISIBLE_DEVICES"] == visible
    assert (view["state"], ",".join(map(str, view["gpus"]))) == ("done", visible)


def test_what_can_never_run_is_refused_at_once(world):
    Path("train.py").touch()
    refusals = {
        "no program 'pyhton'": "-- pyhton",
        "add --shell": "-- 'echo a && echo b'",
        "not executable": "-- ./train.py",
        "this node has 2": "--gpus 3 -- train",
        "has 11.5 GiB in all": "--vram 12G -- train",
        "no GPU 5": "--on 5 -- train",
        "at least as many cards": "--on 1 --gpus 2 -- train",
        "cannot apply": "--gpus 0 --vram 1G -- train",
        "longer than zero": "--time 0 -- train",
        "not a whole number from -1000000 to 1000000": f"--priority {'9' * 30} -- train",
        "no command": "--",
    }
    for expected, line in refusals.items():
        result = world.gpuco(f"submit {line}", status=2)
        assert (expected in result.err, result.out) == (True, ""), result.err
    assert world.gpuco("queue --all --json").json == []
