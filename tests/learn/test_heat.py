import math
from dataclasses import replace

import pytest

from gpuco.devices import clock_reasons
from gpuco.devices.clock_reasons import clock_limits
from gpuco.learn import thermal
from gpuco.learn.heat import is_heat_throttled
from gpuco.model.profile import ThermalModel
from tests.support.rig import IDLE, THROTTLING

SLOW = replace(IDLE, **THROTTLING)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, True),
        ({"clock_limits": clock_limits(clock_reasons.HARDWARE_THERMAL | 0x8000), "temperature_c": 60}, True),
        ({"clock_limits": clock_limits(clock_reasons.POWER_CAP)}, False),
        ({"clock_limits": clock_limits(clock_reasons.IDLE | clock_reasons.SOFTWARE_THERMAL)}, False),
        ({"clock_limits": clock_limits(clock_reasons.HARDWARE_SLOWDOWN)}, True),
        ({"clock_limits": clock_limits(clock_reasons.HARDWARE_SLOWDOWN | clock_reasons.POWER_BRAKE)}, False),
        ({"clock_limits": clock_limits(clock_reasons.HARDWARE_SLOWDOWN), "temperature_c": 50}, False),
        ({"clock_limits": None}, True),
        ({"clock_limits": None, "power_w": 249}, False),
        ({"clock_limits": None, "utilization_pct": 0}, False),
        ({"clock_limits": None, "temperature_c": 70}, False),
        ({"clock_limits": None, "sm_clock_mhz": 1290}, False),
        ({"clock_limits": None, "temperature_c": None}, None),
    ],
)
def test_only_heat_counts_as_throttling(changes, expected):
    assert is_heat_throttled(replace(SLOW, **changes), cool_clock_mhz=1300) is expected


def test_times_to_heat_and_cool_follow_the_model():
    model = ThermalModel(ambient_c=30, die_c_per_w=0.05, die_tau_s=1, sink_c_per_w=0.25, sink_tau_s=100)
    assert thermal.seconds_to_reach(model, 30, 0, 200, 65) == pytest.approx(100 * math.log(2))
    assert thermal.seconds_to_reach(model, 90, 200, 0, 55) == pytest.approx(100 * math.log(2))
    assert thermal.seconds_to_reach(model, 30, 0, 100, 65) == math.inf
    assert thermal.seconds_to_reach(model, 60, 0, 200, 65) == 0
