"""`srun` and `run --node` between machines that have their own addresses and their own /tmp."""

from tests.support.live import GPUCO

SCRIPT = """#!/bin/bash
#SBATCH --nodelist=two,three --ntasks-per-node=2 -o out
set -e
mkdir shards
echo 'test -d '"$SLURM_TMPDIR" > check
srun sh -c '. ./check && echo $SLURM_PROCID $(id -un) $(hostname) $SLURMD_NODENAME $NCCL_SOCKET_IFNAME > shards/$SLURM_PROCID'
cat shards/*
"""  # noqa: E501


def test_a_script_runs_once_and_its_tasks_run_as_its_user_on_each_node(lab):
    lab.one.shell("mkdir script && cat >script/job.sbatch", user="ada", input=SCRIPT)
    job = lab.one.submit("--cpus", 1, "job.sbatch", cwd="/home/ada/script")
    lab.one.run("wait", job, user="ada")
    assert (lab.home / "ada/script/out").read_text().splitlines() == [
        *(f"{rank} ada three 10.78.0.3 =eth0" for rank in (0, 1)),
        *(f"{rank} ada two 10.78.0.2 =eth0" for rank in (2, 3)),
    ]


def test_run_reaches_another_node_as_its_user_and_stays_local_on_its_own(lab):
    line = 'echo $(cat) $(id -un) $(hostname) "${GPUCO_CLUSTER_JOB_ID:+in the lab}"; exit 5'
    for node, said in {"three": "fed bob three in the lab\n", "two": "fed bob two \n"}.items():
        # Without setsid its process group is outside the machine, and a local job could not join that.
        result = lab.two.execute(
            ["setsid", "-w", GPUCO, "run", "--node", node, "sh", "-c", line], 5, "bob", input="fed"
        )
        assert result.stdout == said
