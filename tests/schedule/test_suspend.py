from dataclasses import replace

import pytest

from gpuco.attempt.phases import Status
from gpuco.learn.duration import RunTimes
from gpuco.model.config import Config, SuspensionSettings
from gpuco.model.gpu import GpuProcess, ProbeResult
from gpuco.schedule import events
from gpuco.schedule.orders import borrowers_of
from gpuco.schedule.state.saved import SavedSchedule
from tests.support.rig import Rig

DAY_S = 86_400


def lending(used_mib=8000, max_s=3600, **request):
    rig = Rig(config=Config(suspension=SuspensionSettings(max_s=max_s)), infos={0: {"can_suspend": True}})
    rig.work(0, rig.submit("long", **{"suspendable": True, "estimate_s": 3 * DAY_S} | request), used_mib)
    rig.tick()
    return rig


def obey(rig, used_mib=8000):
    """Completes the moves that are under way, as the supervisors would, and returns each running job's phase."""
    for job_id, attempt in list(rig.node.running.items()):
        if attempt.state.move == "suspending":
            rig.report(job_id, "suspending", "suspended")
        elif attempt.state.move == "restoring":
            rig.report(job_id, "restoring", "running")
    working = [job_id for job_id, attempt in rig.node.running.items() if not attempt.state.is_suspended]
    rig.share(0, dict.fromkeys(working, 90), used_mib)
    rig.tick()
    return {job_id: attempt.state.move or "running" for job_id, attempt in rig.node.running.items()}


def was_asked(rig):
    return bool(rig.told("suspend"))


def test_the_borrower_starts_only_once_the_memory_is_gone_and_nobody_else_takes_the_card():
    rig = lending()
    short = rig.submit("short", estimate_s=300)
    rig.submit("other", estimate_s=2 * DAY_S)
    assert (rig.started, rig.reason(short)) == ([1], "waiting for job 1 to be suspended for it")
    assert obey(rig) == {1: "suspended", short: "running"}
    slots = rig.core.plan.slots
    assert slots[short].end_at < slots[1].restored_at < slots[1].end_at <= slots[3].start_at
    rig.finish(short)
    assert rig.told("restore") == [1]
    assert obey(rig) == {1: "running"}
    assert not rig.node.running[1].meter.pace.was_shared


@pytest.mark.parametrize(
    ("lender", "newcomer", "is_suspended"),
    [
        ({}, {"priority": 1}, True),
        ({}, {"time_limit_s": 600}, True),
        ({}, {"time_limit_s": 7 * DAY_S}, False),
        ({}, {"suspendable": True}, True),
        ({}, {}, False),  # nothing is known of it, and it could not be made to give the card back
        ({}, {"priority": 1, "is_service": True}, False),
        ({"suspendable": False}, {"priority": 1}, False),
        ({"estimate_s": 600}, {"estimate_s": 300}, False),
        ({"estimate_s": 25}, {"estimate_s": 5}, False),  # the moves cost more than they save
        ({"priority": 1}, {"estimate_s": 1}, False),
        ({}, {"estimate_s": 7200}, False),  # longer than a suspension may last
    ],
)
def test_who_may_borrow_a_card(lender, newcomer, is_suspended):
    rig = lending(**lender)
    short = rig.submit("short", **newcomer)
    assert was_asked(rig) == is_suspended
    assert ("Job 1 is not suspended: " in rig.reason(short)) == (not is_suspended and lender != {"suspendable": False})


@pytest.mark.parametrize("process", [GpuProcess(7, 500, 50, job_id=1), GpuProcess(7, 2000, 50)])
def test_a_job_with_a_second_process_or_beside_an_outside_one_is_not_suspended(process):
    rig = lending()
    rig.set(0, processes=(*rig.readings[0].processes, process))
    rig.tick()
    urgent = rig.submit("urgent", priority=1)
    assert not was_asked(rig)
    assert ("more than one process" if process.job_id else "something else is at work") in rig.reason(urgent)


def test_the_next_short_job_gets_the_card_without_another_move_but_not_past_the_bound():
    rig = lending(max_s=100)
    for _ in range(9):
        rig.submit("short", estimate_s=30, priority=1)
    obey(rig)
    while rig.node.running[1].state.move == "suspended":
        rig.tick(30)
        rig.finish(rig.started[-1])
    assert (len(rig.started), obey(rig)) == (5, {1: "running"})
    rig.tick(95)
    assert obey(rig) == {1: "running"}
    rig.tick(70)  # ten times the two moves of 8 s
    assert obey(rig)[1] == "suspended"


