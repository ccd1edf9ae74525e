"""Work that is left to a daemon would outlive its job, which would be done before it."""

import os
import shlex

import pytest

from gpuco.client.submission import Submission
from gpuco.common.errors import InputError

TRAIN = "python train.py"
DETACHED = [
    f"tmux new -d '{TRAIN}'",
    f"tmux -L lab new-session -s exp -d '{TRAIN}'",
    f"tmux new -ds exp {TRAIN}",
    f"tmux new-window -t lab '{TRAIN}'",
    f"tmux send-keys -t lab '{TRAIN}' Enter",
    f"screen -dmS exp {TRAIN}",
    f"screen -L -Logfile exp.log -S exp -d -m {TRAIN}",
    f"screen -S exp -p 0 -X stuff '{TRAIN}\n'",
    f"systemd-run --user {TRAIN}",
    f"sudo /usr/bin/systemd-run --uid 1000 -p MemoryMax=8G {TRAIN}",
    "at -f train.sh now",
    f"docker run -itd --name exp image {TRAIN}",
    f"nohup podman container run --detach image {TRAIN}",
    f"docker exec -d lab {TRAIN}",
    "docker compose -f lab.yaml up train -d",
]


def submit(tmp_path, argv):
    Submission(os.environb, str(tmp_path), checks_programs=False).add(argv)


@pytest.mark.parametrize("line", DETACHED)
def test_it_is_refused_as_a_command_in_a_line_of_shell_and_in_a_script(tmp_path, line):
    (tmp_path / "run.sh").write_text(f"#!/bin/bash\nset -e\n{line}\necho started\n")
    for argv in (shlex.split(line), ["bash", "-c", f"python prepare.py && {line}"], ["./run.sh"], ["sh", "run.sh"]):
        with pytest.raises(InputError, match="leaves the work to a daemon") as refusal:
            submit(tmp_path, argv)
        assert ("line 3 of" in str(refusal.value)) == argv[-1].endswith("run.sh")


@pytest.mark.parametrize(
    "line",
    [
        f'for seed in 1 2; do tmux new -d "{TRAIN} $seed"; sleep 5; done; tmux ls',
        f'while read lr; do screen -dm {TRAIN} "$lr"; done < rates.txt',
        f'id=$(docker run -d image {TRAIN}); echo "$id"',
        f"echo '{TRAIN}' | batch",
        f"tmux new -d -s exp; tmux send -t exp '{TRAIN}' C-m || exit 1",
    ],
)
def test_it_is_refused_in_loops_and_before_mere_messages(tmp_path, line):
    with pytest.raises(InputError, match="leaves the work to a daemon"):
        submit(tmp_path, ["bash", "-c", line])


@pytest.mark.parametrize(
    "line",
    [
        f"tmux new -d 'tensorboard --logdir runs'; {TRAIN}",
        f"docker run -d --name db redis && {TRAIN}; docker stop db",
        f"docker wait $(docker run -d image {TRAIN})",
        f'id=$(docker run -d image {TRAIN}); docker logs -f "$id"',
        f"tmux new -d '{TRAIN}; tmux wait-for -S end' \\; wait-for end",
        f"tmux new -d -s exp '{TRAIN}'; while tmux has-session -t exp; do sleep 5; done",
        f"screen -dm {TRAIN}; until [ -e result.json ]; do sleep 5; done",
        f"screen -dm {TRAIN}; sleep 8h",
        f'if [ -z "$1" ]; then {TRAIN}; else tmux new -d "{TRAIN}"; fi',
        f"case $1 in '') {TRAIN};; board) tmux new -d tensorboard;; esac",
        f"{TRAIN}; tmux display-message done; tmux kill-session -t board",
        f"{TRAIN}; screen -S board -X quit",
        f"screen -DmS exp {TRAIN} -d",
        f"systemd-run --user --scope {TRAIN}",
        f"systemd-run --user --wait {TRAIN}",
        f"docker run --rm image {TRAIN} -d data",
        f"echo 'tmux new -d {TRAIN}'",
        f"cat > later.sh <<END\ntmux new -d '{TRAIN}'\nEND",
        f"{TRAIN} --mode batch at -d",
        "command -v systemd-run",
        "./batch data",
        "tools/at noon",
        f"batch() {{ {TRAIN} --size $1; }}; batch 32",
    ],
)
def test_a_command_that_does_its_own_work_or_waits_is_accepted(tmp_path, line):
    submit(tmp_path, ["bash", "-c", line])
