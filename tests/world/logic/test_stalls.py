"""Jobs that waste their cards: they hang, their loss is not finite, or their cards mostly wait."""

import pytest

HANGS = "-- train work=60 hang=inf hangs="


def codes(view):
    return [warning["code"] for warning in view["warnings"]]


def told(world):
    return [(each.get("GPUCO_WARNING"), each["GPUCO_STATE"]) for _, _, each in world.notifications]


@pytest.mark.parametrize(
    ("how", "evidence"),
    [
        ("idle", "it has printed nothing, it has left its card idle and it has used almost no CPU or disk"),
        ("spinning", "its card has spun at 100% with no memory traffic"),
        ("traceback", "it printed a traceback and did not exit"),
        ("prompt", "it waits at a debugger's prompt"),
    ],
)
def test_a_hang_is_reported_everywhere_and_is_not_ended(world, how, evidence):
    run = world.run_of(job := world.submit(f"--notify tell --estimate 2h {HANGS}{how}"))
    world.until(lambda: run.hung_s > 280)
    assert codes(world.show(job)) == []
    world.until(lambda: world.notifications, timeout_s=60)
    world.run_for(10)
    view = world.show(job)
    assert (view["state"], codes(view), view["work_left"], view["expected_end_at"]) == (
        "running",
        ["stalled"],
        None,
        None,
    )
    assert view["stacks"] == f"Process {run.process.pid}"
    assert view["wasted_gpu_hours"] == {"stalled": pytest.approx(run.hung_s / 3600, rel=0.1)}
    assert told(world) == [("stalled", "running")]
    for command in ("queue", f"show {job}", f"why {job}"):
        assert evidence in " ".join(world.gpuco(command).out.split())
    assert f'gpuco_job_warning{{id="{job}",user="ada",warning="stalled"}} 1' in world.admin("metrics").out
    world.restart_agent()
    world.run_for(30)
    assert (codes(world.show(job)), len(world.notifications), run.signals) == (["stalled"], 1, [])


def test_a_gap_in_its_cards_readings_does_not_end_a_stall(world):
    run = world.run_of(job := world.submit(f"--notify tell {HANGS}idle"))
    world.until(lambda: world.notifications)
    card = world.node.cards[run.cards[0]]
    for begin, end in ((card.hang, card.recover), (card.start_outside_process, card.end_outside_process)):
        begin()
        world.run_for(40)
        end()
        world.run_for(10)
        assert codes(world.show(job)) == ["stalled"]


def test_a_stall_is_withdrawn_and_its_kind_is_then_allowed_that_long(world):
    run = world.run_of(first := world.submit("--notify tell -- train work=60 hangs=idle hang=400"))
    world.until(lambda: world.notifications)
    world.until(lambda: not run.is_hung)
    world.run_for(10)
    view = world.show(first)
    assert (codes(view), view["wasted_gpu_hours"], view["stacks"]) == ([], {}, None)
    assert "no longer stalled" in world.gpuco(f"why {first}").out
    world.wait(first)
    world.wait(world.submit("--stop-if stalled -- train work=60 hangs=idle hang=400"), "done", timeout_s=600)


@pytest.mark.parametrize(
    "line",
    [
        f"--service {HANGS}idle",
        "-- train work=inf prints=0 load=compute",
        "--gpus 0 -- train work=inf prints=0 load=idle",  # its CPU works
    ],
)
def test_a_service_and_a_quiet_worker_never_stall(world, line):
    job = world.submit(line)
    world.run_for(420)
    assert codes(world.show(job)) == []


def test_stop_if_fails_a_stalled_job_after_its_chance_to_save_and_retries_apply(world):
    job = world.submit(f"--stop-if stalled --checkpoint USR1 --retries 1 {HANGS}spinning saves=USR1")
    view = world.wait(job)
    first, second = world.runs_of(job)
    assert (first.signal_names, first.has_saved, second.has_finished) == (["SIGUSR1"], True, True)
    assert (view["state"], codes(view)) == ("done", [])
    assert view["wasted_gpu_hours"]["stalled"] == pytest.approx(300 / 3600, rel=0.2)


def test_a_job_that_is_ended_for_a_stall_keeps_its_evidence_and_its_dependant_does_not_run(world):
    job = world.submit(f"{HANGS}idle saves=TERM")
    after = world.submit(f"--after {job} -- evaluate")
    world.run_for(400)
    world.gpuco(f"edit {job} --stop-if stalled")
    world.gpuco(f"wait {job}", status=1)
    view = world.show(job)
    assert (view["state"], view["reason_code"], view["exit_code"]) == ("failed", "stalled_ended", 0)
    assert (codes(view), bool(view["stacks"]), world.state(after)) == (["stalled"], True, "cancelled")


@pytest.mark.parametrize(("counts", "state"), [("true", "failed"), ("false", "running")])
def test_the_idle_rule_can_count_a_spinning_hang(world, counts, state):
    world.start(f"[idle]\nend_after_s = 60\ncount_stalled = {counts}")
    job = world.submit(f"{HANGS}spinning")
    world.run_for(450)
    assert world.state(job) == state


def test_a_loss_that_stays_nan_is_reported_at_once_and_after_a_clean_exit(world):
    job = world.submit("--notify tell -- train work=100 diverges=1")
    world.until(lambda: world.notifications)
    assert world.run_of(job).done_s < 70
    waited = world.gpuco(f"wait {job}")
    world.run_for(5)
    assert "its loss has been NaN since step 11" in waited.err
    assert told(world) == [("not_finite", "running"), (None, "done")]
    assert world.notifications[-1][2]["GPUCO_MESSAGE"].endswith("finished (but its loss is not finite)")
    assert world.show(job)["wasted_gpu_hours"] == {"not_finite": pytest.approx(50 / 3600, rel=0.2)}


