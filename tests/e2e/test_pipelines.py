import subprocess
import sys

import pytest

DIAMOND = """
[steps.report]
command = "echo report >> ran"
needs = ["train", "baseline"]
gpus = 0

[steps.prepare]
command = ["sh", "-c", "echo prepare >> ran"]
output = "2G"

[steps.train]
command = "echo train{seed} >> ran; test {seed} = 1 -o -e mended"
needs = "prepare"
params = { seed = "1..2" }

[steps.baseline]
command = "echo baseline >> ran"
needs = ["prepare"]
"""


def runs(live):
    ran = (live.work / "ran").read_text().split()
    (live.work / "ran").write_text("")
    return ran


def test_steps_run_in_order_and_a_resume_repeats_only_what_failed_or_changed(agent):
    (agent.work / "p.toml").write_text(DIAMOND)
    result = agent.run("pipeline", "run", agent.work / "p.toml", cwd="/", status=1)
    assert "1 done, 1 failed" in result.stdout
    assert "will not run, since group p.train" in result.stdout
    assert sorted((ran := runs(agent))[1:]) == ["baseline", "train1", "train2"]
    assert ran[0] == "prepare"
    (agent.work / "mended").touch()
    agent.run("pipeline", "run", "--resume", "p.toml")
    assert runs(agent) == ["train2", "report"]
    (agent.work / "p.toml").write_text(DIAMOND.replace("echo baseline", "echo better"))
    agent.run("pipeline", "run", "--resume", "p.toml")
    assert runs(agent) == ["better", "report"]
    agent.run("pipeline", "run", "--resume", "p.toml")
    assert runs(agent) == []
    agent.run("pipeline", "run", "p.toml")
    assert len(runs(agent)) == 5


def test_show_draws_the_graph_without_an_agent(live):
    (live.work / "p.toml").write_text(DIAMOND)
    rows = [
        line.split("not run")[0].rstrip() for line in live.run("pipeline", "show", "p.toml").stdout.splitlines()[1:]
    ]
    assert rows == ["●    prepare", "├─●  train", "● │  baseline", "●─┘  report"]
    assert "4 steps, 5 jobs" in live.run("pipeline", "check", "p.toml").stdout


def test_the_critical_path_goes_first(live):
    live.start("--mock-gpus", 1)
    steps = {"side": (50, []), "head": (10, []), "tail": (500, ["head"]), "last": (5, [])}
    text = "".join(
        f'[steps.{n}]\ncommand = "echo {n} >> ran"\nestimate = {s}\nneeds = {needs}\n'
        for n, (s, needs) in steps.items()
    )
    (live.work / "p.toml").write_text(text)
    live.run("pipeline", "run", "p.toml")
    assert runs(live) == ["head", "tail", "side", "last"]


def test_a_pipeline_under_way_is_not_started_twice_and_can_be_cancelled(agent):
    (agent.work / "p.toml").write_text('[steps.a]\ncommand = "sleep 999"\n[steps.b]\ncommand = "true"\nneeds = "a"\n')
    assert agent.run("pipeline", "run", "--no-wait", "p.toml").stdout == "1\n2\n"
    assert "still under way" in agent.run("pipeline", "run", "p.toml", status=2).stderr
    agent.run("pipeline", "cancel", "p.toml")
    agent.run("wait", "--all", status=1)
    assert agent.states() == ["cancelled", "cancelled"]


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
        ('["sh", "-c",', '["no-such-program",', "Step prepare: There is no program"),
    ],
)
def test_check_names_the_fault(live, before, after, complaint):
    (live.work / "p.toml").write_text(DIAMOND.replace(before, after))
    assert complaint in live.run("pipeline", "check", "p.toml", status=2).stderr


def test_a_pipeline_is_stored_whole_or_not_at_all(agent):
    (agent.work / "p.toml").write_text(DIAMOND.replace("gpus = 0", "gpus = 9"))
    assert "Step p.report" in agent.run("pipeline", "run", "p.toml", status=2).stderr
    assert agent.states() == []


def test_a_single_node_never_loads_ray_and_says_that_it_is_in_no_cluster(live):
    modules = "gpuco.agent.main, gpuco.cli.jobs.pipeline, gpuco.cli.admin.cluster, gpuco.tui.app"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'ray' not in sys.modules"], check=True)
    assert "in no cluster" in live.run("cluster", "status", status=1).stdout
    assert "gpuco cluster status" in live.run("show", "c1", status=1).stderr


def test_a_namesake_in_another_folder_is_neither_shown_nor_cancelled_nor_replaced(agent):
    (agent.work / "other").mkdir()
    for path in ("p.toml", "other/p.toml"):
        (agent.work / path).write_text('[steps.a]\ncommand = "true"\nhold = true\n')
    agent.run("pipeline", "run", "--no-wait", "other/../p.toml")
    assert agent.json("pipeline", "cancel", "other/p.toml")["steps"][0]["state"] == "not run"
    assert "Another pipeline named p" in agent.run("pipeline", "run", "--resume", "other/p.toml", status=2).stderr
    assert agent.json("pipeline", "show", "p.toml")["steps"][0]["state"] == "held"


def test_a_resume_gives_waiting_steps_their_new_options_and_minds_steps_that_are_gone(agent):
    def resume(text, **options):
        (agent.work / "p.toml").write_text(text)
        return agent.run("pipeline", "run", "--resume", "--no-wait", "p.toml", **options)

    step = '[steps.a]\ncommand = "true"\nhold = true\narray = "1-2%1"\ntime = '
    assert [resume(step + limit).stdout.split() for limit in ("60", "60", "90")] == [["1", "2"], [], ["3", "4"]]
    assert agent.states() == ["cancelled", "cancelled", "held", "held"]
    assert [agent.show(3)["request"][key] for key in ("time_limit_s", "max_running")] == [90, 1]
    assert "gpuco cancel p.a" in resume(step.replace(".a]", ".b]") + "90", status=2).stderr
    agent.run("pipeline", "cancel", "p.toml")
    assert set(agent.states()) == {"cancelled"}


def test_a_resume_with_fewer_parameters_repeats_what_comes_after(agent):
    (agent.work / "mended").touch()
    for text in (DIAMOND, DIAMOND.replace('"1..2"', '"1"')):
        (agent.work / "ran").write_text("")
        (agent.work / "p.toml").write_text(text)
        agent.run("pipeline", "run", "--resume", "p.toml")
    assert runs(agent) == ["report"]
