"""--stop-early. A fake program's loss is higher by a tenth for each of its `seed`."""

import pytest

SEEDS = "3,4,5,6,7,9,1,8"


def outcomes(world, group):
    return [(job["state"], job["reason_code"]) for job in world.gpuco(f"wait {group} --json").json]


@pytest.mark.parametrize(("where", "group", "nodes"), [("", "g1", 1), ("--cluster", "cg1", 2)])
def test_hopeless_runs_save_and_stop_and_are_no_failure(world, where, group, nodes):
    world.start(nodes=nodes, cards=1)
    sweep = f"submit {where} --param seed={SEEDS} --max-running 1 --stop-early loss:min"
    sweep += " --checkpoint USR1 --retries 1 --notify tell"
    ids = world.gpuco(f"{sweep} -- train work=40 saves=USR1 seed={{seed}}").ids
    after = world.submit(f"{where} --after {group} -- evaluate work=5")
    done, stopped = ("done", "finished"), ("cancelled", "stopped_early")
    assert outcomes(world, group) == [*[done] * 5, stopped, done, stopped]
    (run,) = world.runs_of(ids[5])
    assert (run.signal_names, run.has_saved) == (["SIGUSR1"], True)
    assert 8 <= run.done_s < 20
    assert "the median of 5 runs that got as far was 0.7" in world.show(ids[5])["reason"]
    assert world.wait(after)["state"] == "done"
    ((_, _, variables),) = world.notifications
    assert (variables["GPUCO_STATE"], variables["GPUCO_MESSAGE"].partition(": ")[2]) == (
        "done",
        "6 done, 2 stopped early",
    )
    assert world.gpuco(f"{sweep} --skip-done -- train work=40 saves=USR1 seed={{seed}}").ids == []
    retried = world.gpuco(f"retry {group}", status=None)
    assert "not retried: stopped early" in retried.out + retried.err
    assert world.state(ids[5]) == "cancelled"
    world.gpuco(f"retry {ids[0]} {ids[5]}", status=None)
    assert world.wait(ids[5])["state"] == "done"


def test_a_metric_that_no_run_prints_stops_nothing_and_is_named(world):
    world.gpuco("submit --param seed=1..7 --stop-early los:min -- train work=5 seed={seed}")
    assert "it printed no metric 'los'" in (said := world.gpuco("wait g1").err)
    assert "loss" in said


def test_it_is_refused_where_it_cannot_work(world):
    assert "val_loss:min" in world.gpuco("submit --param a=1,2 --stop-early val_loss -- train", status=2).err
    assert "--group" in world.gpuco("submit --stop-early val_loss:min -- train", status=2).err
    assert "--service" in world.gpuco("submit --service --stop-if stalled -- serve", status=2).err


@pytest.mark.parametrize(
    ("options", "loss", "every_s", "code"),
    [
        ("--stop-if not_finite", "nan", 3, "not_finite_ended"),  # it is found hopeless first
        ("--stop-if not_finite --cluster", "nan", 6, "not_finite_ended"),  # and here only while it saves
        ("--time 30s", "9.1", 6, "time_limit"),
    ],
)
def test_stopping_early_never_hides_a_failure(world, options, loss, every_s, code):
    world.start(nodes=1 + ("--cluster" in options), cards=1)
    where = "--group study --stop-early loss:min" + " --cluster" * ("--cluster" in options)
    for job in world.gpuco(f"submit {where} --array 1-5 -- train work=5").ids:
        world.wait(job)
    run = world.run_of(job := world.submit(f"{where} {options} --checkpoint USR1 -- train prints=0 saves=USR1 save=25"))
    run.has_diverged, run.lowest_loss = loss == "nan", 9.1
    for epoch in range(1, 8):
        run.print(f"Epoch {epoch}/20 loss={loss if epoch > 1 else 9.1}")
        world.run_for(every_s + 1)
    assert (world.wait(job)["state"], world.show(job)["reason_code"]) == ("failed", code)
