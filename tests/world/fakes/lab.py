"""A lab without Ray: the real coordinator under an account of its own, and on each other node a link to it."""

import asyncio
import json
import os
from pathlib import Path

from gpuco.cluster import head
from gpuco.cluster.relay import Relay
from gpuco.common.errors import HeadDownError
from gpuco.common.paths import Home
from gpuco.model.lab import LabNode
from gpuco.model.plain import to_plain
from gpuco.protocol import requests
from gpuco.protocol.wire import error_reply
from tests.world.fakes import users
from tests.world.fakes.cluster import Channel
from tests.world.fakes.loop import Loop
from tests.world.fakes.service import Service

ACCOUNT_UID, TOKEN = users.UIDS["gpuco"], "the token of a simulated lab"
HELLO_EVERY_S = 1.0


def account_home(machine):
    return Home(machine.home.lab_account_dir, system=False)


class LabHead(Service):
    """The coordinator, on the first node. The oracle looks at its queue as root, through that node's agent."""

    user = "root"

    def __init__(self, world):
        first = world.node
        self.own_home = account_home(first).own_cluster()
        for number, machine in enumerate(world.nodes.values(), 1):
            machine.channel = Channel(machine, ACCOUNT_UID, address := f"192.0.2.{number}")
            Path(machine.home.lab_token).write_text(TOKEN)
            node = LabNode(machine.name, machine is first, address, ACCOUNT_UID)
            Path(machine.home.lab_file).write_text(json.dumps(to_plain(node)))
            if machine is not first:
                self._pass_commands_on(world, machine)
        self.home = first.home.cluster()

        def coordinate():
            return head.coordinate(account_home(first), lambda name: world.nodes[name].channel, is_lab=True)

        super().__init__(first, "head", ACCOUNT_UID, self.own_home.socket, coordinate)
        self._relay, self._relay_loop = Relay("", self.own_home.socket), Loop(world, ACCOUNT_UID)
        for machine in world.nodes.values():
            self.greet(machine)

    def greet(self, machine):
        """Have the node say hello for as long as it is in the lab."""
        self._relay_loop.create_task(self._greet(machine))

    @property
    def answers(self):
        return super().answers and self.machine.agent.answers

    async def _greet(self, machine):
        about = {"name": machine.name, "member_id": machine.name, "relay": machine.name, "user": "", "gpuco_home": ""}
        while os.path.exists(machine.home.lab_file):
            if self._world.sockets.is_listening(self.own_home.socket) and not machine.channel.is_cut:
                await self._relay.call("cluster", requests.HELLO, about)
            await asyncio.sleep(HELLO_EVERY_S)

    def _pass_commands_on(self, world, machine):
        def accept(ours):
            if machine.channel.is_cut or not world.sockets.is_listening(self.own_home.socket):
                ours.send(json.dumps(error_reply(HeadDownError("The head is out of reach."))).encode() + b"\n")
                ours.close()
                return
            theirs = world.sockets.connect(self.own_home.socket, ACCOUNT_UID)
            for source, target in ((ours, theirs), (theirs, ours)):
                source.on_arrival = lambda source=source, target=target: _copy(source, target)

        world.sockets.listen(account_home(machine).own_cluster().socket, accept, ACCOUNT_UID)


def _copy(source, target):
    while source.arrived:
        target.send(data) if (data := source.arrived.pop(0)) else target.close()
