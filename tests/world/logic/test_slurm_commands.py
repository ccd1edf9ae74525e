"""What Slurm's commands print and change."""

import os
import re
from pathlib import Path

import pytest

from gpuco.common.paths import host_name


def slurm(world, line, **options):
    return world.gpuco(f"slurm {line}", **options).out


def lines(world, line, **options):
    return slurm(world, line, **options).splitlines()


def sbatch(world, options="", body="train", **how):
    Path("job.sh").write_text(f"#!/bin/bash\n{body}\n")
    return int(slurm(world, f"sbatch --parsable {options} job.sh", **how))


def test_the_folder_says_when_it_would_hide_a_real_slurm(world, tmp_path):
    os.environ["HOME"] = str(tmp_path)
    folder = Path(slurm(world, "").strip())
    assert all(os.access(folder / name, os.X_OK) for name in ("sbatch", "squeue", "scancel", "sacct", "sinfo", "srun"))
    os.environ["PATH"] = f"{folder}:{tmp_path}"
    assert world.gpuco("slurm").err == ""
    (tmp_path / "sbatch").touch(0o755)
    assert f"Slurm's own {tmp_path}/sbatch" in world.gpuco("slurm").err


def test_the_command_line_wins_over_variables_which_win_over_the_script(world):
    os.environ["SBATCH_TIMELIMIT"] = "20"
    os.environ["SBATCH_JOB_NAME"] = "variable"
    os.environ["SBATCH_WAIT"] = "0"
    job = world.show(
        sbatch(world, "-J typed -G 0", "#SBATCH -t 10 -J script --mem=1G\n#gpuco --gpus 1 --retries 2\ntrain")
    )
    request = [job["request"][key] for key in ("time_limit_s", "ram_mib", "gpus", "retries")]
    assert (job["name"], request) == ("typed", [1200, 1024, 0, 2])
    assert slurm(world, "sbatch job.sh") == "Submitted batch job 2\n"
    assert slurm(world, "sbatch -Q job.sh") == slurm(world, "sbatch --test-only job.sh") == ""
    assert lines(world, "squeue -h -o %i -S i") == ["1", "2", "3"]


def test_an_array_has_one_id_and_its_jobs_have_indices(world):
    assert sbatch(world, "-G 0 -J fit -p gpu -t 1:00:00 -a 0-3,7%1") == 1
    first = world.run_of(1)
    header, waiting, running = lines(world, "squeue")
    assert header == "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)"
    assert re.fullmatch(
        r"       1_\[1-3,7%1\]       gpu      fit +\w+ PD       0:00      1 \(JobArrayTaskLimit\)", waiting
    )
    assert running.split()[::4] == ["1_0", "R"]
    assert lines(world, "squeue -h -r -j 1_[2-9] -o '%A|%F|%K|%.3j|%8l|' -S -K")[0] == "5|1|7|fit|1:00:00 |"
    assert lines(world, "squeue -h -t r -O JobID:3,State:.8x") == ["1   RUNNINGx"]
    later = sbatch(world, "-G 0 -d afterok:1_0")
    assert lines(world, f"squeue -h -j {later} -o '%r %E'") == ["Dependency afterok:1_0"]
    slurm(world, "scancel 1_1 1_[3-7]")
    first.finish()
    world.wait(1)
    world.run_of(3)
    assert world.wait(later)["state"] == "done"
    assert lines(world, "sacct -nXP -j 1 -j 99 -o jobid,JobIdRaw")[2] == "1_2|3"
    assert lines(world, "sacct -nXP -j 1 -s ca -o jobid") == ["1_1", "1_3", "1_7"]


@pytest.mark.parametrize("words", ["2_1", "2_*", "--name fit,lr=1", "-w gpu[5-3]"])
def test_scancel_ends_no_job_that_it_was_not_asked_to(world, words):
    sbatch(world, "-H -J fit -a 0-1")
    named = sbatch(world, "-H -J fit,lr=1")
    slurm(world, f"scancel {words}", status=1 if "gpu" in words else 0)
    assert [world.state(job) for job in (1, 2, named)] == ["held", "held", "cancelled" if "fit" in words else "held"]


