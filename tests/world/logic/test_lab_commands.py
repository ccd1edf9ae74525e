"""What a user of a lab types and sees."""

import json
from pathlib import Path

import pytest

import gpuco
from gpuco.cli import completer, output
from gpuco.client import places
from gpuco.client.connection import call
from gpuco.client.queue_choice import await_lab_jobs
from gpuco.common.errors import GpucoError
from gpuco.integrations.slurm import lab_cards
from gpuco.protocol import requests
from tests.world import terminal

QUICK, LONG, SERVICE = "train work=5", "train work=3000", "--service --gpus 0 -- serve work=3000"


@pytest.fixture
def lab(world):
    return world.start_lab('users.admin_group = "admins"', nodes=2)


def ids(lab, line, **options):
    return [each["id"] for each in lab.gpuco(f"{line} --json", **options).json]


def meant(lab, word, **options):
    return ids(lab, f"queue --all {word}", **options)


def test_plain_commands_mean_the_lab(lab, monkeypatch):
    own = lab.submit(f"--gpus 0 -- {QUICK}", user="root", node="ws2")
    jobs = lab.gpuco(f"submit --exclusive --param seed=1..4 -- {QUICK} seed={{seed}}", node="ws2").out.split()
    assert (own, jobs) == (1, ["c1", "c2", "c3", "c4"])
    lab.gpuco("wait --all")
    assert {lab.run_of(job).machine.name for job in jobs} == {"ws1", "ws2"}
    assert ids(lab, "queue --all") == ["ws2:1", *jobs]
    assert set(ids(lab, "history")) == {"ws2:1", *jobs}
    assert ids(lab, "history --last 2") == ids(lab, "history")[-2:]
    assert ids(lab, "results @") == jobs
    assert "cg1" in lab.gpuco("status").out
    assert "c4" in lab.gpuco("why").out
    assert "ws2:1" in lab.gpuco("gpus").out
    assert {row["user"]: row["attempts"] for row in lab.gpuco("stats --json").json["user"]}["ada"] == 4
    with lab.logged_in("ada"):
        assert set(completer._jobs(("jobs",), {}, "")) == set(jobs)
    lab.submit(LONG)
    monkeypatch.setattr(output, "is_terminal", lambda: True)
    assert "c5" in (listing := lab.gpuco("queue", node="ws2").out)
    assert "--cluster" not in listing


def test_only_an_option_lets_a_job_go_by_path(lab, monkeypatch):
    texts, describe = [], places.describe
    monkeypatch.setattr(places, "describe", lambda *given: texts.append(describe(*given)) or texts[-1])
    for line in (f"-- {QUICK}", "--like c1", f"--cluster -- {QUICK}", f"--node ws2 -- {QUICK}"):
        lab.submit(line)
    assert ["by_path" in json.loads(text) for text in texts] == [False, False, True, True]
    assert "no program" in lab.gpuco("submit -- no-such-program", status=2).err


def test_a_bare_id_never_means_a_copy_or_anothers_job(lab, monkeypatch):
    lab.wait(lab.submit(f"--node ws2 --name first -- {LONG}"), "running")
    lab.wait(lab.submit(f"--node ws1 --name second -- {LONG}"), "running")  # ws1's 1
    assert (lab.submit(SERVICE, user="bob"), lab.submit(f"--name page {SERVICE}")) == (2, 3)
    assert [meant(lab, word) for word in ("1", "2", "3", "@", "second", "page")] == [
        *(["c1"], ["c2"], [3], [3], ["c2"], [3])
    ]
    assert [meant(lab, word) for word in ("1-2", "3-3", "ws1:2", "1000000002", "--cluster 2")] == [
        *(["c1", "c2"], [3], ["ws1:2"], ["c2"], ["c2"])
    ]
    assert "Write c1-3 or ws1:1-3" in lab.gpuco("cancel 1-3", status=2).err
    lab.gpuco(f"submit --hold --name page --param a=1,2 -- {QUICK} a={{a}}")
    assert meant(lab, "g1") == meant(lab, "@") == meant(lab, "3-4", node="ws2") == ["c3", "c4"]
    assert meant(lab, "g1 a=2") == ["c4"]

    monkeypatch.setenv("GPUCO_JOB_ID", "1")
    monkeypatch.setenv("GPUCO_CLUSTER_JOB_ID", "c2")
    assert ids(lab, "edit 1 --estimate 1h") == ["c2"]
    assert lab.show(lab.submit(f"--after 1 -- {QUICK}"))["after"] == ["c2"]
    monkeypatch.setenv("GPUCO_JOB_ID", "3")  # a service that the lab's job has submitted
    assert meant(lab, "3") == [3]


