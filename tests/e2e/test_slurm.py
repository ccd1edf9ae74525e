"""Jobs of sbatch scripts, through the real agent."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.live import GPUCO, until

pytestmark = pytest.mark.usefixtures("real_time")

WAIT = "until [ -e go ]; do sleep 0.02; done"


def script(node, directives, body, name="job.sbatch", shell="/bin/bash"):
    (node.work / name).write_text(f"#!{shell}\n#SBATCH {directives}\n{body}\n")
    return name


def output_of(node, directives, body, **options):
    job = node.submit(script(node, directives, body, **options))
    node.run("wait", job)
    return node.log(job)


def test_an_array_gets_its_variables_and_files(agent):
    body = 'echo $SLURM_ARRAY_{JOB_ID,TASK_{ID,COUNT,MIN,MAX,STEP}} $SLURM_JOB_{ID,NAME} "$@"; echo oops >&2'
    agent.submit("--gpus", 0, "true")
    name = script(agent, "-J fit -a 2-6:2%2 -G 1 -o out/%x-%A_%a.txt -e out/%j.err", body)
    agent.run("submit", name, "a b")
    agent.run("wait", "@")
    assert (agent.work / "out/fit-2_4.txt").read_text() == "2 4 3 2 6 2 3 fit a b\n"
    assert (agent.work / "out/3.err").read_text() == "oops\n"
    assert sorted(agent.log(3).splitlines()) == ["2 4 3 2 6 2 3 fit a b", "oops"]
    assert agent.show(3)["request"]["max_running"] == 2
    assert sorted(path.name for path in agent.work.iterdir()) == ["job.sbatch", "out"]


def test_the_default_file_the_directory_and_the_input(agent):
    (agent.work / "sub").mkdir()
    (agent.work / "sub/in.txt").write_text("fed\n")
    output_of(agent, "-D sub -i in.txt", 'cat; pwd; echo $SLURM_SUBMIT_DIR; dirname "$0" >&2')
    assert (agent.work / "sub/slurm-1.out").read_text().split() == ["fed", f"{agent.work}/sub", *[str(agent.work)] * 2]


def test_it_runs_the_script_that_was_submitted(agent):
    first = agent.submit(script(agent, "-G 1", f"echo begun; {WAIT}\necho one"))
    until(lambda: agent.log(first))
    second = agent.submit("--hold", script(agent, "-G 1", "echo two"))
    script(agent, "-G 1", "echo three\n" * 50)
    agent.run("release", second)
    agent.open_gate()
    agent.run("wait", first, second)
    assert agent.log(first) == "begun\none\n"
    assert agent.log(second).endswith("runs the script that was submitted.]\ntwo\n")
    assert not agent.show(second)["script_changed"]


def test_other_jobs_get_nothing_of_slurm_even_from_inside_one(agent):
    check = 'env | grep -i slurm; command -v srun; echo "$GPUCO_JOB_ID"'
    output_of(agent, "-G 1", f"{GPUCO} submit -- sh -c '{check}'")
    agent.run("wait", 2)
    assert [line for line in agent.log(2).splitlines() if str(agent.work.parent) not in line] == ["2"]


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash -l"])
def test_srun_starts_each_task_with_all_of_the_jobs_cards(agent, shell):
    agent.env["HOME"] = str(agent.work)
    body = "srun -l --mpi=pmi2 sh -c 'echo $SLURM_LOCALID/$SLURM_NTASKS $CUDA_VISIBLE_DEVICES'; srun -n1 echo once"
    lines = output_of(agent, "--gres=gpu:2 --ntasks-per-node=2", body, shell=shell).splitlines()
    assert sorted(lines) == ["0: 0/2 0,1", "1: 1/2 0,1", "once"]


def test_tasks_and_steps_that_ask_for_a_card_get_their_own(agent):
    task = "sh -c 'echo $SLURM_PROCID $CUDA_VISIBLE_DEVICES'"
    assert sorted(output_of(agent, "-n 2 --gpus-per-task=1", f"srun {task}").splitlines()) == ["0 0", "1 1"]
    step = f"srun -n1 --gres=gpu:1 --exclusive sh -c 'echo $CUDA_VISIBLE_DEVICES; {WAIT}; echo end' &"
    job = agent.submit(script(agent, "-n 2 -G 2", f"for i in 1 2 3; do {step} done; wait"))
    until(lambda: sorted(agent.log(job).split()) == ["0", "1"])
    agent.open_gate()
    agent.run("wait", job)
    assert agent.log(job).split()[2] == "end"


def test_srun_gives_the_highest_exit_code_and_refuses_what_it_cannot_do(agent):
    body = "srun sh -c 'exit $((SLURM_PROCID + 3))'; echo $?; srun -N 2 true; srun -G 2 true; srun nosuch; echo $?"
    log = output_of(agent, "-n 2 -G 1", body)
    assert "task 1: Exited with exit code 4\n" in log
    assert log.splitlines()[2:5] == [
        "4",
        "srun: error: this job has one node.",
        "srun: error: the step asks for 2 GPUs, but the job has 1.",
    ]
    assert "nosuch" in log


def test_the_shell_is_signalled_before_the_limit_and_can_requeue_its_job(agent):
    body = """
        [ -n "$SLURM_RESTART_COUNT" ] && { echo again $SLURM_RESTART_COUNT; exit; }
        trap 'echo saving; scontrol requeue $SLURM_JOB_ID' USR1
        echo ready; sleep 1000 & wait
    """
    job = agent.submit(script(agent, "-t 10:00:00 --signal=B:USR1@30000", body))
    until(lambda: agent.log(job))
    agent.run("edit", job, "--time", "30001s")
    assert agent.ended(job)["state"] == "done"
    assert (agent.work / "slurm-1.out").read_text() == "ready\nsaving\nagain 1\n"


@pytest.mark.parametrize("launcher", ["srun", "", """srun sh -c '"$@"; true' -"""])
def test_the_tasks_are_signalled_and_their_end_is_the_jobs(agent, launcher):
    code = "import signal, sys; signal.signal(10, lambda *_: sys.exit(0)); print('ready'); signal.pause()"
    job = agent.submit(
        script(agent, "-t 10:00:00 --signal=SIGUSR1@30000", f'{launcher} {sys.executable} -c "{code}"\necho after')
    )
    until(lambda: agent.log(job))
    agent.run("edit", job, "--time", "30001s")
    assert (agent.ended(job)["state"], agent.log(job)) == ("done", "ready\nafter\n")


@pytest.mark.parametrize(
    ("to", "lines"),
    [("", "srun {}; echo after"), ("B:", "trap 'kill -USR1 $!; wait; exit 0' USR1; srun {} & wait; echo after")],
)
def test_a_job_in_slices_that_saves_at_its_scripts_signal_runs_again(agent, to, lines):
    (agent.work / "train.py").write_text(
        "import os, signal, sys\nsignal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))\n"
        "if 'SLURM_RESTART_COUNT' not in os.environ:\n    print('step 29/50', flush=True)\n    signal.pause()\n"
    )
    name = script(agent, f"-t 10:00:00 --signal={to}USR1@30000", lines.format(f"{sys.executable} train.py"))
    job = agent.submit("--requeue-at-limit", name)
    until(lambda: agent.log(job))
    agent.run("edit", job, "--time", "30001s")
    ended = agent.ended(job)
    assert (ended["state"], [each["cause"] for each in ended["attempts"]]) == ("done", ["time_limit", "exited"])
    assert (agent.work / "slurm-1.out").read_text().count("after") == 1


def test_a_script_goes_on_after_its_signal_and_is_not_said_to_lack_a_handler(agent):
    code = "import signal, sys; signal.signal(10, lambda *_: sys.exit(0)); print('ready'); signal.pause()"
    body = f'srun {sys.executable} -c "{code}"\necho after; sleep 1000'
    job = agent.submit("--checkpoint", "USR1", script(agent, "-t 10:00:00 --signal=USR1@30000", body))
    until(lambda: agent.log(job))
    agent.run("edit", job, "--time", "30001s")
    until(lambda: "after" in agent.log(job))
    agent.run("edit", job, "--time", f"{agent.show(job)['run_s'] + 4:.0f}s")
    agent.ended(job)
    assert "handles that signal" not in agent.run("show", job).stdout


def test_a_job_in_slices_can_requeue_itself_after_its_scripts_signal(agent):
    (agent.work / "train.py").write_text(
        "import os, signal, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: os.system('scontrol requeue $SLURM_JOB_ID'))\n"
        "if 'SLURM_RESTART_COUNT' not in os.environ:\n    print('ready', flush=True)\n    time.sleep(1000)\n"
    )
    name = script(agent, "-t 10:00:00 --signal=USR1@30000", f"srun {sys.executable} train.py")
    job = agent.submit("--requeue-at-limit", name)
    until(lambda: agent.log(job))
    agent.run("edit", job, "--time", "30001s")
    ended = agent.ended(job)
    assert (ended["state"], [each["cause"] for each in ended["attempts"]]) == ("done", ["requeued", "exited"])


def test_a_job_is_told_only_of_the_cpus_that_it_has_got(agent):
    agent.configure("[jobs]\ncpus = 2")
    agent.ask("reload")
    body = "echo $SLURM_CPUS_PER_TASK; srun -n1 printenv SLURM_CPUS_PER_TASK"
    assert [output_of(agent, f"-G 0 -n {tasks} -c 8", body).split() for tasks in (1, 2)] == [["2", "2"], ["1", "1"]]


def test_a_cancel_lets_the_tasks_save_and_a_job_that_may_not_be_requeued_is_not(agent):
    code = "import signal, sys; signal.signal(15, lambda *_: sys.exit('saved')); print('ready'); signal.pause()"
    agent.configure("[jobs]\ngrace_s = 2000")
    agent.ask("reload")
    body = f'scontrol requeue $SLURM_JOB_ID; srun {sys.executable} -c "{code}"\necho next'
    job = agent.submit(script(agent, "-n 2 --no-requeue -e err.txt", body))
    until(lambda: agent.log(job).count("ready") == 2)
    agent.run("cancel", job)
    assert agent.ended(job)["state"] == "cancelled"
    errors = (agent.work / "err.txt").read_text()
    assert (errors.count("saved"), "--no-requeue" in errors, "next" in agent.log(job)) == (2, True, False)


def test_a_plain_submit_loads_no_integration(agent):
    imports = agent.run("submit", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "gpuco.client.sending" in imports
    assert "integrations" not in imports


def test_srun_is_not_disturbed_by_the_shells_children_and_binds_by_masks_and_maps(agent):
    task = "sh -c 'echo $SLURM_PROCID=$CUDA_VISIBLE_DEVICES'"
    body = f"srun --gpu-bind=mask_gpu:0x3,0x2*2 {task}; true & exec srun --gpu-bind=map_gpu:1*2,0 {task}"
    assert sorted(output_of(agent, "-n 3 -G 2", body).split()) == ["0=0,1", "0=1", "1=1", "1=1", "2=0", "2=1"]


STAGE = 'mkdir "$SLURM_TMPDIR/data"; touch "$SLURM_TMPDIR/data/a"; chmod 500 "$SLURM_TMPDIR/data"'


def test_each_job_stages_its_data_in_a_folder_of_its_own_which_goes_with_it(agent):
    body = f'set -eu; ls -A "$SLURM_TMPDIR"; {STAGE}; srun sh -c \'ls "$SLURM_TMPDIR"/data/*\''
    agent.run("submit", script(agent, "-G 0 -a 1-2", body))
    agent.run("wait", "@")
    staged = {Path(agent.log(job).strip()) for job in (1, 2)}
    assert [(path.parts[-2:], path.parents[1].exists()) for path in staged] == [(("data", "a"), False)] * 2


def test_a_job_does_not_inherit_the_folder_of_the_one_that_submitted_it(agent):
    body = '[ "$SLURM_JOB_ID" = 2 ] || TMPDIR=$SLURM_TMPDIR sbatch "$0"; echo "$TMPDIR $SLURM_TMPDIR"'
    agent.submit(script(agent, "-G 0", body))
    assert [agent.ended(job)["state"] for job in (1, 2)] == ["done", "done"]
    inherited, own = agent.log(2).split()[-2:]
    assert inherited == own


def test_that_folder_outlasts_a_killed_supervisor_but_not_its_job(agent):
    body = f'{STAGE}; echo "$SLURM_TMPDIR $GPUCO_SLURM_SUPERVISOR"; {WAIT}; ls "$SLURM_TMPDIR/data" > seen'
    job = agent.submit(script(agent, "-G 0", body))
    until(lambda: agent.log(job).endswith("\n"))
    folder, supervisor = agent.log(job).split()
    os.kill(int(supervisor), signal.SIGKILL)
    agent.open_gate()
    agent.ended(job)
    until(lambda: not os.path.exists(folder))
    assert (agent.work / "seen").read_text() == "a\n"


def test_every_task_gets_the_input_and_one_that_reads_none_stops_no_other(agent):
    body = """
        echo both | srun -l cat | sort
        echo second | srun -l -i 1 cat
        seq 200000 | srun sh -c 'if [ $SLURM_PROCID = 0 ]; then wc -l; touch read; else until [ -e read ]; do sleep 0.02; done; tail -1; fi'
        yes | srun head -1
    """  # noqa: E501
    assert output_of(agent, "-n 2 -G 0", body).splitlines() == [
        "0: both",
        "1: both",
        "1: second",
        *["200000"] * 2,
        "y",
        "y",
    ]


def test_srun_and_the_variables_are_as_under_a_real_slurm(agent):
    agent.env |= {"TMPDIR": "/no/such/folder"}
    body = """
        echo $TMPDIR $SLURM_JOB_PARTITION $((SLURM_JOB_GID - $(id -g)))
        srun -n 11 -l printf unended | grep -e ' 9' -e 10 | sort -n
        for line in nosuch /dev/null --nosuch; do srun $line 2> /dev/null; echo $?; done
    """
    lines = output_of(agent, "-G 0", body).splitlines()
    assert lines == ["/tmp gpuco 0", " 9: unended", "10: unended", "2", "13", "255"]
