"""Which cards a job gets, and what it is told of them."""

import os
from unittest import mock


def submit(world, options="", status=0, **variables):
    with mock.patch.dict(os.environ, variables):
        return world.gpuco(f"submit {options} -- train work=2", status=status)


def given(world, names, options="", **variables):
    """Return what a job finds in these variables."""
    (job,) = submit(world, options, **variables).ids
    assert world.wait(job)["state"] == "done"
    return [world.run_of(job).environment[name] for name in names.split()]


def test_a_job_keeps_to_its_submitters_visible_cards_and_submit_says_so(world):
    world.start(cards=4)
    name, visible = "CUDA_VISIBLE_DEVICES", {"CUDA_VISIBLE_DEVICES": "2,3"}
    assert "keeps to GPU 2-3" in submit(world, **visible).err
    assert given(world, name, **visible) in (["2"], ["3"])
    assert given(world, name, "--gpus all", **visible) == ["2,3"]
    assert given(world, name, CUDA_VISIBLE_DEVICES=world.node.cards[1].uuid) == ["1"]
    assert "leaves it 2" in submit(world, "--gpus 3", status=2, **visible).err
    assert "--on takes the place" in submit(world, "--on 0", **visible).err
    assert "names no card" in submit(world, CUDA_VISIBLE_DEVICES="9").err


def test_a_job_passes_on_neither_its_cards_nor_its_limits(world):
    parent = world.run_of(world.submit("--gpus 0.5 -- tune work=5")).environment
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" in parent
    assert given(world, "CUDA_VISIBLE_DEVICES", "--gpus 2", **parent) == ["0,1"]
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in world.run_of(2).environment


def test_container_runtimes_and_frameworks_are_told_what_the_job_has(world):
    assert given(world, "NVIDIA_VISIBLE_DEVICES", "--on 1", NVIDIA_VISIBLE_DEVICES="all") == [world.node.cards[1].uuid]
    names = "XLA_PYTHON_CLIENT_MEM_FRACTION TF_FORCE_GPU_ALLOW_GROWTH"
    assert given(world, names, "--gpus 0.5") == ["0.457", "true"]
    assert given(world, names, "--vram 4G", **dict.fromkeys(names.split(), "0")) == ["0", "0"]
