"""The profile under the real Snakemake."""

import os
import signal
import subprocess

import pytest

from tests.support.live import TIMEOUT_S, until

SNAKEFILE = """
rule report:
    input: expand("model.{seed}", seed=[1, 2])
    output: "report"
    shell: "cat {input} > {output}"

rule train:
    output: "model.{seed}"
    threads: 2
    resources: gpu=2, mem_mb=2000, runtime=90
    shell: "echo $CUDA_VISIBLE_DEVICES > {output}"

rule broken:
    output: "never"
    shell: "exit 3"

rule slow:
    output: "late"
    shell: "echo asleep $((6 * 7)); sleep 1000"

rule many:
    input: expand("part.{number}", number=range(20))

rule part:
    output: "part.{number}"
    resources: gpu=4
    shell: "sleep 1000"
"""


def command(node, *targets):
    (node.work / "Snakefile").write_text(SNAKEFILE)
    return ["snakemake", "--profile", node.run("snakemake").stdout.strip(), *targets]


def start(node, *targets):
    """Start it in a process group of its own, as a shell would."""
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    return subprocess.Popen(command(node, *targets), env=node.env, cwd=node.work, **how)


def have_ended(node):
    return not {"queued", "running"} & set(node.states())


def test_rules_get_what_they_ask_for_and_a_failure_is_seen(node):
    output = start(node, "--keep-going", "report", "never").communicate(timeout=2 * TIMEOUT_S)[0]
    assert "Error in rule broken" in output
    assert [len(line.split(",")) for line in (node.work / "report").read_text().split()] == [2, 2]
    jobs = {job["name"]: job for job in node.ask("queue", ended_too=True)}
    asked = jobs["train 1"]["request"]
    assert (asked["gpus"], asked["cpus"], asked["time_limit_s"], round(asked["ram_mib"], -1)) == (2, 2, 5400, 1910)
    assert (jobs["report"]["gpus"], jobs["broken"]["state"]) == ([], "failed")


def test_ctrl_c_while_it_asks_for_the_status_of_20_jobs_cancels_them_all(node):
    # Snakemake forgets its jobs while it asks for their status. This makes that moment last.
    asking = "f() (test -e all-queued && touch asking && sleep 1000; echo running); f"
    workflow = start(node, "many", "--cluster-generic-status-cmd", asking)
    until(lambda: len(node.states()) == 20)
    (node.work / "all-queued").touch()
    until((node.work / "asking").exists)
    os.killpg(workflow.pid, signal.SIGINT)
    workflow.communicate(timeout=TIMEOUT_S)
    until(lambda: have_ended(node))
    assert node.states() == ["cancelled"] * 20


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_its_jobs_end_when_it_is_killed_while_it_still_submits(node, number):
    workflow = start(node, "many")
    until(lambda: len(node.states()) >= 2)
    workflow.send_signal(number)
    workflow.communicate(timeout=TIMEOUT_S)  # a submit that was under way has the pipe too
    until(lambda: have_ended(node))
    assert set(node.states()) == {"cancelled"}
    assert "Snakemake has ended" in node.show(2)["reason"]


def test_its_jobs_end_when_it_is_itself_a_job_and_is_cancelled(node):
    workflow = node.submit("--gpus", 0, "--", *command(node, "late"))
    until(lambda: len(node.states()) == 2 and "asleep 42" in node.log(2))
    node.run("cancel", "--grace", "1s", workflow)  # on SIGTERM, Snakemake waits for its jobs
    assert [node.ended(job_id)["state"] for job_id in (workflow, 2)] == ["cancelled"] * 2


def test_after_a_kill_it_submits_the_cancelled_job_again(node):
    node.run("drain")
    workflow = start(node, "model.1")
    next(line for line in workflow.stdout if "Submitted job" in line)
    until(lambda: list((node.work / ".snakemake/incomplete").iterdir()))
    workflow.kill()
    workflow.communicate(timeout=TIMEOUT_S)
    assert node.ended(1)["state"] == "cancelled"
    node.run("resume")
    start(node, "--unlock").communicate(timeout=TIMEOUT_S)
    output = (again := start(node, "model.1")).communicate(timeout=2 * TIMEOUT_S)[0]
    assert (again.returncode, node.states()) == (0, ["cancelled", "done"]), output


def test_with_immediate_submit_its_jobs_go_on(node):
    start(node, "model.1", "--immediate-submit", "--notemp").communicate(timeout=2 * TIMEOUT_S)
    assert node.ended(1)["state"] == "done"


def test_a_submit_whose_shell_has_been_orphaned_queues_nothing(node):
    (script := node.work / "job.sh").write_text('# properties = {"rule": "a", "resources": {}, "threads": 1}\ntrue\n')
    orphan = node.run("snakemake", "--ends-with", 1, "--submit", script, status=2, start_new_session=True)
    assert "has ended" in orphan.stderr
    assert not node.states()
