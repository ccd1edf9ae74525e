"""Runs one seed in a world of its own."""

import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.world import coverage
from tests.world.draws.scenario import Scenario
from tests.world.oracle import ViolationError
from tests.world.world import World

LAST_EVENTS = 40


class Result(NamedTuple):
    seed: int
    digest: str
    story: str
    problem: str | None
    is_violation: bool  # the oracle found it; otherwise something raised an error
    counts: Counter  # of all that was drawn or reached, by topic and name
    virtual_s: float
    cpu_s: float

    @property
    def headline(self):
        return f"Seed {self.seed} failed: {self.problem.splitlines()[0 if self.is_violation else -1]}"

    def report(self):
        events = "\n".join(self.story.splitlines()[-LAST_EVENTS:])
        repeat = f"make test-sim SEED={self.seed} STORY=1"
        return f"Seed {self.seed} failed. Its last events:\n{events}\n{self.problem}\nTo see it all: {repeat}\n"


def run(seed):
    began_at, problem, is_violation = time.process_time(), None, False
    with tempfile.TemporaryDirectory(prefix="gpuco-") as folder, World(Path(folder).resolve(), seed) as world:
        scenario = Scenario(world)
        try:
            scenario.run()
        except ViolationError as violation:
            problem, is_violation = str(violation), True
        except Exception:
            problem = traceback.format_exc().strip()
        counts = scenario.dice.counts + Counter({("world", "runs"): len(world.runs)})
        counts.update({("transition", f"{old} -> {new}"): count for (old, new), count in world.transitions.items()})
        counts.update(("share", name) for name in coverage.shares_in(world.oracle.told))
        for channel in filter(None, (machine.channel for machine in world.nodes.values())):
            counts.update(("message", fault) for _, fault in channel.faults.elements() if fault)
        story, digest = world.story(), world.digest()
    return Result(seed, digest, story, problem, is_violation, counts, world.now, time.process_time() - began_at)
