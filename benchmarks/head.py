"""Times a lab's real coordinator with 10,000 waiting jobs of twelve users, over 64 busy simulated nodes.

A decision lasts from a job's end on a node until that node has the next. Its time is the head's CPU time and its
pauses. Ray, the network and waits for the disk are left out. `python -m benchmarks.head N` tries N nodes.

Ray adds about 2 ms of the head's CPU for each message. That is 500 pings that a real head passed on to a node in
another network namespace, less 500 that it answered itself. The sum with this benchmark was never measured as a whole.
"""

from __future__ import annotations

import asyncio
import inspect
import random
import resource
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.harness import PYTHON_PASS, Result, report, run
from benchmarks.head_nodes import CARDS, HeadLoop, Replies, SimulatedNode, seal
from gpuco.client.submission import Submission
from gpuco.cluster.coordinator.service import ID_PREFIX, Coordinator
from gpuco.cluster.head import assemble
from gpuco.common.paths import Home
from gpuco.model.job import Owner
from gpuco.model.lab import CONTEXT_SEAL, PLACES_SEAL
from gpuco.protocol import requests
from gpuco.queue.clock import Clock
from gpuco.queue.real_ports import real_ports
from gpuco.queue.store import Store
from gpuco.queue.store.schema import open_database
from gpuco.server.access import Peer
from gpuco.server.listener import Incoming

NODES, WAITING, USERS = 64, 10_000, 12
DECISIONS, IDLE_S = 100, 24.0
GPUS = (1,) * 8 + (2, 4)  # of each user's ten submissions


@dataclass(frozen=True)
class Lab:
    kinds: int
    may_share: bool  # so no node's answer about one job holds for another


LABS = {"600 kinds": Lab(600, may_share=False), "10,000 kinds and shareable cards": Lab(WAITING, may_share=True)}


def measure(nodes: int = NODES) -> Iterator[Result]:
    replies, reference_s = Replies.of_a_real_agent(), statistics.median(_start_up_cpu_s() for _ in range(30))
    for name, lab in LABS.items():
        with tempfile.TemporaryDirectory() as folder:
            loop = HeadLoop()
            results = loop.run_until_complete(_measure(Head(Home(folder), loop), nodes, lab, replies, reference_s))
            loop.close()
        yield from (replace(result, name=f"{nodes} nodes, {name}: {result.name}") for result in results)


class Head:
    def __init__(self, home: Home, loop: HeadLoop) -> None:
        self.clock, self.nodes, self._home = loop.clock, dict[str, SimulatedNode](), home.own_cluster()

    @property
    def messages(self) -> int:
        return sum(node.messages for node in self.nodes.values())

    def start(self) -> Coordinator:
        self._home.make_folders()
        store = Store(open_database(self._home.database), ID_PREFIX)
        ports = replace(
            real_ports(self._home, store, has_users=False),
            clock=Clock(1.0, wall_time=self.clock.epoch_s, uptime_s=self.clock.now),
        )
        coordinator = Coordinator(self._home, store, ports, None)
        self._router = assemble(coordinator, self.nodes.__getitem__)
        return coordinator

    async def join(self, node: SimulatedNode) -> None:
        self.nodes[name := node.actor_name] = node
        await self._ask(requests.HELLO, name=name, member_id=name, relay=name, user="", gpuco_home="")
        await asyncio.sleep(0.1)

    async def submit(self, count: int, kinds: int) -> None:
        submissions = USERS * len(GPUS)
        for number in range(submissions):
            submission = Submission({b"PATH": b"/usr/bin"}, "/", checks_programs=False)
            for index in range(number, count, submissions):
                submission.add(["python", f"train{index % kinds}.py", "--seed", str(index)])
            request, user = submission.request(), f"user{number % USERS}"
            for job in request["jobs"]:
                job["seal"] = seal(user, job["script"])
            request["context"]["environment"] = {CONTEXT_SEAL: seal(), PLACES_SEAL: seal(user)}
            request["options"] = {"seal": seal(), "code_seal": seal()}
            caller = {"user": {"name": user, "uid": 2000 + number % USERS}, "groups": []}
            await self._ask(requests.SUBMIT, **request, gpus=GPUS[number // USERS], caller=caller)

    async def _ask(self, request: str, /, **arguments: Any) -> None:
        peer = Peer(Owner(0, 0, ()), "root")
        if inspect.isawaitable(reply := self._router.handle(Incoming(request, arguments, peer, -1))):
            await reply


async def _measure(head: Head, count: int, lab: Lab, replies: Replies, reference_s: float) -> list[Result]:
    nodes = [SimulatedNode(f"ws{number}", replies, head.clock, lab.may_share) for number in range(count)]
    coordinator, clock, dice = head.start(), head.clock, random.Random(0)
    for node in nodes:  # one by one, since filling many idle nodes at once takes long
        await head.join(node)
        if node is nodes[0]:
            await head.submit(WAITING + CARDS * count + 4 * DECISIONS, lab.kinds)
        while node.free_cards and not node.has_queue:
            await asyncio.wait([coordinator.ended], timeout=0.1)
            assert not coordinator.ended.done(), coordinator.ended.exception()
    await asyncio.sleep(10.0)
    cpu_s, messages = clock.cpu_s(), head.messages
    await asyncio.sleep(IDLE_S)
    idle_share, per_s = (clock.cpu_s() - cpu_s) / IDLE_S, (head.messages - messages) / IDLE_S
    times_s, began_at, cpu_s, messages = [], clock.now(), clock.cpu_s(), head.messages
    for _ in range(DECISIONS):
        await asyncio.sleep(dice.uniform(0.5, 1.5))
        node, freed_at = dice.choice([node for node in nodes if not node.has_queue]), clock.now()
        node.end_a_job()
        await node.handed_over.after(node.handed_over.count)
        times_s.append(clock.now() - freed_at)
    busy_s = clock.now() - began_at
    each_s = (clock.cpu_s() - cpu_s - idle_share * busy_s) / DECISIONS
    each_messages = (head.messages - messages - per_s * busy_s) / DECISIONS
    assert coordinator.store.jobs.count_where("state = 'queued'") >= WAITING
    coordinator.close()
    await asyncio.sleep(1.0)
    slow_s = sorted(times_s)[int(0.95 * DECISIONS)]
    times = f"95th percentile {slow_s * 1000:.0f} ms, median {statistics.median(times_s) * 1000:.0f} ms"
    cost = f"a job that ends adds {each_s * 1000:.0f} ms and {each_messages:.0f} messages"
    return [
        Result(
            "a decision / python -c pass", slow_s / reference_s, 10, f"{times}, against {reference_s * 1000:.1f} ms"
        ),
        Result("the idle head's share of a core", idle_share, 0.25, f"{per_s:.0f} messages a second; {cost}"),
    ]


def _start_up_cpu_s() -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(PYTHON_PASS)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    report(measure(int(sys.argv[1])))
