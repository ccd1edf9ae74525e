"""Real outputs have the keys and types that the reference lists. mypy cannot see all of them."""

import collections.abc
import types
import typing

import pytest

from gpuco.cli.analysis.calibrate_json import Fits
from gpuco.cli.analysis.profiles_json import ProfileList
from gpuco.cli.analysis.replay_json import Replay
from gpuco.cli.analysis.simulate_json import ClusterSimulation, SimulatedJob, Simulation
from gpuco.cli.jobs.submit.submit_json import DryRun, NewJobs
from gpuco.recordings.report.analysis_json import Analysis
from gpuco.selftest.doctor_json import Checkup
from gpuco.sim.driver import Measures
from tests.support.logs import FIXTURES, answer
from tools.reference.hints import is_record
from tools.reference.json_keys import printed_hints

LOG = FIXTURES / "query.csv"
FEW_JOBS = ("--jobs", 3, "--seeds", 2, "--details")


def differences(value, hint, path=""):
    """Return the path of each key that is undocumented, missing, or of another type."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return differences(value, parts[0], path)
    if origin in (typing.Union, types.UnionType):
        found = [differences(value, part, path) for part in parts]
        return max(found, key=lambda paths: len(paths[0])) if all(found) else []
    if origin is typing.Literal:
        return [] if value in parts else [path]
    if is_record(hint) and isinstance(value, dict):
        hints = printed_hints(hint)
        odd = (value.keys() ^ hints.keys()) - getattr(hint, "__optional_keys__", set())
        inner = [(f"{path}.{key}", value[key], hints[key]) for key in value.keys() & hints.keys()]
        return [f"{path}.{key}" for key in odd] + differences_of_all(inner)
    if origin is dict and isinstance(value, dict):
        return differences_of_all((f"{path}.{key}", item, parts[1]) for key, item in value.items())
    if origin in (list, tuple, collections.abc.Sequence) and isinstance(value, list):
        hints = parts if origin is tuple and ... not in parts else parts[:1] * len(value)
        return differences_of_all((f"{path}[]", *each) for each in zip(value, hints, strict=True))
    return [] if hint in (typing.Any, type(value)) or (hint, type(value)) == (float, int) else [path]


def differences_of_all(items):
    return [found for path, value, hint in items for found in differences(value, hint, path)]


def test_a_wrong_output_is_noticed():
    wrong = {"ids": [None], "jobs": [], "surprise": 1}
    assert sorted(differences(wrong, DryRun)) == [".ids[]", ".skipped", ".surprise"]


@pytest.mark.parametrize(
    ("words", "documented"),
    [
        (("analyze", LOG, FIXTURES / "rotation.csv"), Analysis),
        (("replay", LOG), Replay),
        (("calibrate", LOG, "--save"), Fits),
        (("profiles",), ProfileList),
        (("simulate", "--nodes", 2, *FEW_JOBS), ClusterSimulation),
    ],
    ids=lambda each: each[0] if isinstance(each, tuple) else "",
)
def test_a_command_without_an_agent(words, documented):
    assert differences(answer(*words), documented) == []


def test_a_policy_has_an_estimate_of_each_measure_and_its_jobs():
    printed = answer("simulate", "--poisson", 60, "--policy", "fifo", *FEW_JOBS)
    assert differences(printed, Simulation) == []
    assert differences(printed["policies"]["fifo"].pop("jobs"), list[SimulatedJob]) == []
    assert differences(printed["policies"]["fifo"], Measures) == []


def test_no_slowdown_to_remove_is_null():
    printed = answer("simulate", "--nodes", 2, "--jobs", 1, "--seeds", 1)
    assert printed["slowdown_removed"] == {"round-robin": None, "least-loaded": None}


def test_the_commands_that_ask_an_agent(agent):
    sweep = ("--param", "x=0,1", "--", "sh", "-c", "echo gpuco-metric val_loss={x}; exit {x}")
    assert differences(agent.json("submit", "--dry-run", *sweep), DryRun) == []
    assert differences(agent.json("submit", "--wait", *sweep, status=1), NewJobs) == []
    period = agent.json("report")
    assert period["outcomes"]["sweeps"][0]["best"]
    assert differences(period, Analysis) == differences(agent.json("report", 2), Analysis) == []
    assert differences(agent.json("doctor"), Checkup) == []
