"""A cluster without Ray: the real coordinator in a thread, and real agents behind channels that can misbehave."""

import asyncio
import contextlib
import os
import random
import threading
from collections import Counter

from gpuco.client.connection import answers, call
from gpuco.cluster import head
from gpuco.cluster.coordinator.members import OutOfReachError
from gpuco.cluster.relay import Relay
from gpuco.common.paths import Home
from gpuco.common.users import user_name
from tests.support.live import until


class FaultyChannel:
    """Loses, repeats and delays a share of the messages to one node."""

    FAULTS = ("request lost", "reply lost", "repeated", "late copy", "arrives late", "slow")

    def __init__(self, name, node, seed, address):
        self.actor_name, self.relay = name, Relay(str(node.home / "agent.sock"), "", address)
        self.share, self.is_cut, self.faults = 0.0, False, Counter()
        self.scripted = {}  # by request: the faults of its next messages
        self.late = set()
        self._random = random.Random(f"{seed} {name}")

    async def invoke(self, method, timeout_s, *arguments):
        request = arguments[1] if method == "call" else arguments[0]
        fault = self._next_fault(request)
        self.faults[request, fault] += 1

        async def deliver(after_s=0.0):
            await asyncio.sleep(after_s)
            return await getattr(self.relay, method)(*arguments)

        if fault in ("late copy", "arrives late"):
            self.late.add(task := asyncio.ensure_future(deliver(self._random.uniform(0, 0.5))))
            task.add_done_callback(self.late.discard)
        if fault in ("repeated", "reply lost"):
            await deliver()
        if fault in ("request lost", "reply lost", "arrives late"):
            raise OutOfReachError("it does not answer")
        return await deliver(self._random.uniform(0, 0.1) if fault == "slow" else 0.0)

    def _next_fault(self, request):
        if self.is_cut:
            return "request lost"
        if self.scripted.get(request):
            return self.scripted[request].pop(0)
        share = self.share if request in ("submit", "cancel", "withdraw", "direct_part") else self.share / 5
        return self._random.choice(self.FAULTS) if self._random.random() < share else None


class Cluster:
    def __init__(self, nodes, seed=0):
        """The first node is the head."""
        self.nodes, self.head = nodes, next(iter(nodes.values()))
        self.channels = {
            name: FaultyChannel(name, nodes[name], seed, f"127.0.0.{n}") for n, name in enumerate(nodes, 1)
        }
        self.home = Home(str(self.head.home))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._thread = threading.Thread(target=asyncio.run, args=[self._coordinate()])
        self._thread.start()
        until(lambda: answers(self.home.cluster()))
        about = {"user": user_name(os.getuid())}
        for name, node in self.nodes.items():
            self.ask("hello", name=name, member_id=name, relay=name, gpuco_home=str(node.home), **about)
        until(lambda: all(node["gpus"] for node in self.ask("nodes")))

    def stop(self):
        self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def ask(self, request, **arguments):
        return call(self.home.cluster(), request, **arguments)

    def submit(self, *words):
        return self.head.run("submit", "--cluster", *words).stdout.split()

    def show(self, job):
        return self.ask("show", job=job)

    async def _coordinate(self):
        self._task = asyncio.current_task()
        with contextlib.suppress(asyncio.CancelledError):
            await head.coordinate(self.home, self.channels.__getitem__)
