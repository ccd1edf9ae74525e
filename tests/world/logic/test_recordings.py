"""What is made of the agent's own telemetry: reports, thermal models and profiles."""

import asyncio
from pathlib import Path

import pytest

from gpuco.agent.fitting.process import fit_in_process
from tests.support.live import path_for_prompt_fits
from tests.world.world import World

LONG_COOLDOWNS = "[cooldown]\nbusy_share = 1\nmax_s = 200\nrecover_by_c = 45"


def check_the_report(world):
    (card,) = world.gpuco("report --json --since 1d --html r.html").json["gpus"]
    assert [mark["job_id"] for mark in card["marks"]] == [1, 2, 3, None, None]
    assert card["throttled_s"] == pytest.approx(sum(world.show(job)["throttled_s"] for job in (1, 2, 3)), rel=0.05)
    assert "cooldown" in Path("r.html").read_text()
    (second,) = world.gpuco("report --json 2").json["gpus"]
    assert (second["class"], second["energy_wh"]) == ("compute", pytest.approx(world.show(2)["energy_wh"], rel=0.05))
    assert "\n cool " in world.gpuco("report").out


def test_the_report_marks_jobs_and_cooldowns_and_the_real_worker_fits_the_card(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", path_for_prompt_fits(tmp_path))
    with World(tmp_path / "world") as world:
        (card,) = world.start(cards=1, system=False, policy=LONG_COOLDOWNS).node.cards
        card.airflow = 0.9
        world.run_for(25)
        world.gpuco("submit --array 1-3 -- train work=240")
        world.gpuco("wait --all")
        check_the_report(world)
        world.node.agent.stop()
    (fit,) = asyncio.run(fit_in_process(world.node.home.database, [card.uuid]))
    model = fit.model
    assert model.ambient_c + 200 * (model.die_c_per_w + model.sink_c_per_w) == pytest.approx(89.6, abs=2)


def test_a_profile_cut_short_teaches_the_class_but_not_memory_or_time(world):
    result = world.gpuco("profile --json --time 120s -- train load=memory work=86400").json
    (kind,) = world.gpuco("profiles --json").json["jobs"]
    assert (result["class"], result["peak_memory_mib"]) == ("memory", None)
    assert (kind["class"], kind["peak_memory_mib"], kind["run_s"]) == ("memory", None, None)
    world.gpuco("wait --all")
    assert "exited with code 1" in world.gpuco("profile -- tune work=1 exit=1", status=1).err
