"""`why` tells all that keeps a job off a card."""

import pytest

NOTEBOOK = "-- serve work=inf load=idle"


def why(world, job):
    return " ".join(world.gpuco(f"why {job}").out.split())


@pytest.mark.parametrize(
    ("option", "verb"), [("--suspendable", "is not suspended"), ("--preemptible", "does not give way")]
)
def test_a_job_beside_an_idle_service_does_not_give_way(world, option, verb):
    world.start(cards=1, system=False)
    service = world.submit(f"--service --vram 2G {NOTEBOOK} vram=2000")
    world.run_of(big := world.submit(f"{option} --vram 6G --estimate 5h -- train work=18000 vram=6000"))
    world.run_for(70)
    urgent = world.submit("--priority 10 --time 3m --vram 4G -- evaluate")
    told = f"Job {big} {verb}: it shares its card with job {service},"
    assert told in why(world, urgent)
    assert told in world.show(urgent)["reason"]


@pytest.mark.parametrize(
    ("running", "waiting", "cause"),
    [
        ("--suspendable --priority 2", "--priority 1", "is not suspended: this job has a lower priority"),
        ("--suspendable", "--priority 1 --service", "is not suspended: this job is a service with no --time"),
        ("--suspendable", "--estimate 9d", "is not suspended: this job is not more urgent"),
        ("--suspendable", "--priority 1 --gpus 2", "is not suspended: only a job with --checkpoint"),
        ("--preemptible", "--priority 1 --gpus 2", "does not give way: only a job with --checkpoint"),
        ("--preemptible", "--estimate 9d", "does not give way: this job is not more urgent"),
        ("--preemptible", "--priority 1", "does not give way: this job could not start even then (needs 8.8 GiB"),
    ],
)
def test_why_a_job_that_could_give_way_does_not(world, running, waiting, cause):
    world.start(cards=2, system=False)
    long = world.submit(f"{running} --on 0 --estimate 5h -- train work=18000 vram=8000")
    world.submit("--on 1 --exclusive --estimate 5h -- tune work=18000")
    world.run_for(70)
    assert f"Job {long} {cause}" in why(world, world.submit(f"{waiting} --vram 8G -- evaluate"))


def test_a_job_that_never_fits_beside_a_service_is_told_so_with_the_figures(world):
    world.start(cards=1, system=False)
    service = world.submit(f"--service {NOTEBOOK} vram=3000")
    world.run_for(400)
    text = why(world, world.submit("--vram 7G -- train"))
    assert f"Waiting will not help: cannot start beside service {service}, which will not give way. Cancel" in text
    assert "it declares 7 GiB, plus a margin of" in text
    assert f"GiB is set aside for job {service}: its own peak has settled at 2.9 GiB, plus a margin of" in text
    assert "the card has 1" in text


def test_a_clusters_job_is_told_that_it_is_blocked_only_if_no_node_is_left(world):
    world.start(cards=1, nodes=2, system=False)
    world.run_of(service := world.submit(f"--node ws2 --service --exclusive {NOTEBOOK}"))
    world.run_of(world.submit("--node ws1 --exclusive -- tune work=5000"))
    anywhere, there = world.submit("--cluster -- train"), world.submit("--node ws2 -- train")
    world.run_for(5)
    assert "will not help" not in why(world, anywhere)
    assert f"will not help: on ws2: cannot start beside service {service}," in why(world, there)


@pytest.mark.parametrize(("load", "could_lend"), [("idle", True), ("compute", False)])
def test_an_idle_outside_process_is_named_with_the_way_to_borrow_its_card(world, load, could_lend):
    world.start(cards=1, system=False)
    process = world.node.cards[0].start_outside_process("ada", 9000, load)
    world.run_for(90)
    (card,) = world.gpuco(f"why --json {world.submit('--vram 2G -- train')}").json["gpus"]
    assert card["details"][-1].startswith(f"pid {process.pid} ")
    assert "holds 8.8 GiB" in card["details"][-1]
    assert ("[servers]" in card["details"][-1]) == could_lend


def test_the_plan_of_a_service_alone_has_no_end(world):
    world.start(cards=1, system=False)
    world.submit(f"--service {NOTEBOOK}")
    world.run_for(100)
    assert world.gpuco("plan").out.splitlines()[1].split() == ["now", "no", "end"]


def test_no_more_than_the_whole_card_is_said_to_be_set_aside(world):
    world.start(cards=1, system=False)
    service = world.submit(f"--service {NOTEBOOK} vram=9000")
    world.run_for(400)
    text = why(world, world.submit("--vram 1G -- train"))
    assert f"the whole card is set aside for job {service}: its own peak has settled at 8.8 GiB" in text
