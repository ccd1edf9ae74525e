"""A few seeds, and what makes all of them worth running. `make test-sim` runs the rest."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.world import coverage, seeds
from tests.world.draws import commands, rules
from tests.world.draws.options import OPTIONS
from tests.world.draws.scenario import CLUSTER_EVERY, Scenario

ROOT = Path(__file__).parents[2]
CLUSTER_SEED = CLUSTER_EVERY - 1


@pytest.mark.parametrize("seed", [0, CLUSTER_SEED])
def test_a_seed_passes_with_the_same_digest_in_any_process(seed):
    result = seeds.run(seed)
    assert not result.problem, result.report()
    assert re.fullmatch("[0-9a-f]{64}", result.digest)
    argv, environment = [sys.executable, "-m", "tests.world", f"--seed={seed}"], os.environ | {"PYTHONHASHSEED": "7"}
    assert subprocess.check_output(argv, cwd=ROOT, env=environment, text=True).strip() == result.digest


def test_every_option_of_submit_has_a_draw():
    assert set(OPTIONS) == coverage.options_of_submit()


def test_every_key_of_the_config_and_of_a_policy_has_a_draw():
    assert set(rules.CONFIG) == coverage.config_keys()
    assert set(rules.POLICY) == coverage.policy_keys()


def test_every_option_is_drawn_in_a_form_that_is_accepted(world):
    world.start("[projects.vision]", nodes=2)
    for name in world.nodes:
        world.admin("drain", node=name)
    scenario = Scenario(world)
    world.submit("--cluster -- train")  # for --after
    world.submit("-- train")
    world.submit("--service -- serve")  # for --after-ready
    world.look = lambda: None  # no job starts, so there is nothing to judge
    for flag in OPTIONS:
        for _ in range(60):
            if not scenario.dice.counts["option", flag]:
                scenario.dice.forget_tastes()  # or an option that needs another might never get it
                commands.submit(scenario, forced=flag)
    assert [name for topic, name in coverage.missed(scenario.dice.counts) if topic == "option"] == []


def test_the_oracle_imports_nothing_but_itself_and_the_standard_library():
    for path in (Path(__file__).parent / "oracle").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]:
                    assert name.startswith("tests.world.oracle") or name in sys.stdlib_module_names, path
