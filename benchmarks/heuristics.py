"""The scheduler's heuristics, each with a way to switch it off.

`python -m benchmarks.heuristics NAME ARGUMENT...` runs the real `gpuco ARGUMENT...` without the one of that name.

These stay although they gain little:

- Ageing and the weight of cards held are for fairness, and overdue jobs so that none starves.
- Making wide jobs overdue sooner bounds the longest wait. Their taking free cards mends the worst labs.
- The run time by progress is the time left that users see.
- A sibling's run time and memory keep a job from sharing on weak evidence, near its `--time`, or where it cannot fit.
- Learning pairs parts jobs that slow each other more than time slicing would, which no suite's jobs do.
- Thermal headroom keeps a hot job off a card that is about to throttle.
- Without joining without history, no new script would start beside a notebook.
- Contention, interleaving, cooldowns and the regression tree are the study's methods, which gpuco exists to offer.
- The choices by a card's speed and by topology need mixed cards or a PCIe tree, which the suites hardly have.

These gained under 1% in every suite, so gpuco lacks them: placing a job by its neighbours' heat, or by where all cards
would settle; giving a cool job the warmest card; taking a class from a running sibling; counting running jobs as bounds
on a mean run time; and preferring the job that gains most from sharing.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple
from unittest import mock

from gpuco.cli.main import main
from gpuco.learn.duration import Duration
from gpuco.model.policy import Policy
from gpuco.schedule import rules
from gpuco.settings.catalog import Catalog

Patch = Callable[[], contextlib.AbstractContextManager[object]]
Input = Literal["heat", "multi-GPU jobs", "memory", "output", "arguments", "classes", "mixed cards", "topology"]


class Heuristic(NamedTuple):
    switch_off: Patch
    needs: Input | None = None  # without which it cannot act


def policy_keys(section: str, **keys: Any) -> Patch:
    def patch() -> contextlib.AbstractContextManager[object]:
        load = Catalog.policy

        def changed(catalog: Catalog, name: str) -> Policy:
            policy = load(catalog, name)
            return replace(policy, **{section: replace(getattr(policy, section), **keys)})

        return mock.patch.object(Catalog, "policy", changed)

    return patch


def patched(target: str, value: object) -> Patch:
    return lambda: mock.patch(f"gpuco.{target}", value)


def without_scorer(listed: str, name: str) -> Patch:
    def patch() -> contextlib.AbstractContextManager[object]:
        others = [each for each in getattr(rules, listed) if each.name != name]
        assert len(others) < len(getattr(rules, listed)), name
        return mock.patch.object(rules, listed, others)

    return patch


def _no_tree() -> contextlib.AbstractContextManager[object]:
    return mock.patch("gpuco.learn.knowledge.Knowledge.tree", property(lambda _: None, lambda *_: None), create=True)


def _as_if_typical(*runs: Any, of_runs: Callable[..., Duration] = Duration.of_runs) -> Duration:
    with mock.patch("gpuco.learn.duration.SCATTERED_SPREAD", math.inf):
        return of_runs(*runs)


def _as_it_is(estimator: object, job: object, estimate: object) -> object:
    return estimate


_ESTIMATOR = "schedule.estimator.Estimator"
HEURISTICS: dict[str, Heuristic] = {
    "shortest first": Heuristic(policy_keys("order", rank_by="age")),
    "ageing": Heuristic(policy_keys("order", ageing=0.0)),
    "overdue jobs": Heuristic(policy_keys("order", max_overtakes=10_000)),
    "weight of cards held": Heuristic(patched("schedule.rules.order.WEIGHT_PER_CARD", 0.0)),
    "trying new kinds early": Heuristic(policy_keys("order", try_unknown_early=False)),
    "wide jobs taking free cards": Heuristic(patched("schedule.rules.overdue.WITH_ARRIVALS", 0.0), "multi-GPU jobs"),
    "wide jobs overdue sooner": Heuristic(policy_keys("order", max_multi_gpu_overtakes=10_000), "multi-GPU jobs"),
    "reservations that lapse": Heuristic(policy_keys("order", firm_reservations=True)),
    "run time by user": Heuristic(patched(f"{_ESTIMATOR}.user_duration", lambda *_: None)),
    "run time by sibling": Heuristic(patched("schedule.estimator.SIBLINGS_CONSULTED", 0)),
    "run time by progress": Heuristic(patched(f"{_ESTIMATOR}._left_by_progress", lambda *_: None), "output"),
    "scattered run times": Heuristic(patched("learn.duration.Duration.of_runs", _as_if_typical)),
    "ranking by the mean": Heuristic(patched("learn.duration.Duration.mean_s", Duration.median_s)),
    "scaling by work counts": Heuristic(patched("learn.kinds.work_ratio", lambda *_: 1.0), "arguments"),
    "harmless arguments": Heuristic(patched("learn.kinds.KindHistory.harmless_arguments", frozenset()), "arguments"),
    "regression tree": Heuristic(_no_tree),
    "sharing": Heuristic(policy_keys("share", enabled=False), "memory"),
    "own settled peak": Heuristic(patched("learn.footprint.Footprint.is_settled", False), "memory"),
    "siblings' memory": Heuristic(patched(f"{_ESTIMATOR}._with_siblings_memory", _as_it_is), "memory"),
    "joining without history": Heuristic(patched("schedule.state.claims.UNKNOWN_SHARE", 2.0), "memory"),
    "joining briefly": Heuristic(patched("schedule.rules.gain._quick_enough_s", lambda *_: -math.inf), "memory"),
    "keeping cards for jobs ahead": Heuristic(patched("schedule.cycle.MOST_PROTECTED", 0), "memory"),
    "learning pairs": Heuristic(patched("learn.slowdown.CardSharing.learn_pair", lambda *_: None), "memory"),
    "contention": Heuristic(policy_keys("order", separate_memory_jobs=False), "classes"),
    "away from memory jobs": Heuristic(without_scorer("CARD_SCORERS", "away from memory jobs"), "topology"),
    "interleaving": Heuristic(policy_keys("order", interleave=False), "heat"),
    "cooldowns": Heuristic(policy_keys("cooldown", mode="none"), "heat"),
    "thermal headroom": Heuristic(without_scorer("CARD_SCORERS", "thermal headroom"), "heat"),
    "closest cards": Heuristic(without_scorer("CARD_SCORERS", "closest cards"), "topology"),
    "fastest card": Heuristic(without_scorer("CARD_SCORERS", "fastest"), "mixed cards"),
}


def names_in(text: str) -> list[str]:
    """Several heuristics can be switched off together, as `one + other`."""
    return [name.strip() for name in text.split("+") if name.strip()]


@contextlib.contextmanager
def switched_off(text: str) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name in names_in(text):
            undo.enter_context(HEURISTICS[name].switch_off())
        yield


if __name__ == "__main__":
    with switched_off(sys.argv[1]):
        sys.exit(main(sys.argv[2:]))
