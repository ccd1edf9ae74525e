"""What users and the administrator, ops, are told on a server whose cards are busy."""

import time

import pytest

USERS, ENDLESS = '[users]\nadmin_group = "admins"\n', "--exclusive -- train work=inf"


@pytest.mark.parametrize("window", ["--from +1h --for 1h", "--for 1h", None])
def test_busy_cards_are_the_reason_though_another_is_reserved_or_lost(world, window):
    world.start(USERS, cards=3)
    for _ in range(3):
        world.run_of(world.submit(ENDLESS))
    world.admin(f"reserve 1 --user bob {window}") if window else world.node.cards[1].lose()
    world.run_for(60)
    any_card, all_cards = world.submit(f"--time 5h {ENDLESS}"), world.submit(f"--gpus 3 --time 5h {ENDLESS}")
    assert world.show(any_card)["reason"] == "waiting for a free GPU"
    assert world.show(all_cards)["reason"].startswith("GPU 1: reserved for bob" if window else "GPU 1: lost")
    assert "lets it start" not in world.gpuco(f"why {any_card}").out


def test_a_shorter_time_is_advised_for_the_card_that_is_free(world):
    world.start(USERS, cards=3)
    for index in (0, 1):
        world.run_of(world.submit(f"--on {index} {ENDLESS}"))
    world.admin("reserve 1-2 --user bob --from +1h --for 1h")
    job = world.submit(f"--time 5h {ENDLESS}")
    assert world.show(job)["reason"].startswith("GPU 2: reserved for bob")
    world.gpuco(f"edit {job} --time 10m")
    world.wait(job, "running", timeout_s=60)


@pytest.mark.parametrize(
    ("option", "lower", "rule", "for_slurm"),
    [
        ("--gpus 2", "--gpus 1", "max_gpus = 1", "AssocGrpGRES"),
        ("--cpus 2", "--cpus 1", "max_cpus = 1", "AssocGrpCpuLimit"),
        ("--mem 2G", "--mem 1G", "max_ram_mib = 1024", "AssocGrpMemLimit"),
    ],
)
def test_a_job_over_a_newer_limit_is_told_that_it_can_never_start(world, option, lower, rule, for_slurm):
    world.start(USERS, cards=2).run_of(first := world.submit(ENDLESS))
    job = world.submit(f"--hold {option} {ENDLESS}")
    world.reload(f"{USERS}[users.limits.ada]\nmax_running = 1\n{rule}")
    world.gpuco(f"release {job}")
    said = world.gpuco(f"why {job}").out
    assert "can never start" in said
    assert f"Lower its {option.split()[0]} with `gpuco edit`" in said
    assert "first in line" not in said
    assert for_slurm in world.gpuco("slurm squeue").out
    world.gpuco(f"edit {job} {lower}")
    world.gpuco(f"cancel {first}")
    world.wait(job, "running", timeout_s=300)


def test_a_labs_job_over_a_newer_limit_is_told_so_too(world):
    job = world.start_lab(USERS).submit(f"--hold --gpus 2 {ENDLESS}")
    world.reload(f"{USERS}[users.limits.ada]\nmax_gpus = 1")
    world.run_for(30)
    world.gpuco(f"release {job}")
    assert "can never start" in world.gpuco(f"why {job}").out


def test_maintenance_and_a_drain_name_the_reservations_that_they_meet(world):
    world.start(USERS, cards=3).admin("reserve 0-1 --user bob --from +1h --for 5h")
    said = world.admin("reserve 1-2 --maintenance --from +2h --for 1h --end-jobs").err
    assert "overlaps reservation 1, for bob, on GPU 1" in said
    assert "bob's jobs are ended too" in said
    assert "overlaps reservation 2, for maintenance" in world.admin("reserve 2 --user eve --for 3h").err
    assert not world.admin("reserve --maintenance --from +7h --for 1h").err
    said = world.admin("drain 0").err
    assert ("Reservation 1: GPU 0-1 for bob" in said, "for eve" in said, "maintenance" in said) == (True, False, False)
    assert not world.admin("resume 0").err


def test_a_reservation_over_its_holders_limit_says_that_it_is_made(world):
    world.start(f"{USERS}[users.limits.bob]\nmax_gpus = 1", cards=2)
    assert "the reservation is made, but bob may" in world.admin("reserve --user bob --for 1h").err


@pytest.mark.parametrize("form", ["%Y-%m-%d 9:00", "%Y-%m-%dT9:00", "%Y-%m-%d 9am", "%a %Y-%m-%d 09:00"])
def test_a_date_takes_a_time_of_day_as_tomorrow_does(world, form):
    day = time.localtime(time.time() + 3 * 86_400)
    view = world.admin(f"reserve --maintenance --from '{time.strftime(form, day)}' --for 1h --json").json
    assert time.strftime("%F %R", time.localtime(view["starts_at"] + 1)) == time.strftime("%F 09:00", day)


def test_holding_a_user_says_that_running_jobs_go_on(world):
    world.start(USERS, cards=1).run_of(world.submit(ENDLESS))
    world.submit(ENDLESS)
    assert "ada's running jobs go on" in world.gpuco("hold --user ada", "ops").err


@pytest.mark.parametrize("system", [True, False])
def test_only_the_owner_of_a_config_is_told_to_change_its_policy(world, system):
    world.start(cards=1, system=system).submit(ENDLESS)
    said = world.gpuco(f"submit {ENDLESS}").err
    assert ("--after-any" in said, "fifo" in said) == (True, not system)


def test_a_job_on_a_lost_card_is_told_so_while_it_is_lost(world):
    world.start(cards=2).run_of(job := world.submit(f"--on 1 {ENDLESS}"))
    for change, is_told in ((world.node.cards[1].lose, True), (world.node.cards[1].recover, False)):
        change()
        world.run_for(120)
        assert ["GPU 1 is lost" in world.gpuco(f"{verb} {job}").out for verb in ("why", "show")] == [is_told] * 2
