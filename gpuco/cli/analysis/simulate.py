"""Compare policies in virtual time, with the scheduler that the agent uses. Every figure is simulated.

The work is a workload file (.toml), recorded runs (.jsonl or .jsonl.gz), a Philly, Alibaba or Slurm
accounting trace, what this node has run (--history), or random arrivals. You can also compare with these
baselines: round-robin, max-weight, fixed-rests and true-shortest.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpuco.cli import output
from gpuco.cli.analysis.comparison import present
from gpuco.cli.analysis.fleet_comparison import compare
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.values import positive, positive_duration_s, positive_seconds
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.units import duration_text
from gpuco.model.plain import suggest
from gpuco.protocol import requests
from gpuco.recordings.recorded_runs import is_recorded_runs
from gpuco.settings.catalog import Catalog
from gpuco.settings.toml_file import build, read_table
from gpuco.sim import workloads
from gpuco.sim.baselines import BASELINES, baseline
from gpuco.sim.driver import Measures, simulate, simulate_in_detail
from gpuco.sim.scenario import CardSpec, Scenario
from gpuco.sim.stories import Story

EXAMPLES = """
gpuco simulate --poisson 100 --gpus 4
gpuco simulate --nodes 4 --load 0.75
gpuco simulate --history 7d --policy balanced --policy cool
gpuco simulate day.toml --seeds 10 --png policies.png
gpuco simulate sacct.txt --gpus 64 --policy fifo --policy balanced
gpuco simulate runs.jsonl.gz --gpus 2 --policy balanced --details
"""
DEFAULT_POLICIES = ("fifo", "balanced", *BASELINES, "efficient")
NEED_PHYSICS = ("fixed-rests", "efficient")


def configure(parser: Parser) -> None:
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("file", metavar="FILE", nargs="?", help="a workload file, recorded runs or a trace")
    source(
        "--history",
        type=positive_duration_s,
        metavar="DURATION",
        help="this node's jobs from this far back, such as 7d",
    )
    source("--poisson", type=positive(float, 1e6), metavar="RATE", help="Poisson arrivals, in jobs per hour")
    source(
        "--bernoulli", type=positive(float, 1), metavar="P", help="a job arrives in each --slot with this probability"
    )
    source("--nodes", type=positive(int, 1024), metavar="N", help="a cluster of nodes with --gpus cards each")
    add = parser.add_argument
    add("--load", type=positive(float, 2), default=0.5, metavar="SHARE", help="for --nodes (default: 0.5)")
    add(
        "--policy",
        action="append",
        metavar="NAME",
        help="repeatable; the first is the reference (default: fifo, balanced, the baselines and efficient)",
    )
    add("--seeds", type=positive(int, 1000), default=3, metavar="N", help="runs of random work (default: 3)")
    add("--gpus", type=positive(int, 1024), default=4, metavar="N", help="cards, where the work has none (default: 4)")
    add("--gpu-profile", default="titan-v", metavar="NAME", help="their model (default: titan-v)")
    add("--jobs", type=positive(int, 1e6), metavar="N", help="how many arrive (default: 100), or the first N of a file")
    add("--slot", type=positive_seconds, default=30.0, metavar="DURATION", help="for --bernoulli (default: 30s)")
    add("--cluster", metavar="NAME", help="one virtual cluster of a Philly trace")
    add("--suspendable", action="store_true", help="make every single-GPU job suspendable")
    add("--details", action="store_true", help="also give each job's story; for random work, that of the first seed")
    parser.add_png("also save the plot")
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    catalog = Catalog(Home())
    if options.nodes:
        if options.suspendable:
            raise InputError("--suspendable is for one node. Drop it, or --nodes.")
        compare(options, catalog)
        return
    output.refuse_to_overwrite((options.png,), [options.file] if options.file else [])
    warnings: list[str] = []
    make, is_random = _source(options, catalog, warnings)
    scenarios = [make(seed) for seed in range(options.seeds if is_random else 1)]
    scenarios = [each.all_suspendable() for each in scenarios] if options.suspendable else scenarios
    defaults = (name for name in DEFAULT_POLICIES if scenarios[0].has_physics or name not in NEED_PHYSICS)
    names = list(dict.fromkeys(options.policy or defaults))
    known = {*catalog.policy_descriptions(), *BASELINES}
    for name in (name for name in names if name not in known and not name.endswith(".toml")):
        raise InputError(f"There is no policy or baseline {name!r}. {suggest(name, known)}")
    results: dict[str, list[Measures]] = {name: [] for name in names}
    stories: dict[str, list[Story]] = {}
    config = catalog.config().for_simulation()
    for name, scenario in output.with_progress(
        [(name, scenario) for name in names for scenario in scenarios], "Simulating"
    ):
        policy, adjusted = (
            baseline(name, catalog.policy("fifo"), scenario) if name in BASELINES else (catalog.policy(name), scenario)
        )
        if options.details and name not in stories:
            measures, stories[name] = simulate_in_detail(adjusted, policy, config)
        else:
            measures = simulate(adjusted, policy, config)
        results[name].append(measures)
    present(results, stories, scenarios[0], warnings, options)


def _source(
    options: argparse.Namespace, catalog: Catalog, warnings: list[str]
) -> tuple[Callable[[int], Scenario], bool]:
    """Return a function that makes the scenario for a seed, and whether the seed matters."""
    cards = (CardSpec(catalog.gpu(options.gpu_profile)),) * options.gpus
    if options.history:
        past = call(catalog.home, requests.PAST_WORK, last_s=options.history)
        if not past["jobs"] or not past["cards"]:
            raise GpucoError(
                f"No GPU job has ended here in the last {duration_text(options.history)}. Try a longer --history."
            )
        warnings.append("Each policy starts with nothing learned. Outside processes are left out.")
        if unfitted := [str(index) for index, card in enumerate(past["cards"]) if not card["profile"].get("thermal")]:
            warnings.append(f"There is no thermal model yet for GPU {', '.join(unfitted)}, so its heat is a guess.")
        return lambda _: replace(workloads.from_history(past), budget_w=catalog.config().power.budget_w), False
    if options.file and options.file.lower().endswith(".toml"):
        file = build(workloads.WorkloadFile, read_table(Path(options.file)), Path(options.file))
        if not file.job or max(entry.gpus for entry in file.job) > sum(entry.count for entry in file.card):
            raise InputError(
                f"{options.file}: it needs a [[job]], and as many cards under [[card]] as any job asks for."
            )
        return functools.partial(workloads.from_file, file, catalog.gpu, functools.cache(catalog.workload)), True
    if options.file and is_recorded_runs(options.file):
        from gpuco.cli.analysis.recorded_work import recorded_scenario

        if options.cluster:
            raise InputError("--cluster is for a Philly trace, and recorded runs have no clusters. Drop it.")
        scenario, notes = recorded_scenario(options.file, cards, options.jobs)
        warnings += notes
        return lambda _: scenario, False
    if options.file:
        from gpuco.recordings.job_traces import read_job_trace

        jobs, notes = read_job_trace(options.file, options.gpus, options.cluster)
        warnings += [
            *notes,
            "A trace has no heat or memory data, so only order, fair share, reservations and fractions count.",
        ]
        return lambda _: workloads.from_trace(cards, jobs[: options.jobs]), False

    def arrivals(seed: int) -> Scenario:
        times_s = (
            workloads.poisson_times(options.poisson, seed)
            if options.poisson
            else workloads.bernoulli_times(options.bernoulli, options.slot, seed)
        )
        return workloads.from_arrivals(cards, catalog.workloads(), times_s, options.jobs or 100, seed)

    return arrivals, True
