"""Chooses the nodes for a job across nodes: those with the least expected time, for it and for the jobs that it slows.

The live cluster and the simulator both use it. Jobs choose in the queue's order, so the shortest has the first pick.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuco.schedule.network import Link, Loads, Network

# As shares of the job's work. They only break ties: fill nodes up, and leave the fast ones to jobs that need them.
COST_OF_EMPTY_NODE, COST_OF_FAST_LINK = 0.004, 0.002
MIN_GAIN = 0.1  # of its run, to leave free nodes idle for
MAX_SWAPS = 400  # that are tried for one job
SETS_WITH_SERVERS_MOVED = 4


class Shape(NamedTuple):
    """What the placer knows of a job."""

    nodes: int
    servers: int
    work_s: float
    traffic_mib_s: float
    required: tuple[str, ...] = ()  # nodes that must be among its workers


class Offer(NamedTuple):
    node: str
    wait_s: float = 0.0
    is_wait_known: bool = True
    slowness: float = 1.0
    busy_share: float = 0.0


class Rival(NamedTuple):
    """A job that is on the network already."""

    loads: Loads
    left_s: float


class Plan(NamedTuple):
    workers: tuple[str, ...]  # by rank
    servers: tuple[str, ...]
    wait_s: float
    run_s: float
    network_s: float  # of that run
    cost_s: float  # the wait and the run, plus what the rivals lose
    bottleneck: Link | None
    rivals_there: int


class Search:
    """The search for one job's plan, in one state of the cluster."""

    def __init__(self, network: Network, shape: Shape, slots: Mapping[str, int], rivals: Sequence[Rival]) -> None:
        """`slots` has how many servers each node has room for."""
        self._network, self._shape, self._slots, self._rivals = network, shape, slots, rivals
        self._users: dict[Link, list[tuple[int, float]]] = {}  # the rivals, with the share of time that they need it
        for number, rival in enumerate(rivals):
            pace = 1 + max(rival.loads.values(), default=0.0)
            for link, load in rival.loads.items():
                self._users.setdefault(link, []).append((number, load / pace))

    def plans(self, offers: Sequence[Offer]) -> list[Plan]:
        """Return the plans that were tried, the best first. Sets grow from each node, and the best swaps members."""
        if len(offers) < self._shape.nodes or sum(self._slots.values()) < self._shape.servers:
            return []
        if not {offer.node for offer in offers}.issuperset(self._shape.required):
            return []
        self._fastest_gbit_s = max(self._network.link_of(offer.node).gbit_s for offer in offers)
        tried = {chosen: self._plan(chosen) for chosen in dict.fromkeys(self._around(seed, offers) for seed in offers)}
        best = min(tried, key=lambda chosen: tried[chosen].cost_s)
        optional = [offer for offer in self._in_order(best) if offer.node not in self._shape.required]
        for leaving, joining in itertools.islice(itertools.product(optional, offers), MAX_SWAPS):
            if leaving in best and joining not in best and (other := best - {leaving} | {joining}) not in tried:
                tried[other] = self._plan(other)
                best = other if tried[other].cost_s < tried[best].cost_s else best
        if self._shape.servers:
            # The workers that suit spread servers best are often not those that suit the best servers.
            for chosen in sorted(tried, key=lambda chosen: tried[chosen].cost_s)[:SETS_WITH_SERVERS_MOVED]:
                tried[chosen] = self._with_best_servers(chosen, tried[chosen])
        return sorted(tried.values(), key=lambda plan: plan.cost_s)

    def _around(self, seed: Offer, offers: Iterable[Offer]) -> frozenset[Offer]:
        def cost_s(offer: Offer) -> float:
            loads = self._network.loads((seed.node, offer.node), (), self._shape.traffic_mib_s)
            own = self._shape.work_s * (offer.slowness + sum(self._contended(loads, 0.0).values()))
            return max(offer.wait_s, seed.wait_s) + own + self._tie_break_s(offer)

        others = sorted((offer for offer in offers if offer is not seed), key=cost_s)
        required_first = sorted((seed, *others), key=lambda offer: offer.node not in self._shape.required)
        return frozenset(required_first[: self._shape.nodes])

    def _with_best_servers(self, chosen: frozenset[Offer], plan: Plan) -> Plan:
        """Move each server to its best node. Servers that share the busiest link only gain by moving together."""

        def best_of(options: Iterable[tuple[str, ...]]) -> Plan:
            fitting = (each for each in options if all(each.count(node) <= self._slots[node] for node in set(each)))
            return min([plan, *(self._plan(chosen, servers) for servers in fitting)], key=lambda each: each.cost_s)

        plan = best_of((node,) * self._shape.servers for node in self._slots)
        for at in range(min(self._shape.servers, MAX_SWAPS // len(self._slots))):
            plan = best_of((*plan.servers[:at], node, *plan.servers[at + 1 :]) for node in self._slots)
        return plan

    def _spread_servers(self, workers: tuple[str, ...]) -> tuple[str, ...]:
        """Deal the servers out to the workers' nodes, and to others once those are full."""
        count, slots = self._shape.servers, self._slots if self._shape.servers else {}
        turns = ((node not in workers, turn, node) for node, room in slots.items() for turn in range(min(room, count)))
        return tuple(node for _, _, node in sorted(turns)[:count])

    def _plan(self, chosen: frozenset[Offer], servers: tuple[str, ...] = ()) -> Plan:
        shape, offers = self._shape, self._in_order(chosen)
        workers, wait_s = tuple(offer.node for offer in offers), max(offer.wait_s for offer in offers)
        servers = servers or self._spread_servers(workers)
        loads = self._network.loads(workers, servers, shape.traffic_mib_s)
        contended = self._contended(loads, wait_s)
        bottleneck = max(contended, key=contended.__getitem__, default=None)
        network_s = shape.work_s * max(contended.values(), default=0.0)
        run_s = shape.work_s * max(offer.slowness for offer in offers) + network_s
        others_s = self._lost_by_rivals_s(loads, wait_s, run_s) + sum(map(self._tie_break_s, offers)) / len(offers)
        there = len(self._users.get(bottleneck, ())) if bottleneck else 0
        return Plan(workers, servers, wait_s, run_s, network_s, wait_s + run_s + others_s, bottleneck, there)

    def _in_order(self, chosen: Iterable[Offer]) -> list[Offer]:
        """Give a rack's nodes consecutive ranks, so that the ring crosses its uplink once."""
        return sorted(chosen, key=lambda offer: (self._network.rack_of(offer.node), offer.node))

    def _contended(self, loads: Loads, wait_s: float) -> Loads:
        """Return the loads as stretched by the rivals, each of which takes an equal share while it sends."""
        alone_s = max(1e-9, self._shape.work_s * (1 + max(loads.values(), default=0.0)))

        def overlap(number: int) -> float:
            return min(1.0, max(0.0, self._rivals[number].left_s - wait_s) / alone_s)

        return {
            link: load * (1 + sum(share * overlap(number) for number, share in self._users.get(link, ())))
            for link, load in loads.items()
        }

    def _lost_by_rivals_s(self, loads: Loads, wait_s: float, run_s: float) -> float:
        pace, lost_s = 1 + max(loads.values(), default=0.0), 0.0
        for number in {number for link in loads for number, _ in self._users.get(link, ())}:
            theirs, left_s = self._rivals[number]
            before = 1 + max(theirs.values())
            after = 1 + max(load * (1 + loads.get(link, 0.0) / pace) for link, load in theirs.items())
            lost_s += (after / before - 1) * min(run_s, max(0.0, left_s - wait_s))
        return lost_s

    def _tie_break_s(self, offer: Offer) -> float:
        speed = self._network.link_of(offer.node).gbit_s / self._fastest_gbit_s
        return self._shape.work_s * (COST_OF_EMPTY_NODE * (1 - offer.busy_share) + COST_OF_FAST_LINK * speed)


class Choice(NamedTuple):
    plan: Plan
    runner_up: Plan | None = None
    could_start: bool = True  # if the plan has a wait all the same, that is because it should end sooner


class GangPlacer:
    def __init__(self) -> None:
        self._declined_at: dict[int, float] = {}  # by job: when it first declined free nodes

    def begin_round(self, waiting: Callable[[int], bool]) -> None:
        self._declined_at = {job_id: at for job_id, at in self._declined_at.items() if waiting(job_id)}

    def choose(self, job_id: int, search: Search, offers: Sequence[Offer], now: float) -> Choice | None:
        """Choose nodes, perhaps some to wait for. Even with wrong estimates, no job waits longer than it could gain."""
        at_once = search.plans([offer for offer in offers if not offer.wait_s])
        if not at_once:
            return next((Choice(plan, could_start=False) for plan in search.plans(offers)), None)
        foreseeable = [offer for offer in offers if offer.is_wait_known or not offer.wait_s]
        best = search.plans(foreseeable)[0] if any(offer.wait_s for offer in foreseeable) else at_once[0]
        gain_s = at_once[0].cost_s - (best.cost_s - best.wait_s)
        if (
            0 < best.wait_s < gain_s - MIN_GAIN * best.run_s
            and now - self._declined_at.setdefault(job_id, now) < gain_s
        ):
            return Choice(best)
        return Choice(at_once[0], at_once[1] if at_once[1:] else None)