@pytest.mark.parametrize(("work_s", "signals"), [(100, ["SIGTERM"]), (5, [])])
def test_stop_if_not_finite_fails_a_job_even_if_it_ends_first(world, work_s, signals):
    view = world.wait(job := world.submit(f"--stop-if not_finite -- train work={work_s} diverges=1"))
    assert (view["state"], view["reason_code"], world.run_of(job).signal_names) == (
        "failed",
        "not_finite_ended",
        signals,
    )


def test_a_job_that_a_rule_ends_on_a_full_disk_is_failed_also_after_a_crash(world):
    run = world.run_of(job := world.submit("--stop-if not_finite -- train work=100 diverges=1"))
    world.node.disk.fill()
    world.until(lambda: not run.is_alive)
    world.crash_agent()
    world.node.disk.make_room()
    world.start_agent()
    assert (world.wait(job)["state"], world.show(job)["reason_code"]) == ("failed", "not_finite_ended")


def test_a_retry_that_only_loads_what_went_nan_is_no_success(world):
    first = world.run_of(job := world.submit("--stop-if not_finite --retries 1 --notify tell -- train prints=0 work=5"))
    first.has_diverged = True
    first.print("loss=0.5\nloss=nan")
    world.until(lambda: len(world.runs_of(job)) == 2)
    world.run_of(job).has_diverged = True
    view = world.wait(job)
    world.run_for(5)
    assert (view["state"], view["reason_code"], codes(view)) == ("failed", "not_finite_ended", ["not_finite"])
    assert told(world) == [(None, "failed")]


def test_stop_if_not_finite_says_so_if_it_saw_no_loss(world):
    assert codes(world.wait(world.submit("--stop-if not_finite -- train prints=0 work=5"))) == ["no_loss_read"]


def test_another_user_learns_nothing_of_a_jobs_metrics_from_its_warning(world):
    run = world.run_of(job := world.submit("-- train prints=0"))
    run.has_diverged = True
    run.print("secret_loss=nan\n" * 20)
    world.run_for(30)
    assert codes(world.show(job)) == ["not_finite"]
    assert not any("secret" in world.gpuco(f"{verb} {job} --json", user="eve").out for verb in ("queue", "show", "why"))


def test_a_sweep_tells_of_its_warnings_and_of_its_losses_at_its_end(world):
    world.gpuco("submit --notify tell --param diverges=0,1 -- train work=50 diverges={diverges}")
    world.gpuco("wait g1")
    world.run_for(5)
    assert told(world) == [("not_finite", "running"), (None, "done")]
    assert "2 done, 1 with a loss that is not finite" in world.notifications[-1][2]["GPUCO_MESSAGE"]


def test_a_card_that_mostly_waits_is_starved_and_one_that_works_is_well_used(world):
    light, busy = (world.submit(f"--notify tell --exclusive -- {name} work=400 load={load}")
                   for name, load in (("train", "light"), ("tune", "compute")))  # fmt: skip
    world.run_for(330)
    view = world.show(light)
    assert (codes(view), codes(world.show(busy)), world.notifications) == (["starved"], [], [])
    assert "It waits for one busy core" in view["warnings"][0]["text"]
    assert (view["utilization_pct"], view["cpus_used"]) == (pytest.approx(20, abs=2), pytest.approx(1, abs=0.1))
    assert world.wait(busy)["card_use"].startswith("It uses its card well")
    assert "one busy core" in world.wait(light)["card_use"]


def test_the_head_of_a_cluster_tells_of_a_stall_once(world):
    world.start(nodes=2)
    job = world.submit(f"--cluster --notify tell {HANGS}idle")
    world.until(lambda: world.notifications)
    world.head.kill()
    world.head.start()
    world.run_for(30)
    view = world.show(job)
    assert (told(world), codes(view), bool(view["stacks"])) == ([("stalled", "running")], ["stalled"], True)


def test_a_job_across_nodes_stalls_only_when_all_its_workers_have(world):
    world.start("[idle]\nend_after_s = 20\ncount_stalled = true", nodes=2)
    job = world.submit("--nodes 2 --stop-if stalled --notify tell -- train work=900 hang=inf prints=0")
    world.until(lambda: len(world.runs_of(job)) == 2)
    world.run_for(10)
    one, other = world.runs_of(job)
    one.hang("spinning")
    world.run_for(360)
    assert (codes(world.show(job)), world.notifications, one.signals) == ([], [], [])
    assert "stalled" not in world.show(job)["reason"]
    other.hang("spinning")
    view = world.wait(job)
    world.run_for(5)
    assert (view["state"], view["reason_code"]) == ("failed", "stalled_ended")
    assert told(world) == [("stalled", "running"), (None, "failed")]


def test_a_notification_names_the_parameters_and_masks_secrets(world):
    world.gpuco(
        "submit --notify tell --stop-if not_finite --param lr=1,2 --param api_key=hush-hush-hush-42 "
        "-- train work=100 diverges=1 lr={lr} --api-key {api_key}"
    )
    told = world.gpuco("wait g1", status=1).err
    assert "failed: --stop-if counts it as failed, since" in told
    world.until(lambda: world.notifications)
    messages = [variables["GPUCO_MESSAGE"] for _, _, variables in world.notifications]
    assert any(each.startswith("Job 1 (train lr=1 api_key=***): ") for each in messages), messages
    assert "hush" not in str(messages)