def test_an_array_keeps_its_id_when_its_first_job_is_cleaned(world):
    sbatch(world, "-H -a 0-2")
    slurm(world, "scancel 1_0")
    world.gpuco("clean 1")
    assert lines(world, "squeue -h -j 1 -o %i") == ["1_[1-2]"]
    assert lines(world, "sacct -nXP --array -j 1_2 -o JobID,State") == ["1_2|PENDING"]
    slurm(world, "scancel 1")
    assert [world.state(job) for job in (2, 3)] == ["cancelled", "cancelled"]
    world.gpuco("clean")
    assert lines(world, "sacct -n -j 1") == []


def test_how_jobs_ended(world):
    for options, line in (("", "work=1"), ("", "work=1 exit=3"), ("-t 1", "work=9999"), ("-H", "")):
        slurm(world, f"sbatch -G 0 {options} --wrap 'train {line}'")
    slurm(world, "scancel --me -t PENDING 4")
    for job in (1, 2, 3):
        world.wait(job)
    assert lines(world, "sacct --parsable2 --format=JobID,State,ExitCode -X") == [
        *("JobID|State|ExitCode", "1|COMPLETED|0:0", "2|FAILED|3:0", "3|TIMEOUT|0:0", "4|CANCELLED|0:0")
    ]
    assert lines(world, "sacct -j 2 -o JobID,JobName%3,State%-7") == [
        *(
            "JobID        Job State   ",
            "------------ --- ------- ",
            "2            wr+ FAILED  ",
            "2.batch      ba+ FAILED  ",
        )
    ]
    assert lines(world, "sacct -np -j 1.batch -o jobid --delimiter=,") == ["1,", "1.batch,"]
    assert (
        lines(world, "sacct -n -S now+1hour") == lines(world, "sacct -n -E now-1day") == lines(world, "squeue -h") == []
    )
    assert lines(world, "squeue -h -t all -j 1,2 -o %T -S i") == ["COMPLETED", "FAILED"]
    slurm(world, "scontrol requeue 4")
    assert world.wait(4)["state"] == "done"


def test_gpucos_own_options_and_commands_are_pointed_to(world):
    for typed, line in (("--requeue-at-limit", "--requeue-at-limit`"), ("--checkpoint=USR1", "--checkpoint SIGNAL`")):
        assert f"`#gpuco {line}" in world.gpuco(f"slurm sbatch {typed} --wrap true", status=255).err
    for name, own in {"salloc": "run", "seff": "report", "sprio": "why", "sreport": "stats", "sstat": "show"}.items():
        assert f"`gpuco {own}" in world.gpuco(f"slurm {name}", status=2).err


def test_scontrol_shows_and_changes_a_job(world):
    job = sbatch(world, "-H -t 10 -o logs/%x-%j.out --comment=why")
    slurm(world, f"scontrol update JobId={job} TimeLimit+=2 JobName=new")
    slurm(world, f"scontrol update job {job} TimeLimit+=3")
    shown = dict(word.split("=", 1) for word in slurm(world, f"scontrol -o show job {job}").split())
    assert [shown[key] for key in ("JobState", "Reason", "TimeLimit", "Comment", "Command", "StdOut")] == [
        *("PENDING", "JobHeldUser", "00:15:00", "why", f"{os.getcwd()}/job.sh", f"{os.getcwd()}/logs/new-1.out")
    ]
    slurm(world, f"scontrol release {job}")
    world.run_of(job)
    assert "only it can requeue itself" in world.gpuco(f"slurm scontrol requeue {job}", status=1).err
    assert lines(world, "scontrol show hostnames a,gpu[08-10,3]") == ["a", "gpu08", "gpu09", "gpu10", "gpu3"]


def test_another_users_jobs_stay_private_and_are_not_theirs_to_cancel(world):
    world.start('[users]\nadmin_group = "admins"')
    sbatch(world, "-H -a 4-5 -p hidden --comment hidden -o hidden-%a.out")
    listings = ("squeue -o %all", "squeue -O StdOut:", "scontrol show job", "sacct -aP -o Comment,WorkDir,StdOut")
    for line in listings:
        assert "hidden" in slurm(world, line)
        assert not re.search(f"hidden|{os.getcwd()}", slurm(world, line, user="bob"))
    assert lines(world, "squeue -h -o %i", user="bob") == ["1", "2"]
    assert lines(world, "squeue -h --me", user="bob") == lines(world, "sacct -n", user="bob") == []
    assert "Not yours" in world.gpuco("slurm scancel -u ada", "bob", status=1).err
    slurm(world, "scancel -t PENDING", user="ops")
    assert world.state(2) == "held"
    slurm(world, "scancel 1", user="ops")
    assert world.state(2) == "cancelled"


