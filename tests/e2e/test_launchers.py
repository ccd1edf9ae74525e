"""Stand-ins for DeepSpeed and Docker, started in each way that gpuco has to reach."""

import pytest

pytestmark = pytest.mark.usefixtures("real_time")


def program(folder, name, code):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{code}\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_deepspeed_gets_its_jobs_card_and_port_from_a_command_a_line_and_a_script(agent):
    for name in ("base", "activated"):
        program(agent.work / name, "deepspeed", f'echo {name} $CUDA_VISIBLE_DEVICES "$@" | sed "s/$GPUCO_PORT/PORT/"')
    agent.env["PATH"] = f"{agent.work}/base:{agent.env['PATH']}"
    (agent.work / "plain.sh").write_text("nice deepspeed --num_gpus 1 a.py")
    (agent.work / "activates.sh").write_text("PATH=$PWD/activated:$PATH\ndeepspeed --num_gpus 1 a.py")
    (agent.work / "greedy.sh").write_text("deepspeed --num_gpus $(echo 8) a.py")
    commands = [
        ("base", "--", "deepspeed", "--num_gpus=1", "a.py"),
        ("activated", "--shell", "--", "true && activated/deepspeed --num_gpus 1 a.py | cat"),
        ("base", "--", "sh", "plain.sh"),
        ("activated", "--", "bash", "activates.sh"),
    ]
    jobs = [agent.submit("--on", 1, *words) for _, *words in commands]
    greedy = agent.submit("--", "sh", "greedy.sh")
    agent.run("wait", *jobs)
    assert [agent.log(job) for job in jobs] == [f"{name} 1 --master_port PORT a.py\n" for name, *_ in commands]
    assert (agent.ended(greedy)["state"], "Submit it with --gpus 8" in agent.log(greedy)) == ("failed", True)


def test_a_snaps_docker_writes_its_containers_id_outside_tmp(agent):
    (agent.work / "docker").symlink_to(program(agent.work / "bin", "snap", 'echo "$2"'))
    job = agent.submit("--", "env", "A=1", "./docker", "run", "image", env={"HOME": str(agent.work)})
    agent.run("wait", job)
    assert agent.log(job).startswith(f"--cidfile={agent.work}/snap/docker/common/gpuco-")
