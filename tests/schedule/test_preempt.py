import pytest

from gpuco.model.gpu import GpuProcess
from gpuco.model.job import Progress
from gpuco.schedule import events
from gpuco.schedule.actions import SetPowerLimit
from gpuco.schedule.state.saved import SavedSchedule
from tests.support.rig import Rig

HOUR_S = 3600
SAVES = {"preemptible": True, "checkpoint_signal": "SIGUSR1"}


def busy(estimate_s=3000, used_mib=4000, rules="balanced", **request):
    rig = Rig(rules=rules)
    rig.submit("hot", estimate_s=estimate_s, **request)
    rig.work(0, 1, used_mib)
    rig.tick(10)
    return rig


def of_sort(rig, sort):
    return [action for action in rig.actions if isinstance(action, sort)]


def test_a_preemptible_job_is_paused_for_a_much_shorter_one_and_resumed_after_it():
    rig = busy(preemptible=True)
    rig.submit("hot", estimate_s=60, vram_mib=4000)
    assert (rig.started, rig.told("pause")) == ([1, 2], [1])
    rig.tick(3)
    assert rig.told("run") == []
    rig.finish(2)
    assert rig.told("run") == [1]


@pytest.mark.parametrize(
    ("victim", "newcomer"),
    [
        ({}, {"estimate_s": 60, "vram_mib": 4000, "priority": 9}),
        ({"preemptible": True}, {"estimate_s": 1500, "vram_mib": 4000}),
        ({"preemptible": True}, {"estimate_s": 60}),
        ({"preemptible": True}, {"vram_mib": 4000}),
        ({"preemptible": True, "used_mib": 8000}, {"estimate_s": 60, "vram_mib": 4000}),
        ({"preemptible": True, "priority": 1}, {"estimate_s": 60, "vram_mib": 4000}),
        ({"preemptible": True, "checkpoint_signal": "SIGUSR1", "estimate_s": 70}, {"estimate_s": 5}),
    ],
    ids=["not marked", "not much shorter", "memory unknown", "length unknown", "no room", "less urgent", "costs more"],
)
def test_no_job_is_preempted_without_cause(victim, newcomer):
    rig = busy(**victim)
    rig.submit("hot", **newcomer)
    assert (rig.started, rig.told("pause", "save")) == ([1], [])


def test_a_checkpointed_job_waits_again_and_teaches_no_run_time():
    rig = busy(preemptible=True, checkpoint_signal="SIGUSR1", used_mib=11000)
    rig.submit("urgent", priority=1)
    rig.tick(5)
    assert rig.told("save") == [1]
    rig.finish(1, cause="preempted")
    rig.drain()
    assert rig.started == [1, 2, 1]
    assert rig.node.knowledge.runs_of(rig.start_of(1).job.kind)[-1].run_s is None


def test_a_stream_of_short_jobs_cannot_pause_a_job_for_ever():
    rig = busy(preemptible=True)
    while (newcomer := rig.submit("hot", estimate_s=100, vram_mib=4000)) in rig.started:
        rig.now += 100
        rig.finish(newcomer, vacate=False)
        assert rig.now < 100_000
    assert not rig.node.running[1].state.is_paused


def obey_checkpoints(rig):
    """Make each job that is told to checkpoint exit, and return those jobs."""
    for done in range(20):
        rig.tick()
        if len(signals := rig.told("save")) == done:
            return signals
        rig.finish(signals[done], cause="preempted")
    raise AssertionError("the checkpoints never end")


@pytest.mark.parametrize("waiting", [11, 300])
def test_one_checkpoint_starts_a_short_job_behind_long_ones_of_its_kind(waiting):
    rig = Rig()
    rig.submit(*["train"] * (1 + waiting), estimate_s=10 * HOUR_S, **SAVES)
    short = rig.submit("train", estimate_s=60)
    assert (obey_checkpoints(rig), rig.started) == ([1], [1, short])
    assert rig.start_of(short).why_now[0].text == "job 1 had been pre-empted for it"


def test_a_job_that_was_moved_to_the_front_is_not_preempted_for_a_shorter_one():
    rig = Rig()
    rig.submit("train", estimate_s=10 * HOUR_S, fronted_at=rig.now, **SAVES)
    rig.submit("test", estimate_s=60)
    assert (obey_checkpoints(rig), rig.started) == ([], [1])


def test_nobody_is_preempted_for_a_job_that_could_not_then_start():
    rig = Rig(cards=2)
    rig.submit("a", estimate_s=5 * HOUR_S, **SAVES)
    rig.submit("b", estimate_s=5 * HOUR_S)
    rig.submit("wide", gpus=2, priority=5)
    rig.submit("long", estimate_s=9 * HOUR_S, priority=3)
    assert (obey_checkpoints(rig), rig.started) == ([], [1, 2])


def test_several_jobs_checkpoint_for_a_wide_one_and_no_other_takes_the_first_card_freed():
    rig = Rig(cards=3)
    rig.submit("a", "b", "c", estimate_s=5 * HOUR_S, **SAVES)
    wide = rig.submit("wide", gpus=2, priority=5)
    rig.submit("d", estimate_s=5 * HOUR_S)
    victims = obey_checkpoints(rig)
    assert (len(victims), rig.started) == (2, [1, 2, 3, wide])
    assert rig.cards_of(wide) == sorted(index for victim in victims for index in rig.cards_of(victim))


