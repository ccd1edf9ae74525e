"""`gpuco results`, for jobs that print what a test has them print."""

import csv
import json
from pathlib import Path

import pytest

from gpuco.cli.inspect.results.mean_curve import mean_curve
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.protocol import requests
from gpuco.protocol.rows import cut_down, unpacked

SILENT = "train work=inf prints=0 setup=0"


def play(world, job, *lines, code=0):
    """Have the job print these lines, and then end, unless `code` is None."""
    run = world.run_of(job)
    for line in lines:
        run.print(line)
        run.has_diverged = "loss=nan" in line  # the truth, for the oracle
        world.run_for(2)
    if code is not None:
        run.fail(code) if code else run.finish()
        world.wait(job)


def epochs(*accuracies, loss=lambda epoch: 1 / epoch):
    return [f"Epoch {n}/{len(accuracies)} loss={loss(n)} val_acc={each}" for n, each in enumerate(accuracies, 1)]


def cells(world, line):
    return [row.split() for row in world.gpuco(f"results {line}").out.splitlines()]


def ids(world, line):
    return [row["id"] for row in world.gpuco(f"results {line} --json").json]


@pytest.fixture
def sweep(world):
    """Of lr=1, both runs are sound. Of lr=2, one fails and one goes NaN. Of lr=3, one still runs."""
    world.start(cards=6).gpuco(f"submit --keep-going --param lr=1..3 --param seed=1,2 -- {SILENT} out={{seed}}")
    play(world, 1, *epochs(0.5, 0.8, 0.6, 0.6))
    play(world, 2, *epochs(0.5, 0.6, 0.6, 0.7))
    play(world, 3, *epochs(0.99), code=1)
    play(world, 4, *epochs(0.95, 0.01, loss=lambda epoch: "nan" if epoch > 1 else 1))
    play(world, 5, *epochs(0.1, 0.2))
    play(world, 6, *epochs(0.1, 0.9, 0.3)[:2], code=None)
    return world


def test_failed_and_nan_runs_rank_last_in_every_order(sweep):
    assert ids(sweep, "g1 --sort val_acc") == [5, 1, 2, 6, 4, 3]
    assert ids(sweep, "g1 --sort val_acc --reverse") == [6, 2, 1, 5, 3, 4]
    assert ids(sweep, "g1 --sort lr") == [1, 2, 5, 6, 3, 4]
    assert [row[0] for row in cells(sweep, "g1")[1:]] == list("125634")
    assert cells(sweep, "g1")[-1][:5] == ["4", "2", "2", "done,", "NaN"]
    assert ids(sweep, "g1 seed=1 --sort val_acc") == [5, 1, 3]
    assert ids(sweep, "g1") == [1, 2, 3, 4, 5, 6]


def test_the_best_value_comes_with_its_step_and_the_other_metrics_then(sweep):
    rows = sweep.gpuco("results g1 --best val_acc:max --json").json
    assert [row["id"] for row in rows] == [6, 1, 2, 5, 3, 4]
    assert rows[1]["best"] | {"t_s": 0} == {"metric": "val_acc", "value": 0.8, "step": 2, "t_s": 0}
    assert (rows[1]["metrics"], rows[1]["last_metrics"]) == (
        {"loss": 0.5, "val_acc": 0.8},
        {"loss": 0.25, "val_acc": 0.6},
    )
    assert cells(sweep, "g1 --best val_acc")[2] == ["1", "1", "1", "done", "0.8", "2", "0.5"]
    assert ids(sweep, "1 2 5 --best val_acc:min") == [5, 1, 2]


def test_a_mean_has_only_sound_runs_and_says_which_it_left_out(sweep):
    first, second, last = sweep.gpuco("results g1 --mean-over seed --best val_acc:max --json").json
    assert (first["parameters"], first["ids"], first["counts"]["val_acc"]) == ({"lr": "1"}, [1, 2], 2)
    assert (first["metrics"]["val_acc"], first["deviations"]["val_acc"]) == pytest.approx((0.75, 0.1 / 2**0.5))
    assert (second["count"], second["deviations"]["val_acc"]) == (1, None)
    assert second["left_out"] == [{"id": 6, "why": "running"}]
    assert (last["metrics"], [each["why"] for each in last["left_out"]]) == ({}, ["failed", "not_finite"])
    rows = list(csv.DictReader(sweep.gpuco("results g1 --mean-over seed --sort val_acc --csv").out.splitlines()))
    assert [(row["lr"], row["val_acc_count"], row["left_out"]) for row in rows] == [
        *(("3", "1", "1"), ("1", "2", "0"), ("2", "0", "2"))
    ]
    table = sweep.gpuco("results g1 --mean-over seed").out
    assert "0.650 ± 0.071" in table
    assert "1 failed, 1 NaN" in table


