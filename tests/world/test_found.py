"""Faults that the seeds have found."""

import pytest

LONG = "--priority -1 --estimate 1d"


@pytest.mark.parametrize("cause", ["an urgent job", "heat"])
def test_a_job_in_a_docker_container_is_not_paused(world, cause):
    world.start(cards=1, policy="cooldown = { ceiling_c = 55, use_power_limit = false }" * (cause == "heat"))
    job = world.submit(f"{LONG} --preemptible --vram 3G -- docker run image train work=120 prints=0")
    world.run_for(20)
    world.submit("--vram 3G -- evaluate work=30")
    assert world.wait(job, "paused", "done")["state"] == "done"


@pytest.mark.parametrize("has_an_agent", [True, False])
def test_a_job_without_a_supervisor_ends_with_its_main_process(world, has_an_agent):
    run = world.run_of(job := world.submit("-- train work=20 children=2"))
    if not has_an_agent:
        world.crash_agent()
    run.supervisor.kill()
    world.run_for(30)
    world.start_agent()
    assert world.wait(job, timeout_s=15)["reason_code"] == "unsupervised"
    assert not run.is_alive


@pytest.mark.parametrize("retries", [0, 1])
def test_a_gang_of_which_one_part_has_run_needs_a_retry_to_run_again(world, retries):
    world.start(nodes=2)
    world.nodes["ws2"].kills_next_supervisor = "before its fork"
    job = world.submit(f"--nodes 2 --retries {retries} -- train work=10")
    assert world.wait(job)["state"] == ("done" if retries else "failed")
    assert sum(run.machine.name == "ws1" for run in world.runs_of(job)) == 1 + retries


def test_a_card_gets_its_own_limit_back_after_a_crash_on_a_full_disk(world):
    world.start('policy = "efficient"', cards=1)
    card, job = world.node.cards[0], world.submit("-- train work=100")
    world.until(lambda: card.power_limit_w < card.own_limit_w)
    world.node.disk.fill()
    world.run_for(30)
    world.crash_agent()
    world.node.disk.make_room()
    world.start_agent()
    world.wait(job)
    world.run_for(15)
    assert card.power_limit_w == card.own_limit_w


def test_a_full_disk_only_delays_a_cards_first_limit(world):
    world.start('policy = "efficient"', cards=1)
    card = world.node.cards[0]
    world.run_of(world.submit("-- train work=100"))
    world.node.disk.fill()
    world.run_for(30)
    assert card.power_limit_w == card.own_limit_w
    world.node.disk.make_room()
    world.until(lambda: card.power_limit_w < card.own_limit_w, timeout_s=30)


def test_the_time_before_its_program_starts_does_not_make_a_job_idle(world):
    world.start("idle.end_after_s = 30")
    world.node.prepare_s = 40
    assert world.wait(world.submit("-- train work=10 setup=5"))["state"] == "done"


def test_a_job_that_saves_at_its_limit_is_not_ended_as_idle(world):
    world.start("idle.end_after_s = 30")
    run = world.run_of(job := world.submit("--time 40s --requeue-at-limit -- train work=60 saves=TERM"))
    world.until(lambda: run.signals)
    run.supervisor.stall(can_be_woken=False)
    world.run_for(42)
    run.supervisor.wake()
    assert world.wait(job)["state"] == "done"


def test_a_node_bids_although_a_service_has_one_of_its_cards(world):
    world.start(nodes=2)
    for node in world.nodes:
        world.submit("--service -- serve work=inf load=memory", node=node)
        world.submit("-- train work=30", node=node)
    world.run_for(10)
    assert world.wait(world.submit("--cluster -- evaluate work=5"))["state"] == "done"


def test_a_gang_that_could_not_save_for_a_reservation_is_not_queued_again(world):
    world.start(nodes=2)
    job = world.submit("--nodes 2 --checkpoint USR1 -- train work=40 saves=USR1 ignores=TERM")
    world.wait(job, "running")
    world.run_for(10)
    world.node.living_runs[0].supervisor.kill()
    world.admin("reserve --maintenance --for 30s --end-jobs")
    assert world.wait(job)["state"] == "failed"
    assert len(world.runs_of(job)) == 2


def test_no_part_of_a_gang_is_paused_for_heat(world):
    world.start(nodes=2, policy="cooldown = { ceiling_c = 55, use_power_limit = false }")
    job = world.submit("--nodes 2 -- train work=60")
    assert world.wait(job)["state"] == "done"
    assert [run.signals for run in world.runs_of(job)] == [[], []]


def test_a_reservation_that_a_full_disk_refused_is_not_in_force(world):
    world.admin("reserve 1 --maintenance --from +1h --for 1h")
    world.node.disk.fill()
    world.admin("reserve --maintenance --for 10m", status=1)
    world.admin("reserve --remove 1", status=1)
    world.node.disk.make_room()
    assert [each["gpus"] for each in world.admin("reserve --json").json] == [[1]]


def test_the_head_starts_on_a_full_disk(world):
    world.start(nodes=2)
    world.node.disk.fill()
    world.head.kill()
    world.head.start()
    assert world.gpuco("queue --cluster --json").json == []


def test_a_job_that_finished_without_a_supervisor_gets_no_next_slice_for_its_idle_children(world):
    run = world.run_of(job := world.submit("--time 30s --requeue-at-limit -- train work=20 children=1 prints=0"))
    run.supervisor.kill()
    assert (world.wait(job)["reason_code"], len(world.runs)) == ("unsupervised", 1)
