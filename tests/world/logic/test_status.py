"""`gpuco status`: what it tells, to whom, and since when."""

import pytest

from gpuco.queue import intake

SILENT, HOUR_S = "train work=inf prints=0 setup=0", 3600


def status(world, options="", **who):
    return world.gpuco(f"status --json {options}", **who).json


def failed(world, error, **who):
    world.run_of(job := world.submit(f"-- {SILENT}", **who)).fail(1, f"Traceback (most recent call last):\n{error}")
    world.wait(job)
    return job


def needs(world, options=""):
    return [(item["code"], item["ids"]) for item in status(world, options)["attention"]]


def test_a_night(world):
    world.start(cards=4)
    world.gpuco("submit --group sizes --keep-going --param size=1..3 -- " + SILENT)
    for job, (accuracy, loss) in enumerate(((0.7, 1), (0.9, "nan"), (0.8, 1)), 1):
        world.run_of(job).print(f"loss={loss} val_acc={accuracy}")
        world.run_of(job).has_diverged = loss == "nan"
        world.run_of(job).finish()
    errors = ("KeyError: 'y'", "ValueError: batch 12 is short", "ValueError: batch 7 is short")
    assert [failed(world, error) for error in errors] == [4, 5, 6]
    world.submit("--hold -- train")
    world.submit("--after 7 -- train")
    world.gpuco("cancel 7")
    world.submit("--hold --name later -- train")
    world.submit("--name long -- train work=1000")
    world.submit("--after long -- train")
    world.admin("drain 3 --reason dusty")
    world.run_for(400)
    told = status(world)
    assert told["ended"] == {"done": 3, "failed": 3, "cancelled": 2}
    assert needs(world) == [("drained", []), ("held", [9]), ("not_finite", [2]), ("dependency_failed", [8])]
    assert [(each["cause"], each["ids"], each["command"]) for each in told["failures"]] == [
        (errors[2], [5, 6], "gpuco show 6"),
        (errors[0], [4], "gpuco show 4"),
    ]
    best = {"id": 3, "state": "done", "metric": "val_acc", "direction": "max", "value": 0.8}
    assert [each["best"] for each in told["sweeps"]] == [best | {"parameters": {"size": "3"}}]
    assert [job["expected_end_at"] - told["now"] for job in told["running"]] == [pytest.approx(600, rel=0.2)]
    assert (told["waiting"]["queued"], told["waiting"]["held"], told["waiting"]["next"]["id"]) == (1, 1, 11)
    assert told["wasted_gpu_hours"]["failed"] == pytest.approx(sum(world.show(job)["gpu_hours"] for job in (4, 5, 6)))
    screen = world.gpuco("status").out
    for text in ("GPU 3", "dusty", "2 jobs: ValueError: batch 7", "best val_acc=0.8 by 3 (size=3)", "ends in 1"):
        assert text in screen

    recent = status(world, "--since 1m")
    assert (recent["ended"], recent["failures"], recent["sweeps"]) == ({}, [], [])
    assert recent["attention"] == told["attention"]


def test_what_wastes_a_card_is_told_with_its_hours(world):
    world.start(cards=4)
    hung = world.submit("-- train work=100 hangs=spinning hang=inf")
    diverged = world.submit("-- tune work=1000 diverges=1")
    ended = world.submit("--stop-if stalled -- evaluate work=100 hangs=traceback hang=inf")
    world.run_for(900)
    told = status(world)
    assert needs(world) == needs(world, "--since 1s") == [("stalled", [hung]), ("not_finite", [diverged])]
    assert [(each["reason_code"], each["ids"]) for each in told["failures"]] == [("stalled_ended", [ended])]
    assert told["running"][0]["expected_end_at"] is None
    waste, of_ended = told["wasted_gpu_hours"], world.show(ended)["gpu_hours"]
    assert waste["not_finite"] * HOUR_S == pytest.approx(400, abs=60)
    assert (waste["stalled"] + waste["failed"] - of_ended) * HOUR_S == pytest.approx(850, abs=60)
    assert world.gpuco("results 1").out.splitlines()[1].split()[:3] == ["1", "running,", "stalled"]