def test_the_last_submission_is_found_behind_later_copies(lab):
    job = lab.submit(f"--node ws1 --hold -- {QUICK}")
    service = lab.submit(SERVICE)
    lab.gpuco(f"release {job}")
    lab.wait(job)
    assert meant(lab, "@") == [service]


def test_a_job_is_in_the_queue_of_what_it_comes_after(lab):
    labs, service = lab.submit(QUICK), lab.submit(SERVICE)
    assert isinstance(lab.submit(f"--after-any {service} -- {QUICK}"), int)
    assert isinstance(lab.submit(f"--after-ready {service} -- {QUICK}"), int)
    assert lab.show(lab.submit(f"--after {labs} {SERVICE}", node="ws2"))["request"]["node"] == "ws2"
    for line, node, problem in (
        (f"--after {labs} --after-any {service}", "ws1", "after both"),
        (f"--node ws2 --after {service}", "ws1", "this node's own queue"),
        (f"--after ws1:{service}", "ws2", "Submit what comes after it there"),
    ):
        assert problem in lab.gpuco(f"submit {line} -- {QUICK}", node=node, status=2).err


def test_what_only_a_node_runs_waits_in_the_client_for_the_labs_jobs(lab):
    good, bad = lab.submit(QUICK), lab.submit(f"{QUICK} exit=1")
    options = {"after": [good], "after_any": [bad]}
    with lab.logged_in("ada") as machine:
        await_lab_jobs(machine.home, options)
        assert options == {"after": [], "after_any": []}
        with pytest.raises(GpucoError, match=f"{bad}, which is failed"):
            await_lab_jobs(machine.home, {"after": [bad]})


def test_the_python_client_means_the_lab(lab):
    with lab.logged_in("ada", "ws2"):
        client = gpuco.Client()
        first = client.submit(QUICK.split())
        second = client.submit(QUICK.split(), after=client.show(first))
        assert (first, second, client.wait(second).ok) == ("c1", "c2", True)
        own = gpuco.Client(cluster=False).submit(QUICK.split())
        assert client.wait(own).id == own
        assert [job.id for job in client.queue(ended_too=True)] == [first, second, f"ws2:{own}"]
        assert client.wait(f"ws2:{own}").ok
        assert "loss" in client.logs(first)


def test_slurms_commands_mean_the_lab(lab):
    first = lab.gpuco(f"slurm sbatch --parsable --wrap '{LONG}' --gpus 1").out.strip()
    second = lab.gpuco(f"slurm sbatch --parsable --wrap '{QUICK}' -d afterok:{first}", node="ws2").out.strip()
    assert (first, second, lab.show("c2")["after"]) == ("1000000001", "1000000002", ["c1"])
    lab.wait("c1", "running")
    for node in lab.nodes:
        assert lab.gpuco("slurm squeue -h -o %i", user="eve", node=node).out.split() == [second, first]
        assert "Invalid job id" in lab.gpuco("slurm scancel 1", node=node).err
    assert lab.gpuco("slurm sinfo -h -N -o %N").out.split() == ["ws1", "ws2"]
    lab.gpuco("slurm scancel c1")
    assert lab.wait("c1")["state"] == "cancelled"


def test_a_pipeline_runs_in_the_lab(lab):
    steps = '[steps.a]\ncommand = ["train", "work=5"]\n[steps.b]\ncommand = ["evaluate", "work=5"]\nneeds = ["a"]\n'
    (lab.folder / "work" / "line.toml").write_text(steps)
    lab.gpuco("pipeline run line.toml")
    assert [step["id"] for step in lab.gpuco("pipeline show line.toml --json", node="ws2").json["steps"]] == [
        "c1",
        "c2",
    ]


def test_the_plan_lays_waiting_jobs_after_the_nodes_own(world):
    lab = world.start_lab("users.max_gpus = 2", cards=1)
    jobs = [lab.submit(f"--exclusive --estimate 10m -- {LONG}") for _ in range(4)]
    lab.submit(f"--hold -- {QUICK}")
    lab.run_for(5)
    plan = lab.gpuco("plan --json", user="eve", node="ws2").json
    assert ([job["id"] for job in plan["jobs"]], plan["unplanned"]) == (jobs, 1)
    assert [round((job["start_at"] - plan["now"]) / 600) for job in plan["jobs"]] == [0, 0, 1, 1]
    assert "GPU ws1:0 |c" in lab.gpuco("plan").out


def test_all_of_a_users_jobs_are_in_every_queue(lab):
    lab.submit(f"--at +1h -- {QUICK}")
    for node in lab.nodes:
        lab.submit(f"--at +1h {SERVICE}", node=node)
    assert ids(lab, "hold --user ada", user="ops", node="ws2") == ["c1", "ws1:1", "ws2:1"]
    assert ids(lab, "release --user ada", user="ops") == ["c1", "ws1:1", "ws2:1"]
    lab.nodes["ws2"].channel.cut()
    cancel = lab.gpuco("cancel --all", status=1)
    assert "c1, ws1:1 are cancelled" in cancel.out
    assert "ws2 is out of reach" in cancel.err
    assert ids(lab, "retry --all --same-code") == ["c1", 1]


