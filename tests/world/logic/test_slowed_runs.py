"""Whatever compares runs says which of them sharing has slowed."""

import csv
import io

import pytest

from gpuco.queue.views.sharing import slowed_pct

SLOWED = "slowed_by_sharing_pct"
HALF = "--gpus 0.5 --group study"


@pytest.fixture
def study(world):
    """Jobs 1 and 2 have shared a card, and 3 has had it to itself."""
    world.start(cards=1, system=False)
    for job in [world.submit(f"{HALF} -- train work=60 seed={seed}") for seed in (1, 2)]:
        world.wait(job)
    world.wait(world.submit(f"{HALF} -- train work=60 seed=3"))
    assert [world.run_of(job).has_shared for job in (1, 2, 3)] == [True, True, False]
    return world


def rows_of(world, options):
    return list(csv.DictReader(io.StringIO(world.gpuco(f"results study --csv {options}").out)))


@pytest.mark.parametrize("options", ["", "--best loss:min", "--history"])
def test_each_form_of_results_marks_the_slowed_runs(study, options):
    table = study.gpuco(f"results study {options}").out
    assert table.count("done, slowed") == 2
    assert "by sharing a card" in table
    items = study.gpuco(f"results study --json {options}").json
    assert [item.get(SLOWED) for item in items] == [study.show(job)[SLOWED] for job in (1, 2, 3)]
    assert {row["id"] for row in rows_of(study, options) if row[SLOWED]} == {"1", "2"}


def test_show_gives_the_loss_and_a_run_that_was_alone_has_no_mark(study):
    view = study.show(1)
    assert 3 < view[SLOWED] == round(100 * view["lost_to_sharing_s"] / view["run_s"], 1)
    assert "slowed by sharing" in study.gpuco("show 1").out
    assert not any("slowed" in study.gpuco(line).out for line in ("show 3", "results 3", "results 3 --csv"))


def test_a_mean_and_a_sweeps_best_do_not_hide_them(study):
    table = study.gpuco("results study --mean-over seed").out
    assert "2 of 3" in table
    assert "by sharing a card" in table
    assert study.gpuco("results study --mean-over seed --json").json[0]["slowed_ids"] == [1, 2]
    assert rows_of(study, "--mean-over seed")[0]["slowed"] == "2"
    assert study.gpuco("status --json").json["sweeps"][0]["slowed_ids"] == [1, 2]
    assert "slowed); 2 slowed by sharing" in " ".join(study.gpuco("status").out.split())


def test_a_run_afresh_forgets_the_loss(study):
    study.gpuco("retry --done 1")
    assert study.wait(1)[SLOWED] is None
    assert SLOWED not in study.gpuco("results 1 --json").json[0]


def test_the_loss_counts_while_it_runs_and_over_the_slices_of_a_run(world):
    world.start(cards=1, system=False)
    world.wait(world.submit(f"{HALF} -- train work=60"))  # which shows how it runs alone
    partner = world.submit(f"{HALF} -- train work=20")
    job = world.submit(f"{HALF} --time 60s --requeue-at-limit -- train work=100 saves=TERM")
    world.wait(partner)
    assert world.gpuco(f"results {job} --json").json[0][SLOWED] > 20
    view = world.wait(job)
    assert len(view["attempts"]) > 1
    assert not world.runs_of(job)[-1].has_shared
    assert 3 < view[SLOWED] == world.gpuco(f"results {job} --json").json[0][SLOWED]


def test_a_cluster_passes_the_mark_on(world):
    world.start(nodes=2, cards=1)
    jobs = [world.submit(f"--node ws2 {HALF} -- train work=60 seed={seed}") for seed in (1, 2)]
    losses_pct = [world.wait(job)[SLOWED] for job in jobs]
    assert [item[SLOWED] for item in world.gpuco(f"results {' '.join(jobs)} --json").json] == losses_pct


@pytest.mark.parametrize(("lost_s", "run_s", "pct"), [(None, 100, None), (3, 100, None), (4, 100, 4.0), (1, 0, None)])
def test_a_small_loss_is_no_slowdown(lost_s, run_s, pct):
    assert slowed_pct(lost_s, run_s) == pct
