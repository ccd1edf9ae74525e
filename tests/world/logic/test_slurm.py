"""How the jobs of sbatch scripts are queued."""

from pathlib import Path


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
