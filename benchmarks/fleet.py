"""Simulated mean completion on 4 and 64 nodes, against round robin and least-loaded. It takes ten minutes."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import GPUCO, Result

CASES = [(nodes, load, seeds) for nodes, seeds in ((4, 5), (64, 1)) for load in (0.25, 0.5, 0.75)]


def measure() -> Iterator[Result]:
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(_simulate, *zip(*CASES, strict=True))


def _simulate(nodes: int, load: float, seeds: int) -> Result:
    argv = [GPUCO, "simulate", f"--nodes={nodes}", f"--load={load}", f"--seeds={seeds}", "--json"]
    run = json.loads(subprocess.check_output(argv))
    means_s, removed = run["mean_completion_s"], run["slowdown_removed"]
    others = "; ".join(
        f"{name} {means_s[name]:.1f} s, {share:.0%} of its slowdown removed" for name, share in removed.items()
    )
    detail = f"simulated; {means_s['gpuco']:.1f} s, alone {run['alone_s']:.1f} s; {others}"
    ratio = means_s["gpuco"] / min(means_s[name] for name in removed)
    return Result(f"mean completion on {nodes} nodes at {load:.0%} load / the better baseline's", ratio, 1, detail)
