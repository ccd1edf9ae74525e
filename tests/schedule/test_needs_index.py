import operator
import random
from types import SimpleNamespace

import pytest

from gpuco.schedule.state.needs_index import Above, NeedsIndex

CPUS, RAM = operator.attrgetter("cpus"), operator.attrgetter("ram_mib")


def random_needs(rng):
    kind = SimpleNamespace(short_id=rng.choice("abcdefgh"))
    return SimpleNamespace(cpus=rng.choice([0, 0.5, 0.557, 8, float("inf")]), ram_mib=rng.randint(1, 9999), kind=kind)


@pytest.mark.parametrize("seed", range(3))
def test_it_leaves_every_key_that_passes_no_test_and_few_others_through_any_changes(seed):
    rng, needs = random.Random(seed), {}
    index = NeedsIndex(needs.__getitem__)
    for _ in range(40):
        for key in rng.sample(range(400), 100):
            if rng.random() < 0.8:
                needs[key] = random_needs(rng)
                index.put(key)
            else:
                needs.pop(key, None)
                index.drop(key)
        tests = [Above({CPUS: 0.5569, RAM: rng.randint(0, 9999)}, frozenset("a")), Above({RAM: rng.randint(0, 9999)})]
        exact = {key for key, its in needs.items() if not any(test(its) for test in tests)}
        found = index.not_surely_passing(tests, most=400)
        assert exact <= set(found) <= needs.keys()
        assert len(found) <= len(exact) + 15
        assert not exact or index.not_surely_passing(tests, most=len(exact) - 1) is None
