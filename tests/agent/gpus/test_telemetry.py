from dataclasses import replace

import pytest

from gpuco.agent.gpus.telemetry import DAY_S, Telemetry
from gpuco.agent.store import NodeStore
from gpuco.model.profile import GpuBaseline
from gpuco.queue.store.schema import open_database
from tests.support.rig import IDLE


def test_thinning_keeps_energy_peaks_and_time_throttled_and_bounds_the_rows(tmp_path):
    store = NodeStore(open_database(str(tmp_path / "db")))
    store.save_baseline("u", GpuBaseline())
    telemetry = Telemetry(store.database)
    for second in range(3601):
        hot = second % 4 == 0
        telemetry.add(replace(IDLE, uuid="u", at=6e5 + second, power_w=400 if hot else 0.0, fan_pct=None), hot)
    for age_s, rows in ((3600, 3600), (DAY_S, 120), (30 * DAY_S, 6)):
        telemetry.save(6e5 + age_s)
        for most_rows in (5000, 3):
            columns = telemetry.read("u", 0, 1e9, most_rows)
            spans_s = columns["span_s"]
            assert len(spans_s) == rows if most_rows == 5000 else len(spans_s) <= 4
            assert sum(map(float.__mul__, columns["power_w"], spans_s)) / 3600 == pytest.approx(100)
            assert sum(map(float.__mul__, columns["heat_share"], spans_s)) == pytest.approx(900)
            assert (max(columns["peak_power_w"]), set(columns["fan_pct"])) == (400, {None})
    telemetry.save(6e5 + 401 * DAY_S)
    assert telemetry.read("u", 0, 1e9)["at"] == []
