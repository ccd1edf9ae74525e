"""A cluster without Ray: the real coordinator and relays, over channels that can lose, repeat and delay messages."""

import asyncio
import json
import random
from collections import Counter

from gpuco.cluster import head
from gpuco.cluster.coordinator.members import OutOfReachError
from gpuco.cluster.relay import Relay
from gpuco.protocol import requests
from tests.world.fakes import users
from tests.world.fakes.loop import Loop
from tests.world.fakes.service import Service

LATEST_S = 20.0
TIMEOUT_S = 10.0  # of a call that names none
FAULTS = ("request lost", "reply lost", "repeated", "late copy", "arrives late", "slow")


class Channel:
    """The way to one node."""

    def __init__(self, machine, uid, address):
        self.actor_name, self.faults = machine.name, Counter()  # by request and fault
        self.latency_s = 0.002  # each way
        self.scripted = {}  # by request: the faults of its next messages
        self.bad_share, self.is_cut = 0.0, False
        self._machine, self._timeline = machine, machine.world.timeline
        self._random = random.Random(f"{machine.world.seed} {machine.name}")
        self._relay, self._relay_loop = Relay(machine.home.socket, "", address), Loop(machine.world, uid)

        async def interface():
            return address, "eth0", 0.0

        self._relay._host.interface = interface

    # Faults

    def cut(self):
        self._machine.troubles.begin("its link is cut", "network")
        self.is_cut = True

    def disturb(self, share):
        """Give this share of the messages one of the FAULTS."""
        self._machine.troubles.begin("its link is bad", "network")
        self.bad_share = share

    def mend(self):
        self.bad_share, self.is_cut = 0.0, False
        self._machine.troubles.end("its link is cut")
        self._machine.troubles.end("its link is bad")

    async def invoke(self, method, timeout_s, *arguments):
        loop, request = asyncio.get_running_loop(), arguments[method == "call"]
        if arguments[:1] == ("agent",):  # as it is now, however late it arrives
            arguments = (*arguments[:2], json.loads(json.dumps(arguments[2])))
        reply, fault = loop.create_future(), self._next_fault(request)
        self.faults[request, fault] += 1
        if fault in ("request lost", "reply lost"):
            self._machine.troubles.add(
                "a message is lost", "network", (timeout_s or TIMEOUT_S) * self._machine.world.speed
            )
        if fault in ("repeated", "late copy", "reply lost"):
            self._send(method, arguments, self._random.uniform(0, LATEST_S) if fault == "late copy" else 0.0, None)
        if fault not in ("request lost", "reply lost") and loop.is_alive:
            delay_s = self._random.uniform(0, {"arrives late": LATEST_S, "slow": 2.0}.get(fault, 0.0))
            self._send(method, arguments, delay_s, reply)
        await asyncio.wait([reply], timeout=timeout_s or TIMEOUT_S)
        if not reply.done():
            raise OutOfReachError("it does not answer")
        return reply.result().result()

    def _send(self, method, arguments, delay_s, reply):
        delay_s *= self._machine.world.speed

        def arrive():
            task = self._relay_loop.create_task(getattr(self._relay, method)(*arguments))
            task.add_done_callback(lambda _: reply and self._timeline.after(self.latency_s, reply.set_result, task))

        if delay_s:
            self._machine.troubles.add("a message is late", "network", delay_s)
        self._timeline.after(self.latency_s + delay_s, arrive)

    def _next_fault(self, request):
        if self.is_cut:
            return "request lost"
        if self.scripted.get(request):
            return self.scripted[request].pop(0)
        return self._random.choice(FAULTS) if self.bad_share and self._random.random() < self.bad_share else None


class Head(Service):
    """The coordinator, on the first node."""

    def __init__(self, world, user):
        self.user, machine = user, world.node
        self.home, uid = machine.home.cluster(), users.UIDS[user]
        for number, each in enumerate(world.nodes.values(), 1):
            each.channel = Channel(each, uid, f"192.0.2.{number}")

        def coordinate():
            return head.coordinate(machine.home, lambda name: world.nodes[name].channel)

        super().__init__(machine, "head", uid, self.home.socket, coordinate)
        self._relay, self._relay_loop = Relay("", self.home.socket), Loop(world, uid)

    def on_listening(self):
        """Have every node say hello, as each does by itself within a second."""
        super().on_listening()
        for name, machine in self._world.nodes.items():
            about = {"name": name, "member_id": name, "relay": name, "user": self.user}
            about["gpuco_home"] = machine.home.chosen
            self._relay_loop.create_task(self._relay.call("cluster", requests.HELLO, about))
