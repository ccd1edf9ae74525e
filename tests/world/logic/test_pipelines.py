"""Pipelines: their order, what a resume repeats, and what is refused."""

import os
from pathlib import Path

import pytest

DIAMOND = """
[steps.report]
command = "evaluate work=1 report"
needs = ["train", "baseline"]
gpus = 0

[steps.prepare]
command = ["tune", "work=1", "prepare"]
output = "2G"

[steps.train]
command = "train work=1 needs=data{seed} train{seed}"
needs = "prepare"
params = { seed = "1..2" }

[steps.baseline]
command = "evaluate work=1 baseline"
needs = ["prepare"]
"""


def run_pipeline(world, line, status=0):
    """Return what it printed, and the last word of each command that it ran, in their order."""
    before = len(world.runs)
    printed = world.gpuco(f"pipeline run {line}", status=status).out
    return printed, [run.process.words[-1] for run in world.runs[before:]]


def resume(world, text):
    Path("p.toml").write_text(text)
    return run_pipeline(world, "--resume p.toml")[1]


def states(world):
    return [job["state"] for job in world.gpuco("queue --all --json").json]


def test_steps_run_in_order_and_a_resume_repeats_only_what_failed_or_changed(world):
    (path := Path("p.toml").absolute()).write_text(DIAMOND)
    Path("data1").touch()
    os.chdir("/")
    printed, ran = run_pipeline(world, path, status=1)
    os.chdir(path.parent)
    assert "1 done, 1 failed" in printed
    assert "will not run, since group p.train" in printed
    assert (ran[0], sorted(ran[1:])) == ("prepare", ["baseline", "train1", "train2"])
    Path("data2").touch()
    assert resume(world, DIAMOND) == ["train2", "report"]
    better = DIAMOND.replace("work=1 baseline", "work=1 better")
    assert [resume(world, better) for _ in range(2)] == [["better", "report"], []]
    assert len(run_pipeline(world, "p.toml")[1]) == 5


def test_show_draws_the_graph_without_an_agent(world):
    world.prepare()
    Path("p.toml").write_text(DIAMOND)
    rows = [line.split("not run")[0].rstrip() for line in world.gpuco("pipeline show p.toml").out.splitlines()[1:]]
    assert rows == ["●    prepare", "├─●  train", "● │  baseline", "●─┘  report"]
    assert "4 steps, 5 jobs" in world.gpuco("pipeline check p.toml").out


def test_the_critical_path_goes_first(world):
    world.start(cards=1)
    steps = {"side": (50, []), "head": (10, []), "tail": (500, ["head"]), "last": (5, [])}
    text = "".join(
        f'[steps.{n}]\ncommand = "train work=1 {n}"\nestimate = "{s}s"\nneeds = {needs}\n'
        for n, (s, needs) in steps.items()
    )
    Path("p.toml").write_text(text)
    assert run_pipeline(world, "p.toml")[1] == ["head", "tail", "side", "last"]


def test_a_pipeline_under_way_is_not_started_twice_and_can_be_cancelled(world):
    Path("p.toml").write_text('[steps.a]\ncommand = "train work=999"\n[steps.b]\ncommand = "train"\nneeds = "a"\n')
    assert world.gpuco("pipeline run --no-wait p.toml").out == "1\n2\n"
    assert "still under way" in world.gpuco("pipeline run p.toml", status=2).err
    world.gpuco("pipeline cancel p.toml")
    world.gpuco("wait --all", status=1)
    assert states(world) == ["cancelled", "cancelled"]


@pytest.mark.parametrize(
    ("before", "after", "complaint"),
    [
        ('output = "2G"', 'needs = "report"', "cycle: report needs train needs prepare needs report"),
        (
            'needs = "prepare"',
            'needs = "prepar"',
            "train needs 'prepar', and there is no such step. Did you mean 'prepare'",
        ),
        ("gpus = 0", "gpu = 0", "steps.report.gpu: unknown key. Did you mean 'gpus'"),
        ("gpus = 0", 'time = "soon"', "steps.report.time: 'soon' is not a duration"),
        ("gpus = 0", 'priority = "high"', "priority: 'high' is not a whole number"),
        ("gpus = 0", "at = 2001-03-01T14:00:00", "is in the past"),
        ("gpus = 0", 'after = "train"', "depends on in `needs`"),
        ('"1..2"', '"1..99999999"', "at most 100,000"),
        ('["tune",', '["no-such-program",', "Step prepare: There is no program"),
    ],
)
def test_check_names_the_fault(world, before, after, complaint):
    world.prepare()
    Path("p.toml").write_text(DIAMOND.replace(before, after))
    assert complaint in world.gpuco("pipeline check p.toml", status=2).err


def test_a_pipeline_is_stored_whole_or_not_at_all(world):
    Path("p.toml").write_text(DIAMOND.replace("gpus = 0", "gpus = 9"))
    assert "Step p.report" in world.gpuco("pipeline run p.toml", status=2).err
    assert states(world) == []


def test_a_namesake_in_another_folder_is_neither_shown_nor_cancelled_nor_replaced(world):
    Path("other").mkdir()
    for path in ("p.toml", "other/p.toml"):
        Path(path).write_text('[steps.a]\ncommand = "train"\nhold = true\n')
    world.gpuco("pipeline run --no-wait other/../p.toml")
    assert world.gpuco("pipeline cancel other/p.toml --json").json["steps"][0]["state"] == "not run"
    assert "Another pipeline named p" in world.gpuco("pipeline run --resume other/p.toml", status=2).err
    assert world.gpuco("pipeline show p.toml --json").json["steps"][0]["state"] == "held"


def test_a_resume_gives_waiting_steps_their_new_options_and_minds_steps_that_are_gone(world):
    def resubmit(text, **options):
        Path("p.toml").write_text(text)
        return world.gpuco("pipeline run --resume --no-wait p.toml", **options)

    step = '[steps.a]\ncommand = "train"\nhold = true\narray = "1-2%1"\ntime = '
    assert [resubmit(step + limit).out.split() for limit in ("'1m'", "'60s'", "'90s'")] == [["1", "2"], [], ["3", "4"]]
    assert states(world) == ["cancelled", "cancelled", "held", "held"]
    assert [world.show(3)["request"][key] for key in ("time_limit_s", "max_running")] == [90, 1]
    assert "gpuco cancel p.a" in resubmit(step.replace(".a]", ".b]") + "'90s'", status=2).err
    world.gpuco("pipeline cancel p.toml")
    assert set(states(world)) == {"cancelled"}


def test_a_resume_with_fewer_parameters_repeats_what_comes_after(world):
    Path("data1").touch()
    Path("data2").touch()
    resume(world, DIAMOND)
    assert resume(world, DIAMOND.replace('"1..2"', '"1"')) == ["report"]