def test_the_history_in_each_form(sweep):
    (row,) = sweep.gpuco("results 4 --history --json").json
    assert [point[1:] for point in row["history"]["loss"]] == [[1, 1], [2, None]]
    assert row["history"]["loss"][1][0] - row["history"]["loss"][0][0] == pytest.approx(2, abs=1.1)
    rows = csv.DictReader(sweep.gpuco("results 4 6 --history --csv --columns loss").out.splitlines())
    assert [(row["id"], row["metric"], row["step"], row["value"]) for row in rows] == [
        *(("4", "loss", "1", "1.0"), ("4", "loss", "2", "nan"), ("6", "loss", "1", "1.0"), ("6", "loss", "2", "0.5"))
    ]
    assert ["1", "1", "1", "done", "▁█▃▃", "0.5", "0.5", "0.8", "0.6"] in cells(sweep, "1 6 --history")


def test_the_table_has_few_columns_unless_asked(world):
    names = ["speed", "aux_a", "aux_b", "aux_c", "loss", "val_loss"]
    play(world, world.submit(f"-- {SILENT}"), f"gpuco-metrics {json.dumps(dict.fromkeys(names, 1))}")
    table = cells(world, "1")
    assert table[0] == ["id", "state", "val_loss", "loss", "speed", "aux_a"]
    assert "aux_b, aux_c" in " ".join(table[-1])
    assert "--columns" in table[-1]
    assert cells(world, "1 --columns 'aux_[bc],loss'") == [
        ["id", "state", "aux_b", "aux_c", "loss"],
        ["1", "done", "1", "1", "1"],
    ]
    assert cells(world, "1 --columns all")[0][2:] == cells(world, "1 --csv")[0][0].split(",")[2:] == names
    assert world.gpuco("results 1 --columns loss --json").json[0]["metrics"] == {"loss": 1}
    for bad, hint in {
        "--columns los": "'loss'",
        "--best speed": "val_loss:min",
        "--best val_los:min": "'val_loss'",
        "--mean-over seed": "no parameter",
        "--mean-over seed --history": "--png",
        "--png /nowhere/a.png --columns 'x*'": "x*",
    }.items():
        assert hint in world.gpuco(f"results 1 {bad}", status=2).err


def test_jobs_that_were_submitted_one_by_one_differ_in_their_arguments(world):
    for size, seed, accuracy in ((8, 1, 0.2), (8, 2, 0.4), (4, 1, 0.9)):
        arguments = f"--batch-size {size} --seed={seed} --out runs/{size}-{seed} --api-key hush-hush-{size}{seed}"
        play(world, world.submit(f"-- {SILENT} {arguments}"), f"val_acc={accuracy}")
    assert cells(world, "1-3 --sort batch_size")[:2] == [
        ["id", "batch-size", "seed", "out", "state", "val_acc"],
        ["3", "4", "1", "runs/4-1", "done", "0.9"],
    ]
    means = world.gpuco("results 1-3 --mean-over seed --json").json
    assert [(row["parameters"], row["ids"]) for row in means] == [
        ({"batch-size": "8"}, [1, 2]),
        ({"batch-size": "4"}, [3]),
    ]
    play(world, world.submit(f"-- {SILENT}"), "val_acc=0")
    assert "hush" not in (text := world.gpuco("results 1-4 --columns all").out)
    assert "***" in text


def test_sweeps_with_other_arguments_or_other_code_share_no_mean(world):
    for model in ("a", "b", "b"):
        world.gpuco(f"submit --group all --param seed=1,2 -- train work=1 model={model} out={{seed}}")
        if model == "b":
            world.repository.edit()
    world.gpuco("wait all")
    assert [row["ids"] for row in world.gpuco("results all --mean-over seed --json").json] == [[1, 2], [3, 4], [5, 6]]
    assert [row["count"] for row in world.gpuco("results all --mean-over seed,code --json").json] == [2, 4]


def test_the_lines_of_a_sweep_and_its_variables_are_told_apart(world):
    Path("lines").write_text("".join(f"train work=1 model={model} seed={{seed}}\n" for model in "ab"))
    world.gpuco("submit --group all --commands lines --param seed=1,2 --env SIZE=small")
    secrets = "--env API_KEY=opensesame --env UNMARKED=x7Kq92mZp41LwB"
    world.gpuco(f"submit --group all --commands lines --param seed=1,2 --env SIZE=large {secrets}")
    world.gpuco("wait all")
    assert [row["parameters"]["model"] for row in world.gpuco("results 1-4 --json").json] == list("aabb")
    rows = world.gpuco("results all --mean-over seed --json").json
    assert [(row["parameters"]["model"], row["parameters"]["SIZE"], row["ids"]) for row in rows] == [
        *(("a", "small", [1, 2]), ("b", "small", [3, 4]), ("a", "large", [5, 6]), ("b", "large", [7, 8]))
    ]
    assert (rows[-1]["parameters"]["API_KEY"], rows[-1]["parameters"]["UNMARKED"][:7]) == ("***", "digest:")
    assert {"model", "SIZE"} <= world.gpuco("status --json").json["sweeps"][0]["best"]["parameters"].keys()


