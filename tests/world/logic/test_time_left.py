"""The time left that `show` gives, from what a job prints."""

import pytest

QUIET = "train prints=0 work=inf"


def printing(world, job, lines, every_s):
    for line in lines:
        world.run_for(every_s)
        world.run_of(job).print(line)
    world.run_for(2)


def left_of(world, job):
    """Its source, its seconds, and the seconds until the job's expected end."""
    view = world.show(job)
    return view["work_left"]["source"], view["work_left"]["seconds"], view["expected_end_at"] - view["now"]


def about(seconds, source):
    return (source, pytest.approx(seconds, rel=0.1), pytest.approx(seconds, rel=0.1))


@pytest.mark.parametrize(
    "lines",
    [
        ["Namespace(epochs=40, lr=0.1)", *(f"Epoch {n}/40 loss=0.5" for n in (1, 2, 3, 4))],
        [f"   {n}/40   4.1G   0.9   640: 0% ──────── 0/20 1.1it/s" for n in (2, 3, 4, 5)],
        [f"Epoch(train) [{n}][30/30]  eta: 0:03:{20 - 5 * n:02}  loss: 1.0" for n in (3, 4)],
        [f"events INFO:  eta: 0:03:{20 - 5 * n:02}  iter: {20 * n}  total_loss: 1.0" for n in (3, 4)],
    ],
    ids=["namespace", "yolo", "mmengine", "detectron2"],
)
def test_kinds_of_output(world, lines):
    printing(world, job := world.submit(f"-- {QUIET}"), lines, every_s=5)
    assert left_of(world, job) == about(180, "progress")


@pytest.mark.parametrize("heading", ["wandb: Agent Starting Run: abc with config:", "seed 7"])
def test_five_runs_in_one_job_keep_its_estimate(world, heading):
    job = world.submit(f"--estimate 150s -- {QUIET}")
    started_at = world.show(job)["started_at"]
    for _ in range(2):
        for lines in (
            [heading, "Epoch 1/5 loss=0.5", "Epoch 2/5 loss=0.5"],
            [f"Epoch {n}/5 loss=0.5" for n in (3, 4, 5)],
        ):
            printing(world, job, lines, every_s=5)
            assert left_of(world, job) == about(started_at + 150 - world.show(job)["now"], "estimate")