def test_clean_removes_the_logs_on_the_nodes_but_not_those_of_jobs_that_it_keeps(lab):
    done, _ = lab.gpuco("submit --node ws1 --param work=5,3000 -- train work={work}").ids
    lab.wait(done)
    lab.wait(alone := lab.submit(f"--node ws2 -- {QUICK}"))
    lab.gpuco(f"cancel {(own := lab.submit(f'--hold {SERVICE}'))}")
    log = Path(lab.show(alone)["log"])
    assert log.exists()
    assert lab.gpuco("clean --json").json == {"removed": [alone, own], "kept": [done]}
    lab.until(lambda: not log.exists(), 10)
    assert "loss" in lab.gpuco(f"logs {done}", node="ws2").out


def test_any_node_is_drained_and_reserved_from_any_other(lab):
    def admin(line, **options):
        return lab.gpuco(line, user="ops", node="ws2", **options)

    admin("drain 0 1 --node ws1")
    assert "`gpuco resume 0 --node ws1`" in admin("resume 1 --node ws1").out
    assert [card["drained"] for card in admin("gpus --json").json] == [True, False, False, False]
    assert "no node 'ws9'" in admin("drain --node ws9", status=2).err
    lab.gpuco("drain --node ws1", node="ws2", status=1)

    assert admin("reserve 0 --user bob --for 1h --json").json["id"] == "ws2:1"
    assert "Nothing was reserved. ws2: That overlaps" in admin("reserve --user eve --for 1h --end-jobs", status=2).err
    assert ids(lab, "reserve") == ["ws2:1"]
    whole = admin("reserve --maintenance --from +2h --for 1h --end-jobs --json").json["id"]
    assert [(each["node"], each["ends_jobs"]) for each in admin("reserve --json").json] == [
        *(("ws1", True), ("ws2", False), ("ws2", True))
    ]
    assert [each["id"] for each in admin(f"reserve --remove {whole} --json").json] == ["ws2:1"]
    lab.nodes["ws2"].channel.cut()
    assert "ws2 is out of reach" in lab.gpuco("reserve --maintenance --for 1h", user="ops", status=1).err
    assert ids(lab, "reserve --node ws1") == []


def test_while_the_head_is_down_a_node_shows_its_own_jobs(lab):
    lab.wait(job := lab.submit(f"--node ws2 -- {LONG}"), "running")
    lab.head.kill()
    lab.run_for(30)
    for line in (f"submit -- {QUICK}", f"wait {job}", "slurm squeue"):
        refused = lab.gpuco(line, node="ws2", status=1)
        assert "sudo gpuco cluster standalone --system" in refused.err
        assert refused.ended_at - refused.began_at < 1
    listing = lab.gpuco("queue --json", node="ws2")
    assert ([each["id"] for each in listing.json], "head is out of reach" in listing.err) == (["ws2:1"], True)
    assert "ws2:1" in (status := lab.gpuco("status", node="ws2").out)
    assert "head is out of reach" in status
    assert "loss" in lab.gpuco("logs ws2:1", node="ws2").out
    assert "head is out of reach" in lab.gpuco("cancel --all", node="ws2", status=1).err


@pytest.mark.parametrize("command", ["wait", "logs -f"])
def test_a_command_that_waits_outlasts_the_head(lab, command):
    lab.wait(job := lab.submit("--node ws2 -- train work=30"), "running")
    lab.timeline.after(5, lab.head.kill)
    lab.timeline.after(90, lab.head.start)
    waited = lab.gpuco(f"{command} {job}", node="ws2")
    assert waited.ended_at - waited.began_at > 90
    assert command == "wait" or waited.out == lab.gpuco(f"logs {job}").out


def test_a_node_that_works_alone_takes_plain_jobs(lab):
    lab.wait(lab.submit(f"--node ws2 -- {LONG}"), "running")
    lab.head.kill()
    lab.run_for(30)
    with lab.logged_in("root", "ws2") as machine:
        call(machine.home, requests.WORK_ALONE)
    assert lab.submit(QUICK, node="ws2") == 2
    assert ids(lab, "queue", node="ws2") == ["ws2:1", "ws2:2"]
    assert {job["id"] for job in lab.gpuco("plan --json", node="ws2").json["jobs"]} == {"ws2:1", "ws2:2"}
    assert ids(lab, "wait @", node="ws2") == ids(lab, "wait --all", node="ws2") == [2]
    assert "ws2:1" in lab.gpuco("status", node="ws2").out
    lab.head.start()
    lab.run_for(10)
    assert lab.submit(QUICK, node="ws2") == "c2"