def test_a_job_like_another_shows_the_value_that_it_was_given_last(world):
    for line in ("-- train lr=0.1", "--like 1 -- lr=0.01", "--like 2 -- lr=0.001"):
        world.submit(f"--hold {line}")
    assert [row[:2] for row in cells(world, "1-3 --sort lr")[1:4]] == [["3", "0.001"], ["2", "0.01"], ["1", "0.1"]]


def test_a_parameter_and_a_metric_of_one_name(world):
    world.start(cards=3).gpuco(f"submit --param loss=huber,l1,mse -- {SILENT}")
    for job, loss in enumerate((0.5, 0.9, 0.1), 1):
        play(world, job, f"Epoch 1/1 loss={loss}")
    assert ids(world, "g1 --best loss:min") == ids(world, "g1 --sort loss") == [3, 1, 2]
    assert ids(world, "g1 --sort param:loss") == [1, 2, 3]
    assert cells(world, "g1 --csv")[:2] == [["id,param:loss,state,loss"], ["1,huber,done,0.5"]]


def test_the_history_of_a_parameter_is_not_missed(sweep):
    assert sweep.gpuco("results g1 --history --columns lr").err == ""


def test_a_metric_named_as_a_formula_or_with_an_escape_is_made_safe(world):
    metrics = {"=1+1": 1, "a\x1b[2Jb": 2, r"$\frac{$": -3}
    job = world.submit(f"--param x=-cmd -- {SILENT}")
    play(world, job, f"gpuco-metrics {json.dumps(metrics)}")
    header, row = csv.reader(world.gpuco("results 1 --csv").out.splitlines())
    assert (header[3:], row[1:]) == (["'=1+1", r"a\x1b[2Jb", r"$\frac{$"], ["'-cmd", "done", "1.0", "2.0", "-3.0"])
    for options in ("", "--history", "--history --csv", "--mean-over x", "--mean-over x --csv", "--png a.png"):
        text = world.gpuco(f"results 1 {options}").out
        assert "\x1b" not in text
        assert ",=" not in text
        assert r"a\x1b[2Jb" in text
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_another_users_metrics_and_arguments_are_hidden(world):
    play(world, world.submit(f"--param private=hush -- {SILENT} word=hush"), "hush=0.5 val_acc=0.9")
    world.submit(f"--hold --env WORD=hush -- {SILENT} word=hush2")
    (row, _) = world.gpuco("results 1 2 --history --best val_acc:max --json", user="bob").json
    assert (row["state"], row["parameters"], row["metrics"], row["history"], row["best"]) == ("done", {}, {}, {}, None)
    told = world.gpuco("results 1 2 --columns all", user="bob")
    assert (told.out.split(), "private" in told.err) == (["id", "state", "1", "done", "2", "held"], True)
    assert "are private" in world.gpuco("results 1 2 --mean-over private", user="bob", status=2).err


def test_jobs_of_a_cluster_and_of_another_node(world):
    world.start(nodes=2, system=False)
    play(world, world.submit(f"--node ws2 -- {SILENT} lr=1"), *epochs(0.7, 0.6))
    there = world.submit("-- train work=20 lr=2", node="ws2")
    world.run_for(60)
    rows = world.gpuco(f"results c1 ws2:{there} --best loss:min --json").json
    assert [(row["id"], row["parameters"]["lr"], row["best"]["value"]) for row in rows] == [
        *((f"ws2:{there}", "2", 0.048), ("c1", "1", 0.5))
    ]


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_short_view_says_what_the_full_one_does(world, nodes):
    world.start(nodes=nodes, system=False)
    where = "--cluster" * (nodes > 1)
    for line in (
        "--param seed=1,2 --stop-early loss:min -- train work=5",
        "--live-code -- train work=5 exit=3 --api-key hush-hush-hush",
        "--retries 1 -- train work=5 fails=1",
        "--time 20s --checkpoint USR1 --requeue-at-limit -- train work=50 saves=USR1",
        "--hold -- train",
        "--hold --name gone -- train",
        "--at +1h -- train",
    ):
        world.gpuco(f"submit {where} {line}")
    world.gpuco(f"cancel {where} gone")
    world.run_for(300)
    world.run_of(world.submit(f"{where} -- {SILENT}")).print("val_acc=0.5")
    world.run_for(5)
    with world.logged_in("ada"):
        home = Home().cluster() if nodes > 1 else Home()
        runs = call(home, requests.RUNS, jobs=["1-99"])
        views = call(home, requests.QUEUE, jobs=["1-99"], ended_too=True)
    assert len(runs) == 9
    assert unpacked(runs[-1])["metrics"] == {"val_acc": 0.5}
    for run, view in zip(runs, views, strict=True):
        for key in ("group_id", "has_template"):
            run.pop(key, None)
        assert unpacked(run) == unpacked(cut_down(view, run["batch"], view["state"] in ("queued", "held")))


