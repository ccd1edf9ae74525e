"""The start protocol, between the real state machine and real leases, over a network that misbehaves."""

import heapq
import itertools
import os
import random
from collections import Counter

import pytest

from gpuco.attempt.lease import Lease
from gpuco.schedule.gang import Gang, Part, PartEnd, hold_s

SEEDS = range(int(os.environ.get("GPUCO_TEST_SEEDS", 150)))
LEASE_S, HOLD_S, LOST_S, WORK_S = 10, 15, 25, 40


class RemotePart:
    def __init__(self):
        self.lease, self.started_at, self.ending = None, None, None

    def report(self):
        if self.ending:
            return Part("ended", self.started_at is not None, self.ending)
        return Part(self.lease.phase if self.lease else "queued")


class World:
    """Nodes with room for one part each, and jobs that each want all of them, as two users' clusters might."""

    def __init__(self, seed, nodes=3, jobs=2, fault_share=0.3):
        self.random, self.now, self.fault_share = random.Random(seed), 0, fault_share
        self.nodes = [{} for _ in range(nodes)]  # the parts, by job and attempt
        self.gangs, self.attempts, self.failed_holds, self.heard_at = {}, Counter(), Counter(), {}
        self.results, self.committed, self.mail, self.order = {}, set(), [], itertools.count()
        for job in range(jobs):
            self.begin(job)

    def begin(self, job):
        self.attempts[job] += 1
        key, count = (job, self.attempts[job]), len(self.nodes)
        timeout_s = hold_s(HOLD_S, self.failed_holds[job], self.random.random())
        self.gangs[key] = Gang((Part(),) * count, count, timeout_s, self.random.choice([None, *range(count)]))
        self.heard_at |= {(key, index): self.now for index in range(count)}

    def post(self, deliver, *arguments):
        copies = self.random.choice((0, 2)) if self.random.random() < self.fault_share else 1
        for _ in range(copies):
            delay_s = self.random.randint(1, 3 * LEASE_S) if self.random.random() < self.fault_share / 3 else 0
            heapq.heappush(self.mail, (self.now + delay_s, self.random.random(), next(self.order), deliver, arguments))

    def step(self, has_coordinator=True):
        self.now += 1
        for key in list(self.gangs) if has_coordinator else ():
            self.coordinate(key)
        while self.mail and self.mail[0][0] <= self.now:
            *_, deliver, arguments = heapq.heappop(self.mail)
            if has_coordinator or deliver == self.obey:
                deliver(*arguments)
        for parts in self.nodes:
            self.run_node(parts)

    def coordinate(self, key):
        gang = self.gangs[key]
        if gang.has_held_too_long(self.now):
            gang, self.failed_holds[key[0]] = (
                gang.abort(PartEnd("unused", self.now)),
                self.failed_holds[key[0]] + 1,
            )
        for index in range(len(self.nodes)):
            if not (order := gang.order_for(index)):
                self.heard_at[key, index] = self.now
            elif self.now - self.heard_at[key, index] > LOST_S:
                gang = gang.on_node_lost(index, PartEnd("lost", self.heard_at[key, index]))
            else:
                self.post(self.obey, key, index, order)
        self.gangs[key] = gang
        if result := gang.result():
            del self.gangs[key]
            self.results[key] = result.state
            if result.state == "queued":
                self.begin(key[0])

    def hear(self, key, index, report):
        if key in self.gangs:
            self.gangs[key], self.heard_at[key, index] = self.gangs[key].on_report(index, report, self.now), self.now
            self.committed |= {key} if self.gangs[key].is_committed else set()

    def obey(self, key, index, order):
        part = self.nodes[index].setdefault(key, RemotePart())
        if not part.ending and order in ("end", "save"):
            part.ending = PartEnd("cancelled", self.now)
        elif not part.ending and part.lease:
            part.lease.obey(order, self.now)
            if part.lease.phase != "holding" and part.started_at is None:
                part.started_at = self.now
        self.post(self.hear, key, index, part.report())

    def run_node(self, parts):
        waiting = [part for part in parts.values() if not part.ending]
        if holder := next((part for part in waiting if part.lease), None):
            if self.now >= holder.lease.lapses_at:
                holder.ending = PartEnd("unused" if holder.started_at is None else "failed", self.now)
            elif holder.started_at is not None and self.now >= holder.started_at + WORK_S:
                holder.ending = PartEnd("done", self.now)
        elif waiting:
            self.random.choice(waiting).lease = Lease(LEASE_S, self.now)

    def parts_of(self, key):
        return [parts.get(key, RemotePart()) for parts in self.nodes]

    def check(self):
        for key in {key for parts in self.nodes for key in parts}:
            started = [part.started_at is not None for part in self.parts_of(key)]
            assert not any(started) or key in self.committed
            assert not any(started) or self.results.get(key) != "queued", "it would run twice"
            assert all(started) or not any(part.lease and part.lease.phase == "kept" for part in self.parts_of(key))
            assert self.results.get(key) != "done" or all(part.ending.kind == "done" for part in self.parts_of(key))

    def holders(self):
        return [part for parts in self.nodes for part in parts.values() if part.lease and not part.ending]


