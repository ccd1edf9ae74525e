"""A seed's source of chance."""

import random
from collections import Counter


class Rare(tuple):
    """Values that are drawn less often, since they keep much else from happening."""

    def __new__(cls, *values):
        return super().__new__(cls, values)


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.counts = Counter()  # of what was drawn, by topic and name
        self._tastes = {}

    def chance(self, share):
        return self.random() < share

    def pick(self, *values):
        return self.choice(values)

    def taste(self, name):
        """Return how much this seed likes something. With much of a few things, rare states are reached."""
        if name not in self._tastes:
            self._tastes[name] = self.pick(0.0, 0.5, 1.0, 1.0, 3.0)
        return self._tastes[name]

    def forget_tastes(self):
        self._tastes.clear()

    def pick_entry(self, table):
        """Return the name of an entry, by its weight and this seed's taste."""
        weights = [entry.weight * self.taste(name) + 1e-9 for name, entry in table.items()]
        return self.choices(list(table), weights)[0]

    def count(self, topic, name):
        self.counts[topic, name] += 1
