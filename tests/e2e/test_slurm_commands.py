"""The folder of Slurm's commands, through the real agent."""

import subprocess
import sys

import pytest

from tests.support.live import TIMEOUT_S, until

pytestmark = pytest.mark.usefixtures("real_time")


@pytest.fixture
def shell(agent):
    """Runs a line of shell with only the folder and the system's programs on its PATH, and returns its output."""
    env = agent.env | {"PATH": f"{agent.run('slurm').stdout.strip()}:/usr/bin:/bin", "GPUCO_HOST": "elsewhere"}

    def run(line, status=0):
        how = {"env": env, "cwd": agent.work, "stdin": subprocess.DEVNULL, "timeout": 2 * TIMEOUT_S}
        result = subprocess.run(["bash", "-c", line], capture_output=True, text=True, **how)
        assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
        return result.stdout

    return run


@pytest.mark.parametrize(("itself", "interpreter"), [("chain.sbatch", "/bin/sh"), ('"$0"', "/bin/bash -l")])
def test_a_script_queues_its_next_link_with_sbatch(agent, itself, interpreter):
    agent.env["HOME"] = str(agent.work)
    (agent.work / "chain.sbatch").write_text(
        f"#!{interpreter}\n#SBATCH -G 1 --export=NONE\necho $1 $SLURM_JOB_ID $SLURM_JOB_NAME >> links\n"
        f"[ $1 = 3 ] || sbatch --dependency=afterok:$SLURM_JOB_ID {itself} $(($1 + 1))\n"
    )
    agent.submit("chain.sbatch", 1)
    assert [agent.ended(job)["state"] for job in (1, 2, 3)] == ["done"] * 3
    assert (agent.work / "links").read_text().splitlines() == [f"{n} {n} chain.sbatch" for n in (1, 2, 3)]
    assert agent.show(3)["request"]["on"] == []


def test_exported_functions_reach_a_job_its_tasks_and_its_next_link(agent, shell):
    body = 'module $1; srun bash -c "module task"; [ $1 = next ] || sbatch -Q -W "$0" next'
    (agent.work / "job.sh").write_text(f"#!/bin/bash -e\n#SBATCH -G 0\n{body}\n")
    (agent.work / "greet").write_text("echo hello")
    line = "module() { echo $1 >> loaded; }; export -f module; BASH_ENV=$PWD/greet sbatch --parsable -W job.sh first"
    assert shell(line) == "1\n"
    assert (agent.work / "slurm-1.out").read_text() == "hello\n" * 2  # from the script and its task
    assert (agent.work / "loaded").read_text().split() == ["first", "task", "next", "task"]


def test_a_job_that_is_requeued_from_outside_takes_the_mended_code(agent, shell):
    (agent.work / "job.sh").write_text(f"#!/bin/bash\n#SBATCH -G 0\n{sys.executable} v.py\n")
    (agent.work / "v.py").write_text("raise SystemExit('old')")
    shell("git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one && sbatch -W job.sh", 1)
    (agent.work / "v.py").write_text("print('mended')")
    shell("scontrol requeue 1")
    assert (agent.ended(1)["state"], (agent.work / "slurm-1.out").read_text()) == ("done", "old\nmended\n")
    (agent.work / "v.py").write_text("print('newest')")
    shell("rm job.sh; scontrol requeue 1")
    assert (agent.ended(1)["state"], (agent.work / "slurm-1.out").read_text()) == ("done", "old\nmended\nnewest\n")


def test_a_wrapped_line_and_a_script_on_standard_input(agent, shell):
    line = "sbatch --parsable --wait -a 1-2 --wrap 'i=$SLURM_ARRAY_TASK_ID; echo {i} ${i}; exit $((i + 2))'"
    assert shell(line, status=4) == "1\n"
    assert (agent.work / "slurm-1_2.out").read_text() == "{i} 2\n"
    script = "#!/bin/bash\n#SBATCH -o out.txt --open-mode=append\nscontrol show job $SLURM_JOB_ID | grep JobName; cat\n"
    assert shell(f"sbatch -W <<'END'\n{script}END") == "Submitted batch job 3\n"
    agent.run("retry", "--done", 3)
    agent.run("wait", 3)
    assert (agent.work / "out.txt").read_text() == "JobId=3 JobName=sbatch\n" * 2


def test_a_script_on_standard_input_is_looked_into_and_runs_the_code_that_was_submitted(agent, shell):
    (agent.work / "train.py").write_text("print('old')")
    assert not shell("sbatch <<< $'#!/bin/bash\\nCUDA_VISIBLE_DEVICES=77 python3 train.py'", status=1)
    shell(f"sbatch --hold <<< $'#!/bin/bash\\n{sys.executable} train.py'")
    (agent.work / "train.py").write_text("print('new')")
    shell("scontrol release 1")
    agent.run("wait", 1)
    agent.run("submit", "--like", 1, "--wait")
    assert (agent.log(1), agent.log(2)) == ("old\n", "new\n")


def test_srun_outside_a_job_waits_for_cards_and_runs_its_tasks_here(agent, shell):
    tasks = shell(
        "echo fed | srun -l -n2 --gpus-per-task=1 sh -c 'echo $CUDA_VISIBLE_DEVICES $(cat); exit 3'", status=3
    )
    assert sorted(tasks.splitlines()) == ["0: 0 fed", "1: 1 fed"]
    assert shell("srun -G0 -J probe sh -c 'squeue -h -j $SLURM_JOB_ID -o \"%i %j %T\"'") == "2 probe RUNNING\n"
    until(lambda: agent.states() == ["failed", "done"])
    assert not list(agent.work.iterdir())
