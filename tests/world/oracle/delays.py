"""How long something may take. Time does not count while a fault that can explain the delay is in force."""

import math

PROMPT_S = 3.0  # for anything that needs no more than a message
CLUSTER_PROMPT_S = 6.0  # likewise, from a node to the head and on to another node
RECOVERY_S = 2.0  # after a fault
CLUSTER_RECOVERY_S = 12.0  # a call that was under way must time out first


class Delay:
    """The faults that can delay one thing."""

    def __init__(self, spans, recovery_s=RECOVERY_S):
        self._spans = sorted((span.began_at, span.ended_at + recovery_s) for span in spans)

    def troubled_s(self, since, until):
        total_s = 0.0
        for began_at, ended_at in self._spans:
            began_at, ended_at = max(began_at, since), min(ended_at, until)
            if ended_at > began_at:
                total_s, since = total_s + ended_at - began_at, ended_at
        return total_s

    def calm_s(self, since, until):
        return until - since - self.troubled_s(since, until)

    def earliest_unheard(self, at, prompt_s):
        """Return the earliest moment whose news may still have been on its way at that time."""
        since = at - prompt_s
        while (lacking_s := prompt_s - self.calm_s(since, at)) > 1e-3 and since > -math.inf:
            since = min([since, *(began_at for began_at, ended_at in self._spans if began_at < since <= ended_at)])
            since -= lacking_s
        return since


def sampled_within_s(machine):
    """Return how long it takes at most until an agent has acted on what a card shows."""
    return max(config.get("sample_interval_s", 1.0) for _, config in machine.configs) + PROMPT_S


def on_node(machine, runs, *parts):
    """Return the delay of what passes between a node's agent and these runs."""
    return Delay(machine.troubles.of("agent", *parts, *(run.supervisor for run in runs)))


def in_cluster(world, runs):
    """Return the delay of what passes between the head and these runs."""
    parts = ("head", "network", "agent", "disk", *(run.supervisor for run in runs))
    return Delay([span for node in world.nodes.values() for span in node.troubles.of(*parts)], CLUSTER_RECOVERY_S)
