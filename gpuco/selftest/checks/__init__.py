"""The checks, in the order in which they run. Each returns what it saw, or raises CheckError or NotOfferedError."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gpuco.common.errors import InputError
from gpuco.selftest.bench import Bench
from gpuco.selftest.checks import basics, outsider, power_limit, pytorch, sharing, suspension


class Check(NamedTuple):
    name: str
    title: str
    run: Callable[[Bench], str]  # its docstring says when it passes, for the reference


FIRST = Check("cuda", "CUDA work", basics.cuda_work)
OTHERS = (
    Check("pids", "Process ids", basics.traced_process),
    Check("class-compute", "A compute-bound job", partial(basics.kernels_class, "compute")),
    Check("class-memory", "A memory-bound job", partial(basics.kernels_class, "memory")),
    Check("class-light", "A light job", partial(basics.kernels_class, "light")),
    Check("peak-memory", "Peak memory", basics.peak_memory),
    Check("sharing", "Two jobs share", sharing.kernels_share),
    Check("out-of-memory", "Out of memory", basics.out_of_memory),
    Check("cancel", "Cancel", basics.cancel),
    Check("outsider", "An outside process", outsider.outside_process),
    Check("restart", "A restart of the agent", basics.restart),
    Check("power-limit", "A power limit", power_limit.power_limit),
    Check("suspension", "Suspension", suspension.kernels_suspended),
    Check("pytorch-class", "PyTorch: its class", pytorch.has_class),
    Check("pytorch-sharing", "PyTorch: two runs share", pytorch.shares),
    Check("pytorch-suspension", "PyTorch: suspension", pytorch.suspended),
    Check("pytorch-stall", "PyTorch: a stuck loader", pytorch.stalls),  # last, since it speeds the agent's clock up
)


def chosen(beginnings: Sequence[str]) -> list[Check]:
    """Return the checks whose names begin with one of these, or all. The first always runs: the others rest on it."""
    names = [check.name for check in (FIRST, *OTHERS)]
    for beginning in (each for each in beginnings if not any(name.startswith(each) for name in names)):
        raise InputError(f"There is no check {beginning!r}. There are: {', '.join(names)}.")
    return [FIRST, *(check for check in OTHERS if check.name.startswith(tuple(beginnings) or ""))]