def test_a_run_that_was_stopped_early_is_no_failure_and_enters_no_mean(world):
    world.start(cards=1).gpuco("submit --stop-early loss:min --param seed=1..7 -- train work=100 seed={seed}")
    world.gpuco("wait g1")
    told, (mean,) = status(world), world.gpuco("results g1 --mean-over seed --json").json
    (sweep,) = told["sweeps"]
    assert (sweep["best"]["id"], told["attention"], told["failures"], told["wasted_gpu_hours"]["total"]) == (
        1,
        [],
        [],
        0,
    )
    assert sweep["counts"] == told["ended"] == {"done": mean["count"], "stopped_early": 7 - mean["count"]}
    assert mean["left_out"][-1] == {"id": 7, "why": "stopped_early"}
    assert world.gpuco("results g1").out.splitlines()[-1].split()[:4] == ["7", "7", "stopped", "early"]
    world.gpuco("clean 7")
    assert status(world)["sweeps"][0]["counts"] == sweep["counts"]


def test_only_a_plain_status_ends_the_period(world):
    def look(options=""):
        return world.gpuco(f"status {options}").out

    failed(world, "KeyError: 'first'")
    assert all("'first'" in look(options) for options in ("--json", "--since 1h", ""))
    world.run_for(1)
    failed(world, "KeyError: 'second'")
    world.restart_agent()
    screen = look()
    assert ("'first'" in screen, "'second'" in screen, "your last look" in screen) == (False, True, True)
    assert "'first'" in look("--since 1d")
    assert "in the future" in world.gpuco("status --since 2999-01-01", status=2).err
    assert "--until" not in world.gpuco("status --since lately", status=2).err
    assert "'first'" in look("--since yesterday")
    since_22 = status(world, "--since 22:00")
    assert 0 <= since_22["now"] - since_22["since_at"] <= 25 * HOUR_S
    assert status(world, user="bob")["since"] == "default"


def test_it_tells_only_of_the_callers_jobs_and_masks_secrets(world):
    job = world.submit(f"-- {SILENT} --api-key hush-hush-hush-42")
    world.run_of(job).fail(1, "Traceback (most recent call last):\nValueError: bad key hush-hush-hush-42 \x1b[2J")
    world.wait(job)
    world.gpuco("submit --hold --array 1-3 -- train")
    screen = world.gpuco("status").out
    assert "bad key ***" in screen
    assert "\x1b" not in screen
    assert "gpuco release g1" in screen
    for user in ("bob", world.node.agent_user):
        assert world.gpuco("status", user=user).out.splitlines()[1:] == ["Nothing of yours runs or waits."]


def test_a_sweep_that_is_held_for_its_failures(world):
    world.start(cards=1).gpuco("submit --array 1-20 -- train work=2 fails=1")
    world.run_for(120)
    (item,), (failure,) = status(world)["attention"], status(world)["failures"]
    assert (item["code"], item["name"], len(item["ids"]) + failure["count"]) == ("held", "g1", 20)
    assert failure["cause"] == "ValueError: bad luck"
    assert "each failed" in item["text"]


def test_a_clusters_jobs_are_told_once(world):
    world.start(nodes=2, system=False)
    for node in world.nodes:
        world.wait(world.submit(f"--node {node} -- train work=4 fails=1"))
        world.submit("-- train work=4 exit=3", node=node)
    world.submit(f"--node ws1 -- {SILENT}")
    world.run_for(30)
    for options, own in (("", [2]), ("--cluster", ["ws1:2", "ws2:2"])):
        told = status(world, options)
        assert {each["cause"]: sorted(each["ids"]) for each in told["failures"]} == {
            "ValueError: bad luck": ["c1", "c2"],
            "exited with code 3": own,
        }
        assert [job["id"] for job in told["running"]] == ["c3"]
    world.nodes["ws2"].channel.cut()
    world.run_for(60)
    assert needs(world) == needs(world, "--cluster") == [("node_lost", [])]
    world.head.kill()
    assert needs(world) == [("node_lost", [])]
    assert len(status(world)["running"]) == 1


