import pytest

from gpuco.model.config import Config, OutsideSettings
from gpuco.model.gpu import GpuProcess
from gpuco.model.job import Outcome
from gpuco.schedule import events
from tests.support.rig import Rig


def beside(*processes, config=Config(), **readings):
    rig = Rig(config=config)
    rig.set(0, processes=processes, **readings)
    rig.tick(3)
    rig.submit("cool")
    return rig


def test_a_small_idle_process_only_takes_its_memory():
    rig = beside(GpuProcess(77, 640, 0))
    rig.submit("cool", vram_mib=11500)
    rig.set(0, processes=(GpuProcess(77, 640, 0),))
    rig.finish(1, vacate=False)
    assert rig.started == [1]
    assert rig.why(2) == {0: "needs 11.2 GiB, has 11.1 GiB free"}


@pytest.mark.parametrize("own_figure", [60, None])
def test_an_active_process_keeps_jobs_away_until_it_has_been_quiet_for_a_while(own_figure):
    rig = beside(GpuProcess(77, 640, own_figure), utilization_pct=60)
    assert rig.why(1) == {0: "in use outside gpuco: pid 77 is active"}
    rig.set(0, processes=(GpuProcess(77, 640, own_figure and 0),), utilization_pct=0)
    rig.tick(10)
    assert rig.started == []
    rig.tick(10)
    assert rig.started == [1]


def test_a_large_idle_process_keeps_jobs_away_unless_the_config_allows():
    assert beside(GpuProcess(77, 2500, 0)).why(1) == {0: "in use outside gpuco: pid 77 holds 2.4 GiB"}
    assert beside(GpuProcess(77, 2500, 0), config=Config(outside=OutsideSettings(run_beside=True))).started == [1]


def test_a_desktop_in_light_use_is_no_obstacle():
    assert beside(GpuProcess(77, 400, 15, graphics=True), utilization_pct=15).started == [1]


@pytest.mark.parametrize(
    "readings",
    [
        {"processes": (GpuProcess(0), GpuProcess(4294967295))},
        {"processes": (), "used_mib": 8000},
        {"processes": None, "utilization_pct": 90},
    ],
)
def test_use_that_nvml_does_not_identify_still_counts_as_use(readings):
    rig = Rig()
    rig.set(0, **readings)
    rig.tick(60)
    rig.submit("cool")
    assert (rig.started, rig.state(0)) == ([], "busy")


def test_a_job_on_a_card_it_was_not_given_is_reported_once_and_blocks_that_card():
    rig = Rig(cards=2)
    rig.submit("cool")
    rig.work(1, 1, used_mib=200)
    rig.tick(3)
    rig.submit("cool")
    assert rig.notes == ["strayed"]
    assert rig.why(2)[1] == "in use by job 1, which was not given this card"


@pytest.mark.parametrize("left", [{"processes": (GpuProcess(5001, 600),)}, {"processes": (), "used_mib": 600}])
def test_a_card_is_free_only_when_its_memory_is(left):
    rig = Rig()
    rig.submit("cool", "cool")
    rig.work(0, 1, used_mib=600)
    rig.tick(5)
    rig.set(0, utilization_pct=0, **left)
    rig.finish(1, vacate=False)
    rig.tick(20)
    assert rig.why(2) == {0: "waiting for job 1's memory to be freed"}
    rig.set(0, processes=(), used_mib=None)
    rig.tick()
    assert rig.started == [1, 2]


def test_a_reading_from_before_the_exit_does_not_free_the_card():
    rig = Rig()
    rig.submit("cool", "cool")
    stale = rig._sample(0)
    rig.now += 1
    rig.send(events.Exited(1, Outcome("exited", rig.now, 0)), events.Sampled((stale,)))
    assert rig.started == [1]


def test_utilisation_that_lags_behind_an_exit_does_not_hold_the_card():
    rig = Rig()
    rig.submit("cool", "cool")
    rig.work(0, 1)
    rig.tick(5)
    rig.set(0, processes=())
    rig.finish(1, vacate=False)
    assert rig.started == [1, 2]


def test_work_done_in_a_container_is_unknown_and_holds_the_card():
    rig = Rig()
    rig.submit("new")
    rig.submit("cool")
    rig.set(0, processes=(GpuProcess(900, 6000, 95),), utilization_pct=95, power_w=200)
    rig.tick(30)
    rig.finish(1, vacate=False)
    rig.tick(100)
    usage = rig.finish_of(1).usage
    assert (usage.verdict.job_class, usage.peak_mib, rig.started) == ("unknown", None, [1])


def test_nothing_starts_on_stale_readings_or_on_a_lost_card():
    rig = Rig(cards=2)
    rig.now += 100
    rig.submit("cool", "cool")
    assert rig.started == []
    rig.set(0, lost=True)
    rig.tick()
    assert (rig.started, rig.cards_of(1), rig.state(0)) == ([1], [1], "lost")
    rig.set(0, lost=False)
    rig.tick()
    assert rig.started == [1, 2]


def test_a_call_that_fails_does_not_empty_the_card_but_cannot_block_it_for_ever():
    rig = beside(GpuProcess(77, 640, 60), utilization_pct=60)
    rig.set(0, processes=None, utilization_pct=None)
    rig.tick(20)
    assert rig.started == []
    rig.tick(15)
    assert rig.started == [1]


def test_an_outsider_without_a_figure_of_its_own_is_noticed_between_jobs():
    rig = Rig()
    rig.submit("cool", "cool")
    rig.work(0, 1)
    rig.tick(5)
    rig.set(0, processes=(GpuProcess(77, 640),))
    rig.finish(1, vacate=False)
    rig.tick(5)
    assert rig.why(2) == {0: "in use outside gpuco: pid 77 is active"}
