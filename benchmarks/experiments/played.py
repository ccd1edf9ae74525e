"""Plays every recorded run alone, in the order that they were made, and pairs what gpuco said with the truth."""

from __future__ import annotations

import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.recorded_runs import CARDS_FOR_ALL, one_after_another
from gpuco.cli.analysis.job_stories import story_json
from gpuco.cli.analysis.recorded_work import recorded_scenario
from gpuco.cli.analysis.simulate_json import SimulatedJob
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.settings.catalog import Catalog
from gpuco.sim.driver import simulate_in_detail
from gpuco.sim.scenario import CardSpec


class Played(NamedTuple):
    run: dict[str, Any]  # its line of the file, with `logged` and `labels`
    story: SimulatedJob


def play_all(path: Path) -> list[Played]:
    catalog = Catalog(Home("/nonexistent"))
    scenario, _ = recorded_scenario(str(path), [CardSpec(catalog.gpu("titan-v"))] * CARDS_FOR_ALL)
    _, stories = simulate_in_detail(one_after_another(scenario), catalog.policy("balanced"), Config().for_simulation())
    with gzip.open(path, "rt", encoding="utf-8") as file:
        runs = {run["id"]: run for run in map(json.loads, file)}
    return [Played(runs[story.id], story_json(story)) for story in stories]
