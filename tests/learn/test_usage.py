import pytest

from gpuco.learn import classify
from gpuco.model.gpu import Counters, GpuProcess
from gpuco.schedule import events
from gpuco.schedule.actions import RecordRun
from tests.support.rig import THROTTLING, Rig

IDLE_CONTEXT = {"utilization_pct": 0, "memory_utilization_pct": 0, "power_w": 40, "used_mib": 300}
BERT = {"utilization_pct": 69, "memory_utilization_pct": 55, "power_w": 125}


def run(*phases, exit_code=0, **request):
    rig = Rig()
    rig.tick(5)
    rig.submit("new", **request)
    for seconds, readings in phases:
        rig.work(0, 1, **readings)
        rig.tick(seconds)
    rig.finish(1, exit_code)
    return rig


def learned(rig):
    return [action.run for action in rig.actions if isinstance(action, RecordRun)]


@pytest.mark.parametrize(
    ("functional_unit", "dram", "expected"),
    [(1, 1.0, "memory"), (10, 4.09, "compute"), (3.61, 7.3, "memory"), (9.6, 8.54, "compute")],
)
def test_counters_class_the_studys_workloads_as_it_did(functional_unit, dram, expected):
    assert classify.by_counters(Counters(10 * functional_unit, 10 * dram)).job_class == expected


def test_confidence_falls_near_the_class_boundary_and_with_little_data():
    clear = classify.by_activity(100, 0.9, 50, 60).confidence
    assert classify.by_activity(100, 0.6, 50, 60).confidence < clear
    assert classify.by_activity(100, 0.9, 50, 5).confidence < clear


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ({}, "compute"),
        (BERT, "memory"),
        ({"utilization_pct": 20, "power_w": 60}, "light"),
        ({"counters": Counters(30, 80)}, "memory"),
        ({"power_w": None}, "unknown"),
        ({"memory_utilization_pct": None}, "unknown"),
        ({"utilization_pct": None}, "unknown"),
    ],
)
def test_a_job_is_classed_by_the_strongest_evidence_there_is(readings, expected):
    assert run((30, readings)).finish_of(1).usage.verdict.job_class == expected


def test_a_declared_class_outranks_the_measurement():
    verdict = run((30, {}), declared_class="memory").finish_of(1).usage.verdict
    assert (verdict.job_class, verdict.source) == ("memory", "declared")


def test_warm_up_with_a_blip_and_tear_down_are_skipped():
    rig = run((20, IDLE_CONTEXT), (1, {"utilization_pct": 40}), (200, IDLE_CONTEXT), (30, BERT), (200, IDLE_CONTEXT))
    usage = rig.finish_of(1).usage
    assert (usage.verdict.job_class, usage.power_w) == ("memory", 125)


def test_rare_bursts_are_light():
    assert run(*[(4, {}), (40, IDLE_CONTEXT)] * 5).finish_of(1).usage.verdict.job_class == "light"


def test_a_job_that_never_touches_its_card_is_light_only_once_it_has_finished():
    assert run((30, IDLE_CONTEXT)).finish_of(1).usage.verdict.job_class == "light"
    assert run((30, IDLE_CONTEXT), exit_code=1).finish_of(1).usage.verdict.job_class == "unknown"


def test_throttling_does_not_lower_a_jobs_learned_power():
    slowed = THROTTLING | {"power_w": 130, "sm_clock_mhz": 1000}
    usage = run((5, {}), (100, slowed)).finish_of(1).usage
    assert (usage.verdict.job_class, usage.throttled_s) == ("compute", 100)
    assert usage.power_w == pytest.approx(220, abs=1)


def test_energy_and_peak_memory_cover_the_whole_run():
    usage = run((36, IDLE_CONTEXT), (72, {}), (1, {"used_mib": 9000, "power_w": 0.0})).finish_of(1).usage
    assert usage.energy_wh == pytest.approx(0.4 + 4.4)
    assert usage.peak_mib == 9000


def test_a_failed_run_teaches_its_class_but_not_its_memory_or_time():
    (failed,), (done,) = learned(run((30, {}), exit_code=1)), learned(run((30, {})))
    assert (failed.job_class, failed.peak_mib, failed.run_s) == ("compute", None, None)
    assert (done.peak_mib, done.run_s) == (4000, 30)


def test_samples_beside_an_active_outsider_are_not_learned_from():
    rig = Rig()
    rig.submit("new")
    rig.work(0, 1, **BERT)
    rig.tick(20)
    rig.set(0, power_w=245, utilization_pct=100, processes=(*rig.readings[0].processes, GpuProcess(77, 500, 60)))
    rig.tick(200)
    assert rig.core.estimator.usage(rig.node.running[1]).power_w == 125


def test_a_run_seen_only_in_part_teaches_no_peak():
    first = Rig()
    first.submit("new")
    attempt, rig = first.node.running[1], Rig()
    rig.send(events.Adopted(attempt.job, attempt.gpus, rig.now, attempt.meter))
    rig.work(0, 1)
    rig.tick(20)
    rig.finish(1, vacate=False)
    assert [(run.job_class, run.peak_mib) for run in learned(rig)] == [("compute", None)]