@pytest.mark.parametrize("fault_share", [0.0, 0.3, 0.7])
def test_rival_jobs_each_start_whole_and_once_and_leave_no_card_held(fault_share):
    outcomes = Counter()
    for seed in SEEDS:
        world = World(seed, fault_share=fault_share)
        while world.gangs:
            world.step()
            assert world.now < 20_000, f"seed {seed} makes no progress"
        while world.mail or any(not part.ending for parts in world.nodes for part in parts.values()):
            world.step()
            assert world.now < 30_000, f"seed {seed} leaves a card held"
        world.check()
        outcomes.update(world.results.values())
    assert outcomes["queued"], "no two jobs ever met"
    assert outcomes["done"] >= (2 if fault_share < 0.1 else 1.5) * len(SEEDS)


def test_a_coordinator_that_is_lost_at_any_moment_frees_the_cards_unless_all_parts_run():
    phases = set()
    for seed in SEEDS:
        world = World(seed, jobs=1)
        for _ in range(seed % 12):
            world.step()
        phases |= {part.lease.phase for part in world.holders()}
        for _ in range(3 * LEASE_S + LEASE_S + 2):  # the latest message, and then a lease
            world.step(has_coordinator=False)
            world.check()
        assert {part.lease.phase for part in world.holders()} <= {"kept"}
    assert phases == {"holding", "started", "kept"}


def running(parts, workers):
    return Gang((Part("kept", True),) * parts, workers, HOLD_S, committed_at=0)


def ended(gang, *endings):
    for index, kind, at in endings:
        gang = gang.on_report(index, Part("ended", True, PartEnd(kind, at)), at)
    return gang


@pytest.mark.parametrize(
    ("endings", "state", "part"),
    [
        ([(0, "failed", 5), (1, "failed", 4), (2, "cancelled", 6)], "failed", 1),
        ([(0, "failed", 5), (1, "lost", 4), (2, "cancelled", 6)], "failed", 1),
        ([(0, "failed", 5), (1, "saved", 4), (2, "cancelled", 6)], "queued", 1),
        ([(0, "saved", 3), (1, "lost", 4), (2, "saved", 6)], "failed", 1),
        ([(0, "bystander", 3), (1, "failed", 4), (2, "cancelled", 6)], "failed", 1),
        ([(0, "time_limit", 9), (1, "failed", 4), (2, "cancelled", 6)], "failed", 1),
        ([(1, "cancelled", 5), (0, "failed", 6), (2, "cancelled", 6)], "cancelled", 1),
        ([(0, "done", 5), (1, "done", 6), (2, "cancelled", 7)], "done", 0),
        ([(2, "done", 1), (0, "done", 5), (1, "failed", 6)], "failed", 1),
    ],
)
def test_the_first_cause_decides_for_two_workers_and_a_server(endings, state, part):
    assert ended(running(3, 2), *endings[:2]).result() is None
    result = ended(running(3, 2), *endings).result()
    assert (result.state, result.part) == (state, part)


def test_the_others_save_as_soon_as_one_part_begins_to():
    gang = running(2, 2).on_report(1, Part("kept", ending=PartEnd("saved", 1)), 1)
    assert gang.order_for(0) == "save"