@pytest.mark.parametrize(
    ("borrower", "used_mib", "phases"),
    [
        ({"suspendable": True}, 8000, ["running", "suspended"]),
        ({"vram_mib": 3000}, 3000, ["running", "running"]),
        ({}, 3000, ["suspended", "running"]),  # it may take more later
        ({"vram_mib": 8000}, 8000, ["suspended", "running"]),
    ],
)
def test_at_the_bound_the_borrower_is_suspended_in_turn_or_joined_if_both_fit(borrower, used_mib, phases):
    rig = lending(used_mib, max_s=100, vram_mib=used_mib)
    rig.submit("urgent", priority=1, estimate_s=3000, **borrower)
    obey(rig, used_mib)
    assert (rig.core.plan.slots[1].restored_at < rig.now + 130) == (phases[0] == "running")
    rig.tick(101)
    obey(rig, used_mib)
    assert list(obey(rig, used_mib).values()) == phases


@pytest.mark.parametrize(
    ("lender", "borrower", "phase"),
    [
        ({"estimate_s": 30_000}, {}, "running"),
        ({}, {}, "suspended"),
        ({"estimate_s": 30_000, "stops_by_clock": True}, {}, "suspended"),
        ({"estimate_s": 30_000}, {"stops_by_clock": True}, "suspended"),
    ],
)
def test_it_does_not_join_its_borrower_if_it_takes_over_12_hours_or_either_stops_by_the_clock(lender, borrower, phase):
    rig = lending(3000, max_s=100, **lender)
    rig.submit("urgent", priority=1, estimate_s=3000, vram_mib=4000, **borrower)
    obey(rig, 3000)
    rig.wait(110)
    assert obey(rig, 3000) == {1: phase, 2: "running"}


def test_a_job_gets_its_card_back_if_the_borrower_is_withdrawn_meanwhile():
    rig = lending()
    rig.send(events.Withdrawn((rig.submit("urgent", priority=1),)))
    obey(rig)
    assert obey(rig) == {1: "running"}


def test_a_new_agent_goes_on_with_a_suspension():
    before = lending()
    urgent = before.submit("urgent", priority=1)
    rig = Rig(infos={0: {"can_suspend": True}})
    rig.take_over(before, SavedSchedule.of(before.node))
    assert obey(rig) == {1: "suspended", urgent: "running"}


def test_a_job_that_may_end_soon_ranks_by_that_chance_until_it_has_outlasted_the_short_runs():
    runs = RunTimes((60.0, 60.0, 60.0, DAY_S))
    new, older = (runs.left_after(done_s, "user") for done_s in (0.0, 100.0))
    assert (new.index_s, older.index_s) == pytest.approx((80, DAY_S - 100))
    assert replace(new, gittins_s=None).index_s == new.mean_s > 20_000


def test_no_job_is_restored_while_cuda_is_broken():
    rig = lending()
    urgent = rig.submit("urgent", priority=1)
    obey(rig)
    rig.send(events.Probed(None, ProbeResult("host_fault", "error 803")))
    rig.finish(urgent)
    assert obey(rig) == {1: "suspended"}
    rig.send(events.Probed(None, ProbeResult("works")))
    assert obey(rig) == {1: "running"}


def test_of_two_suspended_jobs_the_first_is_told_to_wait_for_the_second():
    rig = lending()
    rig.submit("second", priority=1, suspendable=True)
    obey(rig)
    rig.submit("third", priority=2)
    obey(rig)
    assert [borrowers_of(rig.node, rig.node.running[job_id]) for job_id in (1, 2)] == [[2, 3], [3]]


def test_the_supervisors_own_count_of_the_time_suspended_is_believed():
    rig = lending()
    rig.submit("urgent", priority=1)
    rig.tick(100)
    rig.send(events.Reported(1, Status.as_of(rig.now - 50, "running", None, 31.0, 20.0), suspension=1))
    assert rig.node.running[1].limited_s(rig.now) == pytest.approx(81)