def test_the_news_of_a_node_that_is_out_of_reach_waits_for_it(world):
    def look():
        world.run_for(120)
        return world.gpuco("status --cluster").out

    world.start(nodes=2, system=False)
    world.submit(f"-- {SILENT}", node="ws2")
    world.run_for(5)
    (run,) = world.runs
    world.submit("-- train work=4 exit=3")
    look()
    world.nodes["ws2"].channel.cut()
    run.fail(1, "Traceback (most recent call last):\nKeyError: 'x'")
    assert "Failed" not in look() + look()
    world.nodes["ws2"].channel.mend()
    assert "KeyError" in look()
    assert "Failed" not in look()


def test_an_error_is_found_however_much_comes_before_and_after_it(world):
    training, ending = [f"step {n} loss=1" for n in range(200)], ["wandb: syncing"] * 100
    lines = [*training, "Traceback (most recent call last):", "Abort: no data", *ending]
    world.run_of(job := world.submit(f"-- {SILENT}")).fail(1, "\n".join(lines))
    world.wait(job)
    assert status(world)["failures"][0]["cause"] == world.show(job)["error"] == "Abort: no data"


NOTEBOOK, LARGE = "-- serve work=inf load=idle vram=7000", "--vram 9G -- train work=10 vram=9000"


def blocked(world, options="", **who):
    items = status(world, options, **who)["attention"]
    return {tuple(item["ids"]): item["text"] for item in items if item["code"] == "blocked"}


def test_a_job_that_a_service_keeps_waiting_for_ever_is_told_with_the_remedy(world):
    world.start(cards=1, system=False)
    world.run_of(service := world.submit(f"--service {NOTEBOOK}"))
    job, small = world.submit(LARGE), world.submit("--vram 1G -- tune work=10 vram=900")
    assert blocked(world) == {}  # until its memory has settled, either may fit
    world.wait(small)
    assert blocked(world) == {
        (job,): f"cannot start beside service {service}, which will not give way. "
        f"Cancel service {service}, or submit it with --preemptible. With a smaller --vram this job may fit"
    }
    screen = " ".join(world.gpuco("status").out.split())
    assert all(words in screen for words in ("Needs you", "--preemptible", "may fit", f"gpuco why {job}"))
    world.gpuco(f"cancel {service}")
    assert blocked(world) == {}
    assert world.wait(job)["state"] == "done"


@pytest.mark.parametrize(
    ("config", "option"), [("", "--preemptible"), ("", "--time 1h"), ("idle.end_after_s = 3600", "")]
)
def test_a_service_that_will_leave_blocks_no_job(world, config, option):
    world.start(config, cards=1, system=False)
    world.submit(f"--service {option} {NOTEBOOK}")
    job = world.submit(LARGE)
    world.run_for(200)
    assert (world.state(job), blocked(world)) == ("queued", {})


def test_a_preemptible_service_blocks_a_job_that_needs_it_there(world):
    world.start(cards=1, system=False)
    service = world.submit(f"--service --preemptible {NOTEBOOK} listens=0")
    job = world.submit(f"--after-ready {service} {LARGE}")
    world.run_for(120)
    assert "give way. This job comes after it is ready" in blocked(world)[job,]


def test_only_jobs_without_another_card_are_blocked_and_only_their_user_is_told(world):
    world.start(cards=2)
    world.run_of(service := world.submit(f"--service --on 0 {NOTEBOOK}", user="bob"))
    world.run_of(world.submit("--on 1 --exclusive -- tune work=5000"))
    world.submit(LARGE)
    jobs = world.submit(f"--on 0 {LARGE}"), world.submit("--gpus 2 -- train")
    (text,) = blocked(world).values()
    assert (list(blocked(world)), blocked(world, user="bob")) == ([jobs], {})
    assert f"service {service}, which will not give way. Ask its owner to cancel service {service}" in text


def test_all_of_a_long_sweep_is_counted_as_blocked(world, monkeypatch):
    monkeypatch.setattr(intake, "WINDOW", 3)
    world.start(cards=1, system=False)
    world.run_of(world.submit(f"--service --exclusive {NOTEBOOK}"))
    jobs = world.gpuco("submit --param seed=1..8 -- train --seed {seed}").ids
    assert list(blocked(world)) == [tuple(jobs)]


