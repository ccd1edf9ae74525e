from dataclasses import replace

import pytest

from gpuco.model import gpu
from gpuco.model.config import Config, GpuSettings
from gpuco.model.gpu import GpuProcess
from gpuco.model.job import Request
from gpuco.model.profile import Run, ThermalModel
from gpuco.schedule import availability, events
from tests.support.rig import Rig, kind, policy


def two_switches():
    def level(one, other):
        return gpu.ONE_SWITCH if one // 2 == other // 2 else gpu.WHOLE_SYSTEM

    return {i: {"distances": {f"u{j}": level(i, j) for j in range(4) if j != i}} for i in range(4)}


def test_a_hot_job_gets_the_most_headroom_and_not_merely_the_coolest_card():
    rig = Rig(cards=3)
    rig.set(0, temperature_c=60)
    rig.set(1, temperature_c=45, throttle_c=65)
    rig.set(2, temperature_c=50)
    rig.tick()
    assert rig.cards_of(rig.submit("hot")) == [2]
    assert "33 °C of headroom" in rig.start_of(1).why_here[0].text


def test_no_headroom_is_claimed_for_a_card_with_no_temperature():
    rig = Rig(cards=2)
    rig.set(0, temperature_c=75, throttle_c=65)
    rig.set(1, temperature_c=None)
    rig.tick()
    assert rig.cards_of(rig.submit("hot")) == [1]
    assert rig.start_of(1).why_here[0].code == "others_too_hot"


def test_memory_jobs_go_to_separate_switches():
    rig = Rig(cards=4, infos=two_switches())
    rig.submit("membound", "membound")
    assert [rig.cards_of(1), rig.cards_of(2)] == [[0], [2]]


def test_memory_jobs_go_to_separate_numa_nodes_where_that_is_all_that_is_known():
    rig = Rig(cards=4, infos={index: {"numa_node": int(index == 3)} for index in range(4)})
    rig.submit("membound", "membound")
    assert rig.cards_of(2) == [3]


def test_a_multi_gpu_job_gets_close_cards_even_if_they_are_warmer():
    rig = Rig(cards=4, infos=two_switches())
    rig.submit("cool")
    rig.set(3, temperature_c=60)
    rig.tick()
    assert rig.cards_of(rig.submit("hot", gpus=2)) == [2, 3]


def test_the_config_leaves_cards_out_and_orders_equal_ones():
    rig = Rig(cards=4, config=Config(gpus=GpuSettings(exclude=(2,), order=(3, 1))))
    rig.submit("cool", "cool", "cool", "cool")
    assert [rig.cards_of(job_id) for job_id in rig.started] == [[3], [1], [0]]
    assert rig.state(2) == "drained"
    assert "has 3" in availability.refusal(rig.node, Request(gpus=4))
    assert "left out by the config" in availability.refusal(rig.node, Request(on=("u2",)))


def test_a_job_waits_for_the_card_that_its_learned_peak_fits():
    rig = Rig(cards=2, infos={0: {"capacity_mib": 6000}})
    rig.send(events.ProfileEdited(kind("big"), (Run("compute", peak_mib=9000),)))
    rig.submit("big", "big")
    assert rig.started == [1]
    assert rig.why(2) == {
        0: "needs 8.8 GiB, has 5.9 GiB in all",
        1: "needs 9.7 GiB, has 2.1 GiB free beside what is set aside for job 1. "
        "For this job: 1 equal run peaked at 8.8 GiB, plus a margin of 900 MiB",
    }


def test_a_learned_peak_that_fits_nowhere_does_not_strand_the_job():
    rig = Rig()
    rig.send(events.ProfileEdited(kind("big"), (Run("compute", peak_mib=50_000),)))
    assert rig.submit("big") in rig.started


def test_mig_instances_cannot_be_combined():
    rig = Rig(cards=2, infos={index: {"mig_parent": "board"} for index in range(2)})
    assert "MIG instance" in availability.refusal(rig.node, Request(gpus=2))
    assert availability.refusal(rig.node, Request(gpus=1)) is None


def test_a_job_is_not_sent_to_a_card_too_small_because_the_large_one_is_taken():
    rig = Rig(cards=2, infos={0: {"capacity_mib": 6000}})
    rig.set(1, processes=(GpuProcess(77, 5000, 50),))
    rig.tick()
    rig.send(events.ProfileEdited(kind("big"), (Run("compute", peak_mib=9000),)))
    rig.submit("big")
    assert rig.started == []
    rig.set(
        1, processes=(GpuProcess(78, 900, 0), GpuProcess(79, 900, 0), GpuProcess(80, 900, 0), GpuProcess(81, 900, 0))
    )
    rig.tick()
    assert rig.cards_of(1) == [1]


def test_thermal_models_outrank_the_present_temperature():
    rig = Rig(cards=2)
    rig.set(1, temperature_c=50)
    rig.tick()
    for uuid, c_per_w in (("u0", 0.25), ("u1", 0.15)):
        rig.send(events.ThermalFitted(uuid, ThermalModel(30, 0.02, 1, c_per_w, 60), 0.5))
    assert rig.cards_of(rig.submit("hot")) == [1]
    assert rig.start_of(1).why_here[0].text.endswith("16 °C")


def test_a_job_goes_to_the_model_of_card_that_has_proved_faster():
    rig = Rig(cards=2, infos={0: {"name": "old"}, 1: {"name": "new"}})
    rig.send(events.ProfileEdited(kind("a"), (Run(run_s=300, gpu_name="old"), Run(run_s=100, gpu_name="new"))))
    assert rig.cards_of(rig.submit("cool")) == [1]
    assert rig.node.knowledge.card_speeds == pytest.approx({"old": 1 / 3, "new": 1})


@pytest.mark.parametrize(("strategy", "cards"), [("spread", [1]), ("pack", [0])])
def test_pack_shares_while_a_card_is_still_free_and_spread_does_not(strategy, cards):
    rules = policy("balanced")
    rig = Rig(cards=2, rules=replace(rules, place=replace(rules.place, strategy=strategy)))
    rig.submit("cool", vram_mib=2000)
    assert rig.cards_of(rig.submit("cool", vram_mib=2000)) == cards


def test_a_node_learns_that_its_cards_do_not_slow_each_other_and_stops_avoiding_it():
    rig = Rig(cards=2)
    for _ in range(4):
        watched = rig.submit("membound", on=("u0",))
        rig.work(0, watched, utilization_pct=70, memory_utilization_pct=60, power_w=110)
        rig.tick(60)
        rival = rig.submit("membound", on=("u1",), exclusive=True)
        rig.tick(60)
        rig.finish(watched)
        rig.finish(rival, exit_code=1)
    assert rig.node.knowledge.slowdowns.contention < 0.1
    rig.submit("membound", "membound", estimate_s=100, exclusive=True)
    assert [rig.start_of(job_id).job.name for job_id in rig.started[-2:]] == ["membound"] * 2
    assert "away_from_memory" not in [reason.code for reason in rig.start_of(rig.started[-1]).why_here]
