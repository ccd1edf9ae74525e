"""A cluster without Ray: the real coordinator in a thread, and real agents behind their relays."""

import asyncio
import contextlib
import os
import threading

from gpuco.client.connection import answers, call
from gpuco.cluster import head
from gpuco.cluster.relay import Relay
from gpuco.common.paths import Home
from gpuco.common.users import user_name
from tests.support.live import until


class Channel:
    def __init__(self, name, node, address):
        self.actor_name, self._relay = name, Relay(str(node.home / "agent.sock"), "", address)

    async def invoke(self, method, timeout_s, *arguments):
        return await getattr(self._relay, method)(*arguments)


class Cluster:
    def __init__(self, nodes):
        """The first node is the head."""
        self.nodes, self.head = nodes, next(iter(nodes.values()))
        self.channels = {name: Channel(name, nodes[name], f"127.0.0.{n}") for n, name in enumerate(nodes, 1)}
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
