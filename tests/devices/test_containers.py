import shlex

import pytest

from gpuco.client.programs.containers import ContainerRun
from gpuco.devices.containers import card_options, kept_options

OWN = "--gpus '\"device=A,B\"'"
BY_CDI = "--device=nvidia.com/gpu=A --device=nvidia.com/gpu=B"
FROM_ZERO = "--env=CUDA_VISIBLE_DEVICES=0,1"


@pytest.mark.parametrize(
    ("typed", "options"),
    [
        ("docker run --gpus all", OWN),
        ("sudo -u root docker -H x container run -it --gpus=2 -v a:b", f"--env=PYTHONUNBUFFERED=1 -i -v a:b {OWN}"),
        ("docker run --gpus all,capabilities=utility", f"{OWN},capabilities=utility"),
        (
            "docker run --runtime nvidia -eNVIDIA_VISIBLE_DEVICES=all",
            "--runtime nvidia --env=NVIDIA_VISIBLE_DEVICES=A,B",
        ),
        ("docker run --gpus all -ie CUDA_VISIBLE_DEVICES", f"-i {OWN} {FROM_ZERO}"),
        ("docker run --gpus all -e CUDA_VISIBLE_DEVICES=", f"{OWN} --env=CUDA_VISIBLE_DEVICES="),
        ("docker run --gpus all --env-file f", f"--env-file f {OWN} --env=NVIDIA_VISIBLE_DEVICES=A,B {FROM_ZERO}"),
        (
            "docker run --privileged --gpus 1",
            f"--privileged {OWN} --env=CUDA_VISIBLE_DEVICES=2,3 --env=CUDA_DEVICE_ORDER=PCI_BUS_ID",
        ),
        ("docker run --device /dev/nvidia0 --gpus 1", f"--device /dev/nvidia0 {OWN} --env=CUDA_VISIBLE_DEVICES=A,B"),
        ("podman run --device nvidia.com/gpu=all --env-host", f"--env-host {BY_CDI} {FROM_ZERO}"),
        ("env A=1 nice -n 5 podman run --rm --gpus all", f"--rm {BY_CDI}"),
    ],
)
def test_a_container_gets_its_jobs_cards_and_its_own_command_is_left_alone(typed, options):
    run = ContainerRun.parse([*shlex.split(typed), "image", "train", "--gpus", "8", "-d"])
    assert [*kept_options(run, has_terminal=False), *card_options(run, ["A", "B"], "2,3")] == shlex.split(options)
    assert (run.rest, run.has("-d")) == (["image", "train", "--gpus", "8", "-d"], False)


def test_a_cpu_jobs_container_gets_no_card():
    run = ContainerRun.parse(["docker", "run", "--gpus", "all", "x"])
    assert card_options(run, [], "") == ["--env=NVIDIA_VISIBLE_DEVICES=void"]


def test_a_container_in_a_terminal_keeps_it():
    assert kept_options(ContainerRun.parse(["docker", "run", "-it", "x"]), has_terminal=True) == ["-i", "-t"]


def test_the_engine_is_told_to_kill_as_the_same_user_but_not_behind_a_lock():
    run = ContainerRun.parse(shlex.split("flock lock sudo -E env A=1 docker -H x run image"))
    assert run.engine == shlex.split("sudo -E env A=1 docker -H x")


@pytest.mark.parametrize("typed", ["docker", "sudo", "docker build .", "docker exec x run", "python docker run"])
def test_other_commands_are_no_containers(typed):
    assert ContainerRun.parse(typed.split()) is None