def test_a_clusters_job_is_listed_once_under_a_number(world):
    world.start(nodes=2, system=False)
    job = sbatch(world, "-N 2 -G 2", "train work=5000")
    assert job == 1_000_000_001
    world.until(lambda: world.state("c1") == "running")
    world.run_for(30)
    later = sbatch(world, f"-N 2 -G 2 -d afterok:{job}")
    assert lines(world, "squeue -h -o '%i %t %D %R'") == [f"{later} PD 2 (Dependency)", f"{job} R 2 ws1,ws2"]
    assert lines(world, "sinfo -h -N -o %N") == ["ws1", "ws2"]
    slurm(world, f"scancel {job}")
    world.wait("c1")
    assert lines(world, "sacct -nXP -o State") == ["CANCELLED"] * 2


def test_sinfo_has_one_partition(world):
    world.start("[jobs]\ncpus = 8\nram_mib = 4096")
    header, node = lines(world, "sinfo")
    assert header == "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST"
    assert node == f"gpuco*       up   infinite      1   idle {host_name()}"
    world.run_of(sbatch(world, "-G 0 -c 2"))
    assert lines(world, "sinfo -h -p gpu -o '%P %T %C %m'") == ["gpu mixed 2/6/0/8 4096"]
    world.admin("drain")
    assert "State=MIXED+DRAIN" in slurm(world, "scontrol show node")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("sbatch missing.sh", "Unable to open file missing.sh"),
        ("sbatch --time=2h --wrap true", "--time=2h cannot be obeyed"),
        ("sbatch --deadline=noon --wrap true", "--deadline"),
        ("sbatch --wrap true more", "not permitted with --wrap"),
        ("sbatch -d afterok:1_9 --wrap true", "There is no job 1_9"),
        ("squeue --steps", "no option --steps"),
        ("squeue -o %W", "no field %W"),
        ("squeue -t DONE", "Invalid job state specified: DONE"),
        ("squeue -j 99", "Invalid job id specified"),
        ("sacct -o Bogus", 'Invalid field requested: "Bogus"'),
        ("sacct -D", "`gpuco history`"),
        ("sacct --duplicates", "`gpuco history`"),
        ("scontrol update JobId=1 NumCPUs=1", "`gpuco edit --cpus`"),
        ("sacct -S soon", "Give a time"),
        ("scancel", "No job identification provided"),
        ("scancel --name ''", "--name is empty"),
        ("scancel -w ' '", "--nodelist is empty"),
        ("scancel 1 1-2", "Invalid job id 1-2"),
        ("scancel --signal=USR1 1", "--signal=USR1"),
        ("scancel --batch -s SIGUSR1 1", "`kill -USR1 $!`"),
        ("scontrol update job 1", "needs a job and a setting"),
        ("srun --jobid=1 --overlap --pty bash", "cannot enter a running job"),
        ("scontrol update JobId=1 Partition=x", "updates only TimeLimit"),
        ("scontrol reboot", "no command 'reboot'"),
        ("sacctmgr add account x", "only `list user`"),
        ("srun -N 2 true", "one node only"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(world, line, problem):
    job = sbatch(world, "-H")
    command = world.gpuco(f"slurm {line}", status=255 if line.startswith(("sbatch --time", "sbatch --dead")) else 1)
    assert f"{line.split()[0]}: error: " in command.err
    assert problem in command.err
    assert (command.out, world.state(job)) == ("", "held")


def test_gpucos_commands_take_the_ids_that_sbatch_and_squeue_print(world):
    assert sbatch(world, "-G 0 -H -a 0,1,5%1") == 1
    assert world.gpuco("why 1_5").out == world.gpuco("why 3").out
    assert "'1_2' is not a job id" in world.gpuco("why 1_2", status=2).err
    assert world.gpuco("release 1").out == "Jobs 1-3 are released.\n"
    later = world.submit("--gpus 0 --after-any 1 -- train work=inf")
    world.run_of(1)
    world.gpuco("cancel 1_0")
    world.wait(2, "running")
    assert world.gpuco("wait --any 1_0", status=1).out == "1\n"
    assert world.state(later) == "queued"
    assert world.gpuco("results 1 --json").out == world.gpuco("results 1-3 --json").out
    world.gpuco("cancel 1")
    assert [world.wait(job)["state"] for job in (1, 2, 3)] == ["cancelled"] * 3
    assert world.gpuco("wait --brief 1", status=1).out == world.gpuco("wait --brief 1-3", status=1).out


def test_the_id_of_an_arrays_first_job_can_still_mean_that_job(world):
    assert sbatch(world, "-G 0 -H -a 0-1") == 1
    assert world.gpuco("submit --gpus 0 --hold --array 0-1 -- train").ids == [3, 4]
    Path("array.sh").write_text("#!/bin/bash\n#SBATCH -G 0 -H -a 0-1\ntrain\n")
    assert world.gpuco("submit array.sh").ids == [5, 6]
    slurm(world, "scancel 1_0")
    world.gpuco("cancel 3 5")
    assert [world.state(job) for job in range(1, 7)] == ["cancelled", "held"] * 3


def test_no_time_limit_is_granted_where_no_rule_gives_one(world):
    job = sbatch(world, "-H -t 10")
    slurm(world, f"scontrol update JobId={job} TimeLimit=UNLIMITED")
    assert world.show(job)["request"]["time_limit_s"] is None


def test_refusals_by_a_rule_are_in_slurms_terms(world):
    world.start("[jobs]\ncpus = 2\nmax_time_s = 300\n[users]\nmax_cpus = 1")
    job = sbatch(world, "-H -t 2")
    refusal = world.gpuco(f"slurm scontrol update JobId={job} TimeLimit=UNLIMITED", status=1).err
    assert "at most 00:05:00" in refusal
    assert world.show(job)["request"]["time_limit_s"] == 120
    assert re.search("asks for 8 CPUs.*--cpus-per-task", world.gpuco("slurm sbatch -c 8 job.sh", status=1).err)
    assert "`#gpuco --requeue-at-limit`" in world.gpuco("slurm sbatch -t 10 job.sh", status=1).err


@pytest.mark.parametrize(
    ("rule", "option", "reason"),
    [("max_ram_mib = 1024", "--mem=1G", "AssocGrpMemLimit"), ("max_cpus = 1", "-c 1", "AssocGrpCpuLimit")],
)
def test_squeue_names_a_users_limit(world, rule, option, reason):
    world.start(f"[users]\n{rule}")
    world.run_of(sbatch(world, f"-G 0 {option}"))
    job = sbatch(world, f"-G 0 {option}")
    world.run_for(3)
    assert lines(world, f"squeue -h -j {job} -o %r") == [reason]


@pytest.mark.parametrize(
    ("holder", "reason", "listed"),
    [("--maintenance", "ReqNodeNotAvail", ["maint fans"]), ("0-1 --user bob", "Reservation", [])],
)
def test_a_reservation_shows_in_squeue_and_maintenance_in_sinfo(world, holder, reason, listed):
    world.start("[users]\nmax_gpus = 8")
    world.gpuco(f"reserve {holder} --for 4h --reason fans", "root")
    job = sbatch(world, "-G 1")
    world.run_for(3)
    assert lines(world, f"squeue -h -j {job} -o %r") == [reason]
    assert lines(world, "sinfo -h -R -o '%t %E'") == listed


def test_an_arrays_id_and_its_name_mean_all_of_it(world):
    sbatch(world, "-G 0 -J seeds -a 0-2", "train")
    world.gpuco("cancel 1")
    world.gpuco("wait 1", status=1)
    assert "Jobs 1-3 are" in world.gpuco("retry seeds").out
    world.gpuco("cancel seeds")
    assert world.gpuco("wait --brief seeds", status=1).out == world.gpuco("wait --brief 1-3", status=1).out
    assert "3 jobs used" in world.gpuco("history 1").out
    assert "Several jobs" in world.gpuco("logs seeds", status=2).err
    sbatch(world, "-H -J seeds -a 0-1")
    assert "Several jobs" in world.gpuco("cancel seeds", status=2).err


def test_a_job_whose_dependency_has_failed_is_not_requeued(world):
    first = sbatch(world, "-H")
    later = sbatch(world, f"-d afterok:{first}")
    slurm(world, f"scancel {first}")
    world.wait(later)
    refusal = world.gpuco(f"slurm scontrol requeue {later}", status=1).err
    for text in (refusal, world.gpuco(f"retry {later}", status=1).out):
        assert re.search("still cannot run.*`gpuco submit --like", text)