@pytest.mark.parametrize("first_to_leave", [0, 1])
def test_a_slow_save_holds_up_no_preemption_on_another_card_and_no_third_job_saves(first_to_leave):
    rig = Rig(cards=3)
    rig.submit("a", "b", "c", estimate_s=5 * HOUR_S, **SAVES)
    urgent = [rig.submit("urgent", priority=5, estimate_s=HOUR_S) for _ in range(2)]
    rig.tick()
    victims = rig.told("save")
    assert len(victims) == 2
    assert all("checkpoint" in rig.reason(job_id) for job_id in urgent)
    for victim in (victims[first_to_leave], victims[1 - first_to_leave]):
        rig.finish(victim, cause="preempted")
        rig.tick(5)
    assert (rig.told("save"), rig.started) == (victims, [1, 2, 3, *urgent])


def test_a_wide_job_that_saves_makes_way_for_two():
    rig = Rig(cards=3)
    wide = rig.submit("wide", gpus=2, estimate_s=9 * HOUR_S, **SAVES)
    rig.submit("narrow", estimate_s=5 * HOUR_S, priority=1, **SAVES)
    urgent = [rig.submit("urgent", priority=5, estimate_s=HOUR_S) for _ in range(2)]
    assert (obey_checkpoints(rig), rig.started[2:]) == ([wide], urgent)


def two_cards_one_too_hot(**info):
    rig = Rig(cards=2, rules="cool", infos=dict.fromkeys((0, 1), info))
    rig.submit("hot", "hot")
    rig.work(0, 1, temperature_c=77)
    rig.work(1, 2, temperature_c=60)
    rig.tick(3)
    return rig


def test_only_the_card_over_the_ceiling_is_limited_and_its_limit_is_restored():
    rig = two_cards_one_too_hot(least_power_limit_w=100)
    rig.finish(1)
    limits = of_sort(rig, SetPowerLimit)
    assert ({limit.gpu for limit in limits}, limits[0].limit_w < 230, limits[-1].limit_w) == ({"u0"}, True, None)


def test_without_the_right_to_limit_only_that_cards_job_is_paused():
    rig = two_cards_one_too_hot(least_power_limit_w=10)
    assert rig.told("pause") == []
    rig.send(events.PowerLimitRefused("u0", "no permission"))
    rig.tick()
    assert rig.told("pause") == [1]
    rig.set(0, temperature_c=68)
    rig.tick()
    assert rig.told("run") == [1]


@pytest.mark.parametrize(("gpus", "job_id"), [(2, 1), (1, None)], ids=["multi-GPU", "untraced"])
def test_a_job_that_must_not_be_paused_is_told_so_once(gpus, job_id):
    rig = Rig(cards=2, rules="cool")
    rig.submit("hot", gpus=gpus)
    rig.set(0, temperature_c=80, processes=(GpuProcess(900, 4000, 90, job_id=job_id),))
    rig.tick(10)
    assert (rig.told("pause"), rig.notes) == ([], ["cannot_hold"])


def test_a_paused_job_is_expected_to_do_its_work_after_the_other():
    rig = busy(preemptible=True)
    rig.submit("hot", estimate_s=7200, vram_mib=4000, priority=1)
    ends_s = {job_id: slot.end_at - rig.now for job_id, slot in rig.core.plan.slots.items()}
    assert ends_s == pytest.approx({1: 7200 + 3000, 2: 7200}, rel=0.02)


def test_a_job_that_had_to_be_ended_is_not_said_to_have_saved():
    rig = busy(preemptible=True, checkpoint_signal="SIGUSR1", used_mib=11000)
    rig.submit("urgent", priority=1)
    rig.finish(1, 143, cause="preempted", signal=15)
    assert (rig.finish_of(1).state, rig.finish_of(1).reason.code) == ("queued", "preempted_by_force")


def test_two_jobs_that_prove_longer_than_expected_do_not_take_turns():
    rig, steps = Rig(), {1: 0, 2: 0}
    rig.submit("train", "train", estimate_s=3600, vram_mib=8000, **SAVES)
    for _ in range(200):
        ((job_id, attempt),) = rig.node.running.items()
        if attempt.state.ending:
            rig.finish(job_id, cause="preempted")
            continue
        rig.tick(10)
        steps[job_id] += 10
        rig.send(events.Progressed(job_id, Progress(steps[job_id], 36_000)))
    assert rig.started == [1, 2]
    assert rig.core.estimator.expect(rig.node.backlog.jobs[1]).duration.seconds == pytest.approx(36_000, rel=0.05)


def with_a_checkpoint_under_way():
    rig = Rig()
    rig.submit("long", estimate_s=36_000, preemptible=True, checkpoint_signal="SIGUSR1")
    rig.submit("urgent", priority=5, estimate_s=600)
    return rig


def test_why_and_the_plan_report_a_checkpoint_in_progress():
    rig = with_a_checkpoint_under_way()
    assert rig.reason(2) == "waiting for job 1 to checkpoint and exit for it"
    victim, urgent = rig.core.plan.slots.values()
    assert victim.preempted_at <= urgent.start_at < urgent.end_at < victim.end_at


def test_the_next_agent_keeps_the_promise_of_a_checkpoint():
    before, rig = with_a_checkpoint_under_way(), Rig()
    rig.take_over(before, SavedSchedule.of(before.node))
    assert rig.notes == []
    rig.finish(1, cause="preempted")
    assert rig.start_of(2).why_now[0].code == "preempted_for_it"


def test_the_next_agent_resumes_a_paused_job_once_the_other_has_ended():
    before, rig = Rig(), Rig()
    before.submit("long", preemptible=True, vram_mib=4000)
    before.work(0, 1)
    before.tick(3)
    before.submit("urgent", priority=5, vram_mib=4000)
    rig.take_over(before, SavedSchedule.of(before.node))
    assert rig.node.running[1].state.paused_for == 2
    rig.finish(2)
    assert rig.told("run") == [1]
