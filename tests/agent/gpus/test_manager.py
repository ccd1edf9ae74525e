"""Cards that hang or are lost, and power limits that must come back."""

import pytest

from gpuco.devices.mock.library import MockNvml
from gpuco.learn.usage import Meter
from gpuco.model.gpu import Drain
from gpuco.model.job import Job, Kind
from gpuco.schedule import events

BUDGET_W = 330
CARD_CALLS = [name for name in vars(MockNvml) if name.startswith("nvmlDevice") and name != "nvmlDeviceGetCount"]


def lowered(machine):
    machine.start(BUDGET_W)
    machine.wait(3)
    assert machine.limits_w == [100, 100]
    return machine


def is_read(machine, index):
    card = machine.cards[index]
    return not card.lost and machine.node.now - card.sample.at < 2


def test_a_card_that_hangs_is_lost_until_it_answers_and_the_other_is_read_meanwhile(machine):
    lowered(machine).hang(0)
    machine.wait(30)
    assert machine.cards[0].lost
    assert is_read(machine, 1)
    machine.recover()
    for _ in range(10):  # no reading from before the hang is passed off as new
        machine.wait(0.3)
        assert machine.cards[0].lost or is_read(machine, 0)
    assert is_read(machine, 0)


@pytest.mark.parametrize("call", CARD_CALLS)
def test_whichever_call_hangs_on_one_card_the_other_is_found_limited_and_restored(machine, call):
    machine.library.hangs = lambda name, index: (name, index) == (call, 0)
    machine.start(180)
    machine.wait(30)
    assert is_read(machine, 1)
    assert machine.limits_w[1] == 100
    machine.stop()
    assert machine.limits_w[1] == 250


def test_a_change_of_one_card_is_noticed_while_another_hangs(machine):
    lowered(machine).hang(0)
    (machine.folder / "exclusive-1").touch()
    machine.wait(25)
    assert machine.cards[1].info.exclusive_process


@pytest.mark.parametrize("end", ["stop", "crash"])
@pytest.mark.parametrize("fault", ["hangs", "is lost"])
def test_each_card_gets_its_own_limit_back_once_it_answers(machine, end, fault):
    uuids = list(lowered(machine).node.cards)
    machine.hang(0) if fault == "hangs" else (machine.folder / "lost-0").touch()
    machine.wait(1)
    getattr(machine, end)()
    assert machine.limits_w == [100, 250 if end == "stop" else 100]
    machine.start()
    assert machine.limits_w == [100, 250]
    assert (list(machine.node.cards), machine.cards[0].lost) == (uuids, True)
    machine.wait(300)  # long enough for an idle agent to stop reading
    machine.recover() if fault == "hangs" else (machine.folder / "lost-0").unlink()
    machine.wait(15)
    assert machine.limits_w == [card.power.usual_w for card in machine.cards] == [250, 250]
    machine.wait(120)
    assert machine.manager.is_resting


def test_a_limit_that_an_administrator_gave_a_lost_card_stays(machine):
    lowered(machine).crash()
    machine.hang(0)
    machine.start()
    machine.set_limit(0, 130)
    machine.recover()
    machine.wait(15)
    assert machine.limits_w == [card.power.usual_w for card in machine.cards] == [130, 250]


def test_a_job_on_a_card_that_hangs_at_start_is_on_that_card_and_counts_against_the_budget(machine):
    uuids = list(lowered(machine).node.cards)
    machine.crash()
    machine.hang(0)
    jobs = [Job(number, "train", Kind("ann", "/", "train"), 0) for number in (1, 2)]
    machine.start(BUDGET_W, *(events.Adopted(job, (uuid,), 0, Meter()) for job, uuid in zip(jobs, uuids, strict=True)))
    machine.wait(30)
    assert [card.job_ids for card in machine.cards] == [[1], [2]]
    assert 300 < sum(machine.limits_w) <= BUDGET_W


def test_a_limit_that_lands_after_its_deadline_is_still_restored(machine):
    machine.library.hangs = lambda name, _: name == "nvmlDeviceSetPowerManagementLimit"
    machine.start(BUDGET_W)
    machine.wait(20)
    machine.stop()
    machine.recover()
    machine.wait(1)
    assert machine.limits_w == [100, 100]
    machine.start()
    assert machine.limits_w == [250, 250]


def test_a_limit_that_is_undone_before_any_sample_shows_it_is_set_again(machine):
    machine.start(BUDGET_W)
    machine.wait(0.1)
    assert machine.limits_w == [100, 100]
    machine.set_limit(0, 250)
    machine.wait(2)
    assert machine.limits_w == [100, 100]
    machine.stop()
    assert machine.limits_w == [250, 250]


def test_a_card_at_its_limit_costs_no_further_calls(machine):
    lowered(machine).library.calls.clear()
    machine.wait(30)
    assert not {"nvmlDeviceGetPowerManagementLimit", "nvmlDeviceSetPowerManagementLimit"} & set(machine.library.calls)


def test_the_driver_is_not_closed_under_a_call_that_hangs_but_the_other_limit_is_restored(machine):
    lowered(machine).hang(0)
    machine.send(events.DrainChanged(Drain(whole_node=True, releases_driver=True)))
    machine.wait(60)
    assert (machine.limits_w, machine.manager.has_let_go_of_driver) == ([100, 250], False)
    assert "nvmlShutdown" not in machine.library.calls
    machine.recover()
    machine.wait(30)
    assert (machine.limits_w, machine.manager.has_let_go_of_driver) == ([250, 250], True)
    machine.send(events.DrainChanged(Drain()))
    machine.wait(3)
    assert machine.limits_w == [100, 100]


def test_an_agent_starts_without_a_driver_that_hangs_and_takes_it_when_it_answers(machine):
    machine.library.hangs = lambda name, _: name == "nvmlInit"
    machine.start(BUDGET_W)
    assert (machine.cards, machine.manager.driver_problem) == ([], "NVML does not answer.")
    machine.recover()
    machine.wait(15)
    assert (machine.limits_w, machine.manager.driver_problem) == ([100, 100], None)
