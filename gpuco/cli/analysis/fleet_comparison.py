"""Compares the cluster's placement with round robin and least-loaded, for `simulate --nodes`."""

from __future__ import annotations

import argparse
import math
import statistics

from gpuco.cli import output
from gpuco.cli.analysis.job_stories import print_stories, story_json
from gpuco.cli.analysis.simulate_json import ClusterSimulation
from gpuco.cli.table import print_table
from gpuco.common.errors import InputError
from gpuco.common.units import counted
from gpuco.settings.catalog import Catalog
from gpuco.sim import fleet
from gpuco.sim.scenario import CardSpec
from gpuco.sim.stories import Story

JOBS_PER_CARD, MIN_JOBS = 6, 300


def compare(options: argparse.Namespace, catalog: Catalog) -> None:
    if len(options.policy or ()) > 1 or options.png:
        raise InputError("--nodes compares ways to choose a node. It takes one --policy, and no --png.")
    cards = (CardSpec(catalog.gpu(options.gpu_profile)),) * options.gpus
    profiles = {name: catalog.workload(name) for name in fleet.STUDY_WORKLOADS}
    policy, config = catalog.policy((options.policy or ["balanced"])[0]), catalog.config().for_simulation()
    count = options.jobs or max(MIN_JOBS, JOBS_PER_CARD * options.nodes * options.gpus)
    scenarios = [
        fleet.steady_load(cards, options.nodes, profiles, options.load, count, s) for s in range(options.seeds)
    ]
    runs_s: dict[str, list[float]] = {strategy: [] for strategy in fleet.STRATEGIES}
    stories: dict[str, list[Story]] = {}
    for strategy, scenario in output.with_progress([(s, each) for s in runs_s for each in scenarios], "Simulating"):
        nodes = fleet.Fleet(scenario, options.nodes, policy, config)
        if options.details and strategy not in stories:
            mean_s, stories[strategy] = nodes.mean_completion_in_detail(strategy)
        else:
            mean_s = nodes.mean_completion_s(strategy)
        runs_s[strategy].append(mean_s)
    means_s, alone_s = (
        {s: statistics.fmean(runs) for s, runs in runs_s.items()},
        statistics.fmean(map(fleet.alone_s, scenarios)),
    )
    shares = {s: fleet.share_removed(means_s["gpuco"], means_s[s], alone_s) for s in fleet.STRATEGIES[1:]}
    removed = {s: share for s, share in shares.items() if not math.isnan(share)}
    if options.json:
        result: ClusterSimulation = {
            "simulated": True,
            "nodes": options.nodes,
            "gpus": options.gpus,
            "load": options.load,
            "jobs": count,
            "seeds": options.seeds,
            "alone_s": alone_s,
            "mean_completion_s": means_s,
            "by_seed_s": runs_s,
            "slowdown_removed": {s: removed.get(s) for s in shares},
        }
        if stories:
            result["policies"] = {s: {"jobs": [story_json(story) for story in its]} for s, its in stories.items()}
        output.print_json(result)
        return
    for strategy, its_stories in stories.items():
        print_stories(f"Simulated: each job, with its node chosen by {strategy}", its_stories)
    rows = [(s, f"{mean_s:.1f} s", f"{removed[s]:.0%}" if s in removed else "") for s, mean_s in means_s.items()]
    title = f"Simulated: {count} jobs on {counted(options.nodes, 'node')} of {counted(options.gpus, 'GPU')}"
    title += f", at {options.load:.0%} load"
    headers = ("node chosen by", "mean completion", "slowdown that gpuco removes")
    print_table(headers, [*rows, ("each job alone", f"{alone_s:.1f} s", "")], title=title)
