import pytest

from gpuco.model.gpu import GpuProcess
from gpuco.model.profile import Run
from gpuco.schedule import events
from tests.support.rig import Rig, kind

GIB = 1024


def claim_gib(runs, capacity_gib=80, **request):
    rig = Rig(infos={0: {"capacity_mib": capacity_gib * GIB}})
    past = (Run("light", peak_mib=peak * GIB, capacity_mib=of * GIB, framework=name) for peak, of, name in runs)
    rig.send(events.ProfileEdited(kind("serve"), tuple(past)))
    needs = rig.core.estimator.needs(rig.jobs[rig.submit("serve", **request)])
    return needs.claim_mib(capacity_gib * GIB) / 1.1 / GIB


@pytest.mark.parametrize(
    ("runs", "options", "expected_gib"),
    [
        ([(21, 24, None)], {}, 70),
        ([(21, 24, None), (21, 80, None)], {}, 21),  # so it was no share
        ([(6, 24, None)], {}, 6),
        ([(6, 24, "vllm")], {}, 20),
        ([(6, 24, None), (10, 40, None)], {}, 20),
        ([(18, 24, "jax")], {"vram_mib": 4 * GIB}, 4),
        ([(12, 24, "tensorflow")], {"vram_mib": 4 * GIB}, 12),  # it grew to that
        ([(21, 24, "vllm")], {"vram_mib": 4 * GIB}, 70),  # it has no variable to hold it back
    ],
)
def test_a_job_that_preallocates_is_known_to_take_a_share_of_a_larger_card(runs, options, expected_gib):
    assert claim_gib(runs, **options) == pytest.approx(expected_gib, abs=0.01)


def test_a_peak_that_gpuco_held_down_is_not_taken_for_that_of_a_run_that_declares_nothing():
    rig = Rig()
    rig.work(0, job_id := rig.submit("model", vram_mib=2000), used_mib=3000)
    rig.tick(20)
    rig.finish(job_id, framework="jax")
    assert rig.expect(rig.submit("model")).peak_mib is None
    assert rig.core.estimator.needs(rig.jobs[rig.submit("model", vram_mib=2000)]).claim_mib(12_000) == 3300


@pytest.mark.parametrize(
    ("readings", "state"),
    [
        (lambda _: {"used_mib": 2880, "utilization_pct": 7}, "idle"),
        (lambda _: {"used_mib": 2880, "utilization_pct": 25}, "busy"),
        (lambda second: {"used_mib": 2880, "utilization_pct": 90 * (second % 25 == 0)}, "busy"),
        (lambda second: {"used_mib": 2000 + 20 * second}, "busy"),
        (lambda _: {"used_mib": 11_000}, "busy"),
        (lambda _: {"used_mib": 2880, "processes": (GpuProcess(7, 2880, 0),)}, "busy"),
    ],
)
def test_only_steady_and_nearly_idle_use_without_an_owner_becomes_the_baseline(readings, state):
    rig = Rig()
    for second in range(120):
        rig.set(0, **readings(second))
        rig.tick()
    assert rig.state(0) == state


def test_memory_that_came_with_a_job_that_nvml_never_listed_may_be_its_containers():
    rig = Rig()
    job_id = rig.submit("docker")
    rig.set(0, used_mib=3000)
    rig.tick(5)
    rig.finish(job_id, vacate=False)
    rig.tick(600)
    assert rig.state(0) == "busy"
