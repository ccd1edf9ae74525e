"""The network between the nodes themselves, which carries the heartbeats of jobs' parts. The head's links are apart."""

import random

from gpuco.attempt.peers import Peers, endpoints_in

LATENCY_S = 0.001


class Datagrams:
    def __init__(self, world):
        self.lost_words = set()  # that never arrive
        self.deaf = set()  # the machines whose firewall lets nothing in
        self._world, self._wires, self._cut_off = world, {}, set()
        self._random = None

    def cut_off(self, machine):
        """Let nothing pass between this node and the others."""
        machine.troubles.begin("it is cut off from the other nodes", "network")
        self._cut_off.add(machine)

    def mend(self, machine):
        self._cut_off.discard(machine)
        machine.troubles.end("it is cut off from the other nodes")

    def join(self, supervisor, spec, report, on_arrival):
        """Return the `Peers` of a part, as `gpuco/supervisor/supervise.py` makes them."""
        variables = supervisor.control.variables
        endpoints, rank = endpoints_in(variables), int(variables["GPUCO_NODE_RANK"])
        self._wires[spec["run_id"], rank] = wire = Wire(self, supervisor.machine, spec["run_id"], rank, on_arrival)
        return Peers(spec, set(range(len(endpoints))) - {rank}, wire, supervisor.machine.uptime_s, report)

    def send(self, sender, rank, word):
        receiver = self._wires.get((sender.run_id, rank))
        if receiver and word not in self.lost_words and self._passes(sender.machine, receiver.machine):
            self._world.timeline.after(LATENCY_S, receiver.deliver, sender.rank, word)

    def _passes(self, source, target):
        if source is target:
            return True
        self._random = self._random or random.Random(f"{self._world.seed} datagrams")
        is_lost = self._random.random() < max(source.channel.bad_share, target.channel.bad_share)
        return not (is_lost or target in self.deaf or {source, target} & self._cut_off)


class Wire:
    def __init__(self, network, machine, run_id, rank, on_arrival):
        self.machine, self.run_id, self.rank = machine, run_id, rank
        self._network, self._on_arrival, self._arrived = network, on_arrival, []

    def send(self, rank, word):
        self._network.send(self, rank, word)

    def receive(self):
        arrived, self._arrived = self._arrived, []
        return arrived

    def deliver(self, rank, word):
        self._arrived.append((rank, word))
        self._on_arrival()
