"""Lightning, torchrun and accelerate in sbatch scripts, on the CPU."""

import re
from pathlib import Path

import pytest

from tests.support.live import until

SCRIPTS = Path(__file__).parent / "scripts"
LIGHTNING, RANKS = SCRIPTS / "lightning_ranks.py", SCRIPTS / "all_reduce.py"


def submit(node, directives, body):
    (node.work / "job.sbatch").write_text(f"#!/bin/bash\n#SBATCH -p gpu {directives}\n{body}\n")
    return node.submit("job.sbatch")


@pytest.mark.parametrize(
    ("directives", "command", "ranks"),
    [
        ("--gres=gpu:1 --ntasks-per-node=1", f"srun python {LIGHTNING} 1 1", ["SLURMEnvironment rank 0/1 sum 1"]),
        ("--gres=gpu:2", f"python {LIGHTNING} 2 1", [f"LightningEnvironment rank {n}/2 sum 3" for n in (0, 1)]),
    ],
    ids=["one task", "its own ranks"],
)
def test_lightning(node, directives, command, ranks):
    node.run("wait", job := submit(node, directives, command))
    assert sorted(re.findall(r"\w+ rank \S+ sum \d", node.log(job))) == ranks


def test_lightning_with_a_task_for_each_card_saves_on_the_signal_and_requeues_itself(node):
    directives = "--gres=gpu:2 --ntasks-per-node=2 --time=10:00:00 --signal=SIGUSR1@30000"
    job = submit(node, directives, f"srun python {LIGHTNING} 2 1000000")
    until(lambda: node.log(job).count("training\n") == 2)
    node.run("edit", job, "--time", "30001s")
    until(lambda: len(node.show(job)["attempts"]) == 2)
    node.run("edit", job, "--time", "10h")
    node.run("wait", job)
    starts = re.findall(r"SLURMEnvironment rank \d/2 sum 3 step (\d+)", (node.work / "slurm-1.out").read_text())
    assert starts[:2] == ["0", "0"]
    assert starts[2] == starts[3] != "0"


@pytest.mark.parametrize(
    ("directives", "command"),
    [
        ("-G 2 -n 1", f"srun torchrun --nnodes $SLURM_NNODES --nproc-per-node $SLURM_GPUS_ON_NODE {RANKS}"),
        (
            "-G 2 -n 2",
            "export MASTER_ADDR=$(scontrol show hostnames $SLURM_JOB_NODELIST | head -1)\n"
            f"srun sh -c 'torchrun --nnodes 2 --node-rank $SLURM_PROCID --master-addr $MASTER_ADDR {RANKS}'",
        ),
        ("-G 2 -n 1", f"srun accelerate launch --multi_gpu --num_processes 2 {RANKS}"),
        (
            "-G 2 --ntasks-per-node=2",
            "export MASTER_ADDR=$SLURMD_NODENAME WORLD_SIZE=$SLURM_NTASKS\n"
            f"srun sh -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID python {RANKS} accelerate'",
        ),
    ],
    ids=["torchrun, one task", "torchrun, a task a card", "accelerate, one task", "accelerate, a task a card"],
)
def test_launchers(node, directives, command):
    node.run("wait", job := submit(node, directives, command))
    assert node.log(job).count("sum 3") == 2