def test_an_outside_process_blocks_a_job_once_it_has_long_been_idle(world):
    world.start(cards=1, system=False)
    card = world.node.cards[0]
    process = card.start_outside_process("ada", 7000)
    world.run_for(5)
    job = world.submit(LARGE)
    world.run_for(320)
    card.set_outside_load("idle")
    world.run_for(120)
    assert blocked(world) == {}
    world.run_for(240)
    assert f"beside idle pid {process.pid}, which will not give way. End idle pid {process.pid}" in blocked(world)[job,]


def test_a_clusters_job_is_blocked_only_if_too_few_nodes_are_left(world):
    world.start(cards=1, nodes=2, system=False)
    world.run_of(service := world.submit(f"--node ws2 --service --exclusive {NOTEBOOK}"))
    world.run_of(world.submit("--node ws1 --exclusive -- tune work=5000"))
    local = world.submit("-- evaluate", node="ws2")
    world.submit("--cluster -- train")
    jobs = world.submit("--node ws2 -- train"), world.submit("--nodes 2 -- train")
    world.run_for(5)
    assert list(blocked(world)) == [jobs]
    assert blocked(world)[jobs].startswith(f"on ws2: cannot start beside service {service},")
    assert set(blocked(world, "--cluster")) == {jobs, (f"ws2:{local}",)}


@pytest.mark.parametrize("where", ["", "--cluster"])
def test_an_attempt_that_ended_before_the_period_does_not_count_again(world, where):
    world.start(cards=1, nodes=2 if where else 1)
    job = world.submit(f"{where} --stop-if stalled -- train work=100 hangs=traceback hang=inf")
    first_h = world.wait(job)["gpu_hours"]
    world.run_for(60)
    assert "stalled" in world.gpuco("status").out.partition("Wasted:")[2]
    since_at = world.now
    world.gpuco(f"retry {job}")
    first, second = world.wait(job)["attempts"]
    assert (first["gpu_hours"], list(first["wasted_gpu_hours"])) == (first_h, ["stalled"])
    assert second["gpu_hours"] * HOUR_S == pytest.approx(100, abs=15)
    period = f"--since {world.now - since_at + 5:.0f}s"
    for told in (status(world), *([] if where else [world.gpuco(f"report --json {period}").json["outcomes"]])):
        assert (told["gpu_hours"], told["wasted_gpu_hours"]["total"]) == (second["gpu_hours"], 0)
    whole = status(world, "--since 1d")
    assert whole["gpu_hours"] == pytest.approx(first_h + second["gpu_hours"])
    assert whole["wasted_gpu_hours"]["stalled"] == first["wasted_gpu_hours"]["stalled"]


def test_a_retry_that_is_cancelled_before_it_starts_has_used_nothing(world):
    world.start(cards=1)
    job = failed(world, "KeyError: 'y'")
    world.run_for(5)
    world.gpuco("status")
    world.admin("drain 0")
    world.gpuco(f"retry {job}")
    world.gpuco(f"cancel {job}")
    assert (status(world)["ended"], status(world)["gpu_hours"]) == ({"cancelled": 1}, 0)


def test_failures_come_with_the_command_that_runs_them_again(world):
    assert "retry" not in world.gpuco("status").out
    assert f"`gpuco retry --failed {failed(world, 'KeyError: 1')}`" in world.gpuco("status").out
    world.gpuco("submit --group night --array 1-2 -- train work=5 exit={i}")
    world.gpuco("wait night", status=1)
    assert "`gpuco retry --failed night`" in world.gpuco("status").out


def test_a_best_run_that_did_not_finish_is_marked(world):
    world.start(cards=2).gpuco(f"submit --param size=1,2 -- {SILENT}")
    for job in (1, 2):
        world.run_of(job).print(f"val_acc=0.{job}")
    world.run_for(20)
    world.gpuco("cancel g1")
    world.gpuco("wait g1", status=1)
    for command in ("status", "report"):
        assert "2 (did not finish, size=2)" in world.gpuco(command).out


def test_a_first_look_names_no_time_from_before_the_queue(world):
    world.wait(world.submit("-- train work=2"))
    assert world.gpuco("status").out.startswith("In the last 24 hours: 1 done.")
