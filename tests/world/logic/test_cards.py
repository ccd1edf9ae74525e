"""Cards that are lost, faulty, hot, or used outside the queue."""

import pytest

SHORT = "-- train work=2"


def states(world):
    return [card["state"] for card in world.gpuco("gpus --json").json]


@pytest.mark.parametrize("fault", ["lose", "hang"])
def test_a_card_that_is_gone_or_hangs_holds_up_nothing_and_is_used_again_when_it_returns(world, fault):
    getattr(card := world.start().node.cards[0], fault)()
    world.run_for(10)
    assert states(world) == ["lost", "idle"]
    wide = world.submit(f"--gpus 2 {SHORT}")
    world.gpuco(f"submit --array 1-4 {SHORT}")
    assert [job["gpus"] for job in world.gpuco("wait --json g1").json] == [[1]] * 4
    assert "GPU 0  lost" in world.gpuco(f"why {wide}").out
    card.recover()
    assert world.wait(wide, timeout_s=60)["state"] == "done"
    world.run_for(10)
    assert states(world) == ["idle", "idle"]


def test_jobs_wait_for_an_active_outside_process_and_never_signal_it(world):
    (card,) = world.start(cards=1).node.cards
    outsider = card.start_outside_process(vram_mib=640, load="memory")
    world.run_for(10)
    assert states(world) == ["busy"]
    job = world.submit(SHORT)
    world.run_for(60)
    assert f"pid {outsider.pid} is active" in world.gpuco(f"why {job}").out
    assert (world.runs, world.node.cards.signals_to_outsiders) == ([], [])
    card.end_outside_process()
    assert world.wait(job)["state"] == "done"


def test_a_hot_card_cools_between_hot_jobs_and_why_tells_it(world):
    world.start(cards=1, policy="[cooldown]\nbusy_share = 1\nmax_s = 200\nrecover_by_c = 45")
    world.node.cards[0].airflow = 0.9
    jobs = world.submit("-- train work=300 vram=3072"), world.submit("-- train work=10 vram=3072")
    first, second = map(world.wait, jobs)
    assert (first["class"], first["peak_memory_mib"], second["state"]) == ("compute", 3072, "done")
    assert first["throttled_s"] > 60
    assert "why then:  GPU 0 had cooled for" in world.gpuco("why 2").out


def test_a_fatal_xid_quarantines_a_card_until_it_is_resumed_and_a_programs_own_does_not(world):
    world.run_of(job := world.submit("--on 0 -- tune work=20"))
    world.node.cards[0].report_xid(31)
    world.run_for(5)
    assert "Xid 31 on GPU 0" in world.gpuco(f"why {job}").out
    world.run_for(30)
    assert states(world) == ["idle", "idle"]
    world.node.cards[0].report_xid(48, "an uncorrectable ECC error")
    world.run_for(5)
    assert states(world) == ["drained", "idle"]
    world.restart_agent()
    assert world.wait(world.submit(SHORT))["gpus"] == [1]
    assert "Xid 48" in world.gpuco("gpus").out
    world.admin("resume 0")
    assert states(world)[0] == "idle"


def test_the_agent_lets_go_of_the_driver_until_it_is_resumed(world):
    running = world.submit("-- tune")
    assert "let go of the driver" in world.admin("drain --release-driver").out
    waiting = world.submit(SHORT)
    assert world.wait(running)["state"] == "done"
    assert (world.gpuco("ping --json").json["has_let_go_of_driver"], world.state(waiting)) == (True, "queued")
    assert [card["power_w"] for card in world.gpuco("gpus --json").json] == [None, None]
    world.admin("resume")
    assert world.wait(waiting)["state"] == "done"


def test_an_agent_with_nothing_to_do_stops_polling_and_reads_the_cards_before_it_answers(world):
    cards = world.start(system=False).node.cards
    world.timeline.run(200)
    cards[0].report_xid(31)
    world.timeline.run(40)
    assert cards[0].errors
    cards[1].lose()
    assert states(world) == ["idle", "lost"]
    assert world.wait(world.submit(SHORT))["state"] == "done"


def test_the_queue_does_not_drain_itself_into_a_card_on_which_cuda_fails(world):
    def first_on_card_0():
        return next((run for run in world.living_runs if run.cards == (0,)), None)

    world.node.cards.probe_verdict = "unknown"
    world.gpuco("submit --keep-going --array 1-20 -- train work=5")
    for _ in range(3):
        world.until(first_on_card_0, timeout_s=60)
        first_on_card_0().fail(1, "RuntimeError: CUDA unknown error")
    world.gpuco("wait g1", status=1)
    assert states(world)[0] == "drained"
    assert [run.exit_code for run in world.runs if run.cards == (0,)] == [1, 1, 1]
    assert [world.state(job) for job in range(1, 21)].count("failed") == 3


@pytest.mark.parametrize("verdict", ["works", "unknown"])
def test_a_script_that_names_a_missing_card_quarantines_none(world, verdict):
    world.node.cards.probe_verdict = verdict
    world.gpuco("submit --on 0 --retries 2 --keep-going --array 1-3 -- train")
    for _ in range(9):
        world.until(lambda: world.living_runs, timeout_s=120)
        world.living_runs[0].fail(1, "RuntimeError: No CUDA GPUs are available")
    world.gpuco("wait --all", status=1)
    world.run_for(5)
    assert states(world) == ["idle", "idle"]
