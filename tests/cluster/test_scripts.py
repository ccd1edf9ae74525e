"""sbatch scripts across nodes. tests/slurm compares many more with a real Slurm."""

import json
import sys

from gpuco.client.submission import CHANNEL_SECRET, capture
from tests.support.live import GPUCO, is_alive, until

WHO = "sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $GPUCO_NODE $SLURM_NODEID/$SLURM_NNODES $CUDA_VISIBLE_DEVICES'"


def submit(cluster, directives, body, *options):
    (cluster.head.work / "job.sbatch").write_text(f"#!/bin/bash\n#SBATCH -o out -e errors {directives}\n{body}\n")
    return cluster.head.run("submit", "--cpus", 1, *options, "job.sbatch").stdout.strip()


def ended(cluster, job):
    view = until(lambda: (view := cluster.show(job))["ended_at"] and view)
    until(lambda: not any(node.ask("queue") for node in cluster.nodes.values()))
    return view


def lines(cluster, name="out"):
    return path.read_text().splitlines() if (path := cluster.head.work / name).exists() else []


def test_a_script_runs_once_and_its_steps_on_the_nodes_with_the_submitted_code(cluster):
    work = cluster.head.work
    (work / "train.py").write_text("print('python as submitted')")
    (work / "task.sh").write_text('echo "shell as submitted"; test "$1" = "$SLURM_TMPDIR" -a -d "$1"')
    body = f"""
        set -e; mkdir once; env > variables
        srun {WHO} | sort
        for n in 1 2; do srun -N1 -n1 sh -c 'touch $GPUCO_NODE; until [ -e one -a -e two ]; do sleep 0.02; done' & done
        wait
        seq 100000 | srun -l -n2 wc -l | sort
        srun -n1 -w two {sys.executable} train.py
        srun -n1 -w two bash task.sh "$SLURM_TMPDIR"
        srun -n2 sh -c 'echo $PET_NODE_RANK/$PET_NNODES >&2; exit $((SLURM_PROCID * 5))' || echo $? ${{PET_NNODES-none}}
    """
    job = submit(cluster, "-w one,two --ntasks=4 --gpus-per-task=1", body, "--hold")
    for name in ("train.py", "task.sh"):
        (work / name).write_text("exit(1)")
    cluster.head.run("release", job)
    view = ended(cluster, job)
    assert lines(cluster) == [
        *("0/4 one 0/2 0", "1/4 one 0/2 1", "2/4 two 1/2 0", "3/4 two 1/2 1", "0: 100000", "1: 100000"),
        *("python as submitted", "shell as submitted", "5 none"),
    ], lines(cluster, "errors")
    assert sorted(lines(cluster, "errors")) == ["0/2", "1/2", "srun: error: task 1: Exited with exit code 5"]
    assert (view["state"], [part["exit_code"] for part in view["parts"]]) == ("done", [0, 0])
    assert not list(work.glob("*.node1"))
    secret = cluster.ask("job_to_copy", reference=job)["environment"][CHANNEL_SECRET]
    assert secret not in (work / "variables").read_text() + json.dumps(view)
    assert (
        CHANNEL_SECRET
        not in capture(["true"], {CHANNEL_SECRET.encode(): b"inherited", b"PATH": b"/bin"})["context"]["environment"]
    )


def test_signals_reach_the_other_node_and_a_cancel_lets_its_task_save_before_its_loader_ends(cluster):
    (cluster.head.work / "task.py").write_text(
        "import signal, subprocess, sys\n"
        "loader = subprocess.Popen(['cat'], stdin=subprocess.PIPE, stdout=subprocess.PIPE)\n"
        "def save(*_):\n"
        "    open('saved', 'ab').write(loader.communicate(b'saved\\n')[0])\n"
        "    sys.exit()\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('warned'))\n"
        "signal.signal(signal.SIGTERM, save)\n"
        "print('ready')\n"
        "while True: signal.sigtimedwait([], 0.02)\n"
    )
    body = f"""
        srun -n1 -w two sh -c 'echo $$ > pid; exec sleep 999' & until [ -s pid ]; do sleep 0.02; done; kill -9 $!
        srun {sys.executable} task.py & until [ $(grep -c ready out) = 2 ]; do sleep 0.02; done; kill -USR1 $!
        wait; echo went on
    """
    job = submit(cluster, "-N 2", body)
    until(lambda: lines(cluster).count("warned") == 2)
    until(lambda: not is_alive(int(lines(cluster, "pid")[0])))
    cluster.head.run("cancel", job)
    assert ended(cluster, job)["state"] == "cancelled"
    assert (lines(cluster, "saved"), lines(cluster)) == (["saved"] * 2, ["ready"] * 2 + ["warned"] * 2)


def test_a_script_that_was_queued_without_a_secret_still_runs_on_each_node(cluster):
    earlier = "from gpuco.client.submission import Submission as S; S.add_channel_secret = lambda _: ''"
    cluster.head.program = [
        sys.executable,
        "-c",
        f"{earlier}; import runpy; runpy.run_module('gpuco', None, '__main__')",
    ]
    job = submit(cluster, "-N 2 -G 2", f"echo $RANDOM $(srun -N1 hostname); srun {WHO}; srun -n1 echo once")
    cluster.head.program = [GPUCO]
    assert ended(cluster, job)["state"] == "done"
    shared = lines(cluster)[0]
    assert lines(cluster) == [shared, "0/2 one 0/2 0", "once"]
    assert lines(cluster, "out.node1") == [shared, "1/2 two 1/2 0"]