@pytest.mark.parametrize(("other_model", "node"), [("NVIDIA TITAN V", None), ("Tesla T4", "ws1")])
def test_a_type_of_gpu_keeps_a_job_from_nodes_with_another(lab, monkeypatch, other_model, node):
    cards = [{"name": "NVIDIA TITAN V"}, {"name": other_model}]
    monkeypatch.setattr(lab_cards, "call", lambda *_: cards)
    with lab.logged_in("ada"):
        assert terminal.run(["slurm", "sbatch", "--hold", "--gres=gpu:titanv:1", "--wrap", QUICK])[0] == 0
        assert gpuco.Client().show("c1").details["request"]["node"] == node


def test_the_log_of_a_nodes_own_job_is_read_from_every_node(lab):
    lab.gpuco(f"wait {lab.submit(f'--gpus 0 -- {QUICK}', user='root', node='ws2')}", user="root", node="ws2")
    here, there = (lab.gpuco("logs ws2:1", user="root", node=node).out for node in ("ws2", "ws1"))
    assert here == there
    assert "Job ws2:1 is root's" in lab.gpuco("logs ws2:1", user="bob", status=1).err


def test_slurms_commands_reach_other_nodes_own_jobs(lab):
    assert [lab.submit(SERVICE, node=node) for node in ("ws1", "ws2", "ws2")] == [1, 1, 2]
    lab.run_for(5)
    assert sorted(lab.gpuco("slurm squeue -h -o %i").out.split()) == ["1", "ws2:1", "ws2:2"]
    assert lab.gpuco("slurm squeue -h -o '%A %N' -j ws2:2").out == "ws2:2 ws2\n"
    assert lab.gpuco("slurm squeue -h -o %i -j ws1:1").out == "1\n"
    assert "Invalid job id" in lab.gpuco("slurm scancel ws2:9").err
    lab.gpuco("slurm scancel ws2:1")
    lab.run_for(60)
    assert sorted(lab.gpuco("slurm squeue -h -o %i", node="ws2").out.split()) == ["2", "ws1:1"]
    lab.gpuco("slurm scancel --me")
    lab.run_for(60)
    assert ids(lab, "queue") == []
    assert sorted(lab.gpuco("slurm sacct -nXP -o JobID").out.split()) == ["1", "ws2:1", "ws2:2"]


def test_a_nodes_reasons_name_the_labs_ids(lab):
    lab.submit(f"--hold -- {QUICK}")  # so that the copies' numbers differ
    lab.wait(lab.submit(f"--node ws2 --gpus 2 -- {LONG}"), "running")
    own = lab.submit(f"--service -- {LONG}", node="ws2")
    waiting = lab.submit(f"--node ws2 -- {LONG}", user="bob")
    lab.run_for(5)
    assert "running job c2" in lab.gpuco(f"why ws2:{own}").out
    assert "job 1" not in lab.gpuco(f"why {waiting}", user="bob").out
    assert "Still running there: job c2." in lab.gpuco("drain --node ws2", user="root").out
    assert "no --end-jobs: c2." in lab.gpuco("reserve --maintenance --from +10m --for 1h", user="root").out


def test_refusals_name_the_labs_ids_and_say_a_cause_once(lab):
    job = lab.submit(f"--hold -- {QUICK}")
    assert "Not yours: job c1." in lab.gpuco(f"cancel {job}", user="bob", status=1).err
    lab.gpuco(f"release {job}")
    lab.gpuco(f"hold {lab.submit(f'--at +1d -- {QUICK}')}", user="root")
    assert "job c2, since one has held it" in lab.gpuco("release c2", status=1).err
    refusal = lab.gpuco(f"submit --gpus 9 -- {QUICK}", status=2).err
    assert "ws1, ws2: The job asks for 9 GPUs" in refusal
    assert refusal.count("asks for") == 1
    assert "like an id" in lab.gpuco(f"submit --group cg1 -- {QUICK}", status=2).err


def test_a_drained_node_shows_as_such_from_another(lab):
    lab.gpuco("drain --node ws2", user="root")
    lab.run_for(5)
    assert lab.gpuco("slurm sinfo -h -N -o '%N %T'").out.splitlines() == ["ws1 idle", "ws2 drained"]
    assert "ws2" in lab.gpuco("slurm sinfo -R").out


def test_an_unknown_name_may_be_of_another_nodes_job(lab):
    lab.submit(f"--name page {SERVICE}", node="ws2")
    for command in ("why", "cancel"):
        assert "write NODE:NAME" in lab.gpuco(f"{command} page", status=2).err
    assert "Job ws2:1 (page)" in lab.gpuco("why ws2:page").out