@pytest.mark.parametrize(
    ("name", "start"), [("a.pdf", b"%PDF"), ("a.SVG", b"<?xml"), ("a.jpg", b"\x89PNG"), ("pdf", b"\x89PNG")]
)
def test_a_figure_has_the_format_that_its_name_says(world, name, start):
    play(world, world.submit(f"-- {SILENT}"), *epochs(0.1, 0.2, 0.3, 0.4))
    for command in ("results 1", "report 1"):
        world.gpuco(f"{command} --png {name}")
        assert Path(name).read_bytes().startswith(start)
        Path(name).unlink()


def test_a_figure_of_means_has_a_line_and_a_band_for_each_row(sweep, monkeypatch):
    figures = []
    monkeypatch.setattr("gpuco.cli.inspect.results.figure.to_bytes", lambda figure, _: figures.append(figure) or b"")
    sweep.gpuco("results g1 lr=1,3 --mean-over seed --columns val_acc --png a.png")
    (axes,) = figures[0].axes
    assert [list(line.get_ydata()) for line in axes.lines] == [pytest.approx([0.5, 0.7, 0.6, 0.65]), [0.1, 0.2]]
    band = [y for x, y in axes.collections[0].get_paths()[0].vertices if x == 2]
    assert (min(band), max(band)) == pytest.approx((0.7 - 0.02**0.5, 0.7 + 0.02**0.5))
    assert axes.get_ylim()[1] > max(band)
    assert figures[0].legends[0].texts[0].get_text() == "lr=1 (mean ± deviation, n=2)"
    sweep.gpuco("results g1 lr=2 --mean-over seed --columns val_acc --png a.png")
    assert not figures[1].axes[0].collections


def test_a_mean_curve_interpolates_and_ends_with_its_shortest_run():
    mean = mean_curve([[(0, 0.0), (4, 4.0), (9, 9.0)], [(1, 3.0), (2, 4.0), (3, None), (5, 7.0)]])
    assert (mean.xs, mean.means) == ([1, 2, 3, 5], pytest.approx([2, 3, float("nan"), 6], nan_ok=True))
    assert mean_curve([[(1, 1.0)], [(2, 1.0)]]) is None


def test_rows_that_their_code_splits_say_so(world):
    world.start(cards=3).gpuco(f"submit --keep-going --param seed=1..3 -- {SILENT} out={{seed}}")
    for job in (1, 2, 3):
        play(world, job, "loss=1 acc=1", code=int(job == 2))
    assert "code" not in world.gpuco("results g1").out + world.gpuco("results g1 --mean-over seed").out
    world.repository.edit()
    world.gpuco("retry --failed g1")
    world.until(lambda: len(world.runs_of(2)) == 2)
    world.runs_of(2)[1].finish()
    world.wait(2)
    table = world.gpuco("results g1 --mean-over seed").out
    assert "different code. `--mean-over seed,code`" in table
    assert all("`gpuco show 2 --diff 1`" in each for each in (table, world.gpuco("results g1").out))
    together = world.gpuco("results g1 --mean-over seed --mean-over code,seed").out
    assert together == world.gpuco("results g1 --mean-over seed,code").out
    assert (together.splitlines()[1].split()[0], "--diff" in together) == ("3", False)
    assert cells(world, "1 --columns loss --columns acc")[0] == ["id", "seed", "state", "loss", "acc"]
    assert world.gpuco("results 1 --fields id --fields state").json == [{"id": 1, "state": "done"}]


def test_a_pdf_has_no_type_3_fonts(world):
    play(world, world.submit(f"-- {SILENT}"), *epochs(0.1, 0.2, 0.3, 0.4))
    for command in ("results 1", "report 1"):
        world.gpuco(f"{command} --png a.pdf")
        assert b"/Type3" not in Path("a.pdf").read_bytes()
