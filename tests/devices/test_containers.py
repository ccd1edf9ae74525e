import shlex

import pytest

from gpuco.devices.containers import ContainerRun

OWN = '"device=A,B"'


@pytest.mark.parametrize(
    ("typed", "options"),
    [
        ("docker run --gpus all image", ["--gpus", OWN]),
        ("sudo docker -H x container run -it --gpus=2 -v a:b image", ["-it", "-v", "a:b", "--gpus", OWN]),
        ("docker run --gpus all,capabilities=utility image", ["--gpus", f"{OWN},capabilities=utility"]),
        (
            "docker run --runtime nvidia -eNVIDIA_VISIBLE_DEVICES=all image",
            ["--runtime", "nvidia", "--env=NVIDIA_VISIBLE_DEVICES=A,B"],
        ),
        ("docker run --gpus all -e CUDA_VISIBLE_DEVICES image", ["--gpus", OWN, "--env=CUDA_VISIBLE_DEVICES=A,B"]),
        ("docker run --privileged --gpus 1 image", ["--privileged", "--gpus", OWN, "--env=CUDA_VISIBLE_DEVICES=A,B"]),
        ("podman run --device nvidia.com/gpu=all image", ["--device=nvidia.com/gpu=A", "--device=nvidia.com/gpu=B"]),
        (
            "env A=1 podman run --rm --gpus all image",
            ["--rm", "--device=nvidia.com/gpu=A", "--device=nvidia.com/gpu=B"],
        ),
    ],
)
def test_a_container_gets_its_jobs_cards_and_its_own_command_is_left_alone(typed, options):
    run = ContainerRun.parse([*shlex.split(typed), "train", "--gpus", "8", "-d"])
    assert ([word for part in run.narrowed(["A", "B"]) for word in part], run.is_detached) == (options, False)
    assert run.rest == ("image", "train", "--gpus", "8", "-d")


def test_a_cpu_jobs_container_gets_no_card():
    assert ContainerRun.parse(["docker", "run", "--gpus", "all", "x"]).narrowed([]) == (
        [],
        ["--env=NVIDIA_VISIBLE_DEVICES=void"],
    )


@pytest.mark.parametrize("typed", ["docker", "sudo", "docker build .", "docker exec x run", "python docker run"])
def test_other_commands_are_no_containers(typed):
    assert ContainerRun.parse(typed.split()) is None
