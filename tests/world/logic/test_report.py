"""`gpuco report` and the queue's rows tell what the jobs came to."""

import re
from pathlib import Path

import pytest

from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.protocol import requests

HOSTILE = "<b>$x^$\x1b"


def page_text():
    return re.sub(r"<[^>]+>", "", Path("r.html").read_text())


def until_warned(world, job):
    world.until(lambda: world.oracle.told.jobs[str(job)].view["warnings"])


def rows(world, user="ada", cluster=False):
    with world.logged_in(user):
        return call(Home().cluster() if cluster else Home(), requests.OVERVIEW)["rows"]


def test_a_night_leads_with_its_waste_its_failures_and_its_best_run(world):
    world.start(cards=3)
    hung = world.submit("--exclusive -- train work=60 hangs=traceback hang=9999")
    diverged = world.submit("--exclusive -- tune work=120 diverges=1")
    world.gpuco(["submit", "--name", HOSTILE, "--param", "seed=3,1,2", "--", "evaluate", "work=10", "seed={seed}"])
    failed = world.submit("-- serve work=900")
    world.run_of(failed).fail(1, 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: <i>')
    until_warned(world, hung)
    world.wait(diverged)
    world.gpuco(f"cancel {hung}")
    hung_s = world.wait(hung)["run_s"] - 32

    report = world.gpuco("report --json --html r.html").json
    outcomes, wasted = report["outcomes"], report["outcomes"]["wasted_gpu_hours"]
    assert outcomes["jobs"] == {"done": 4, "failed": 1, "cancelled": 1}
    assert (wasted["stalled"], wasted["not_finite"]) == pytest.approx((hung_s / 3600, 60 / 3600), abs=0.004)
    assert [(each["id"], each["code"]) for each in outcomes["warnings"]] == [
        (hung, "stalled"),
        (diverged, "not_finite"),
    ]
    assert [(each["ids"], each["cause"]) for each in outcomes["failures"]] == [([failed], "KeyError: <i>")]
    assert [(each["best"]["id"], each["best"]["parameters"]) for each in outcomes["sweeps"]] == [(4, {"seed": "1"})]
    assert report["gpus"][world.show(hung)["gpus"][0]]["advice"][0].startswith(f"Job {hung} wasted ")

    for text in (page_text(), world.gpuco("report").out):
        words = ("6 jobs ran", "GPU time wasted", "--stop-if stalled", "Warnings", "KeyError", "Best: job 4", "Cooling")
        assert sorted(words, key=text.index) == list(words)
        assert "\x1b" not in text
    assert not re.search("<[bi]>", Path("r.html").read_text())

    private = world.gpuco("report --json --html r.html", user="eve").out + page_text()
    assert "6 jobs ran" in private
    assert not re.search("KeyError|seed|loss|--stop-if", private)


def test_a_job_leads_with_its_error_and_its_curves_even_without_a_card(world):
    run = world.run_of(job := world.submit("--gpus 0 -- train work=900 prints=0"))
    for step in range(1, 4):
        run.print(f"step {step}/9 val_loss={1 / step:.2f}")
        world.run_for(10)
    run.fail(1, 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1')
    world.wait(job)
    out = world.gpuco(f"report {job} --html r.html").out
    assert re.match(r"Job 1 \(train\): failed: exited with code 1\. It ran for", out)
    assert "Error: KeyError: 1" in out
    assert re.search(r"val_loss +0.33 +1 +0.33 +1\n", out)
    assert Path("r.html").read_text().count("<svg") == 1
    assert "use --html" in world.gpuco(f"report {job} --png r.png", status=1).err


@pytest.mark.parametrize("cluster", [False, True])
def test_a_folded_sweep_shows_its_jobs_warnings(world, cluster):
    world.start(cards=2, nodes=1 + cluster)
    Path("rows.csv").write_text("work,how\n60,diverges=1\n60,hangs=traceback\n")
    first, second = world.gpuco(
        f"submit {'--cluster' * cluster} --csv rows.csv -- train work={{work}} {{how}} hang=9999"
    ).ids
    until_warned(world, second)
    (row,) = rows(world, cluster=cluster)
    assert row["reason"] == "1 stalled, 1 NaN; 1 running, 1 done"
    assert [(each["code"], each["text"].partition(":")[0]) for each in row["troubles"]] == [
        ("stalled", f"job {second}"),
        ("not_finite", f"job {first}"),
    ]
    if not cluster:
        assert rows(world, "eve")[0]["reason"] == "1 stalled; 1 running, 1 done"


def test_runs_that_were_stopped_early_are_no_failures(world):
    world.start(cards=2)
    world.gpuco("submit --stop-early loss:min --param seed=1,2,30,40,50,60,70 -- train work=100 seed={seed}")
    world.submit("--hold --group g1 -- train")
    world.wait(7)
    stopped = sum(world.show(job)["reason_code"] == "stopped_early" for job in range(1, 8))
    assert stopped
    assert f"{stopped} stopped early" in rows(world)[0]["reason"]
    assert "cancelled" not in rows(world)[0]["reason"]
    outcomes = world.gpuco("report --json").json["outcomes"]
    assert (outcomes["jobs"]["stopped_early"], outcomes["failures"], outcomes["advice"]) == (stopped, [], [])


def test_a_sweep_has_the_best_run_that_status_names_whoever_asks(world):
    world.start(cards=5)
    silent = "train work=inf prints=0 setup=0"
    world.gpuco(f"submit --group named --param a=1..3 -- {silent}", user="bob")
    world.gpuco(f"submit --param a=1,2 -- {silent}", user="bob")
    for job, line in enumerate(("val_acc=0.9", "val_acc=0.5", "val_acc=0.4", "train_loss=1", "train_loss=2"), 1):
        world.run_of(job).print(line)
        world.run_of(job).finish()
        world.run_for(100 if job == 1 else 2)
    sweeps = world.admin("report --since 1m --json").json["outcomes"]["sweeps"]
    assert {each["group"]: each["best"] and each["best"]["id"] for each in sweeps} == {"named": 1, "g2": None}
