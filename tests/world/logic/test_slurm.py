"""How the jobs of sbatch scripts are queued."""

from pathlib import Path

import pytest

from gpuco.protocol.reasons import because


def script(directives):
    Path("job.sbatch").write_text(f"#!/bin/bash\n#SBATCH {directives}\ntrain\n")
    return "job.sbatch"


def test_a_dependency_on_an_array_and_a_singleton_wait_for_all_of_it(world):
    world.gpuco(f"submit {script('-J fit -a 1-2 -G 0')}")
    world.run_of(1).finish()
    world.wait(1)
    later = [world.submit(script(f"-G 0 {each}")) for each in ("-d afterok:1", "-J fit -d singleton")]
    world.run_of(other := world.submit(script("-G 0 -J other -d singleton"))).finish()
    assert world.wait(other)["state"] == "done"
    assert [world.state(job) for job in (2, *later)] == ["running", "queued", "queued"]
    assert [world.wait(job)["state"] for job in later] == ["done", "done"]


def test_too_many_cpus_are_cut_down_and_too_much_memory_is_refused(world):
    world.start("[jobs]\ncpus = 2\nram_mib = 4096")
    assert "gets the 2" in world.gpuco(f"submit {script('-c 64')}").err
    assert "#SBATCH lines of job.sbatch" in world.gpuco(f"submit {script('--mem=1T')}", status=2).err
    assert world.wait(world.submit("--mem 1G job.sbatch"))["state"] == "done"


def test_other_ways_to_submit_say_that_they_ignore_the_directives(world):
    Path("lines").write_text(f"bash {script('-a 1-2')}")
    assert "#SBATCH lines are ignored" in world.gpuco("submit --commands lines").err


def test_each_kind_of_dependency_is_obeyed(world):
    world.gpuco(f"submit {script('-a 1-2 -G 0 -H')}")
    kinds = ("after:1", "afternotok:1", "aftercorr:1 -a 1-2")
    started, handler, first, second = (
        i for each in kinds for i in world.gpuco(f"submit {script(f'-G 0 -d {each}')}").ids
    )
    assert {world.state(job) for job in (started, handler, first, second)} == {"queued"}
    world.gpuco("release 1 2")
    world.wait(started, "running")
    world.run_of(2).finish()
    world.wait(second, "running")
    assert (world.state(first), world.state(handler)) == ("queued", "queued")
    world.run_of(1).kill()
    assert [world.wait(job)["state"] for job in (first, handler)] == ["cancelled", "done"]


def test_an_account_is_a_project_where_there_are_any(world):
    reply = world.gpuco(f"submit {script('-G 0 -A vision')}")
    assert "--account is ignored" in reply.err
    assert world.show(reply.ids[0])["request"]["project"] is None
    world.reload("[projects.vision]\n[projects.common]\n[projects.speech]\ngroup = 'speech'")
    assert world.show(world.submit("job.sbatch"))["request"]["project"] == "vision"
    assert world.show(world.submit("--project common job.sbatch"))["request"]["project"] == "common"
    assert "not in the project" in world.gpuco(f"submit {script('-A speech')}", status=2).err
    assert "no project 'other'" in world.gpuco(f"submit {script('-A other')}", status=2).err


def test_a_clusters_job_is_charged_to_its_account_on_its_node(world):
    world.start("[projects.vision]", nodes=2)
    node = world.wait(world.submit(f"--cluster {script('-G 1 -A vision')}"))["node"]
    assert world.gpuco("show 1 --json", node=node).json["request"]["project"] == "vision"


def test_an_array_that_has_been_removed_still_counts_as_a_whole(world):
    world.gpuco(f"submit {script('-a 1-2 -G 0')}")
    world.run_of(1).finish()
    world.run_of(2).kill()
    assert [world.wait(job)["state"] for job in (1, 2)] == ["done", "failed"]
    world.gpuco("clean 1 2")
    later = [world.submit(script(f"-G 0 -d {kind}:1")) for kind in ("afterok", "afternotok")]
    assert [world.wait(job)["state"] for job in later] == ["cancelled", "done"]


def warned(world, options, behaviour="saves=USR1", signal="USR1@40", where=""):
    """Submit a script whose program needs more than its time limit, unless it finishes at the signal."""
    return world.submit(f"{options} {script(f'-t 2 --signal={signal} {where}')} work=130 {behaviour}")


@pytest.mark.parametrize("options", ["--requeue-at-limit", "--requeue-at-limit --checkpoint USR1"])
@pytest.mark.parametrize("nodes", [1, 2])
def test_an_exit_after_the_scripts_signal_ends_only_a_slice(world, options, nodes):
    world.start(nodes=nodes)
    first = world.run_of(job := warned(world, options, "saves=USR1 save=20", where=f"-N {nodes}"))
    assert (world.wait(job)["state"], first.signal_names) == ("done", ["SIGUSR1"])
    assert (len(world.runs_of(job)), world.runs_of(job)[-1].has_finished) == (2 * nodes, True)
    assert "handles that signal" not in world.gpuco(f"show {job}").out


@pytest.mark.parametrize(
    ("options", "behaviour", "reason"),
    [
        ("--checkpoint USR1", "saves=USR1", "finished"),
        ("--requeue-at-limit", "saves=USR1 finishes=60 work=100", "finished"),
    ],
)
def test_an_exit_after_the_scripts_signal_is_a_success_unless_slices_remain(world, options, behaviour, reason):
    job = warned(world, options, behaviour)
    assert (world.wait(job)["reason_code"], len(world.runs_of(job))) == (reason, 1)


def test_another_checkpoint_signal_still_follows_the_scripts(world):
    first = world.run_of(job := warned(world, "--requeue-at-limit --checkpoint USR2", "saves=USR1,USR2 save=20"))
    assert (world.wait(job)["state"], first.signal_names) == ("done", ["SIGUSR1", "SIGUSR2"])


def test_a_slice_that_saved_early_is_not_said_to_have_reached_its_limit():
    assert because("next_slice", limit_s=60, note=None).text.startswith("ended at or before its time limit")
