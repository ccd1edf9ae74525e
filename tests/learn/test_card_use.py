import pytest

from gpuco.learn.card_use import card_use, what_it_waits_for
from gpuco.learn.watch import HostLoad


@pytest.mark.parametrize(
    ("load", "words"),
    [
        (HostLoad(60, main_cpus=1.0), "one busy core. Try loader workers"),
        (HostLoad(60, main_cpus=1.0, workers=4, workers_busy=0.2), "one busy core. Try a larger batch"),
        (HostLoad(60, main_cpus=0.2, workers=4, workers_busy=0.95), "all 4 of its loader workers"),
        (HostLoad(60, workers=4, workers_busy=0.1, disk_wait=0.8, disk_mib_s=40), "the disk, at 40 MiB/s"),
        (HostLoad(60, main_cpus=0.5, core_wait=0.5), "a free core"),
        (HostLoad(60, main_cpus=7.9), "8 cores"),
        (HostLoad(60), "the network, a lock or a sleep"),
        (HostLoad(), "is not known"),
    ],
)
def test_it_names_what_a_card_waits_for(load, words):
    assert words in what_it_waits_for(load, 10, holds_memory=True)


def test_one_sentence_says_how_well_a_card_is_used():
    load = HostLoad(60, main_cpus=1.0)
    sentences = [card_use(load, pct, share) for pct, share in ((95, 0.2), (50, 0.2), (10, 0.2), (0, None))]
    for sentence, words in zip(sentences, ("well", "a larger batch", "one busy core", "--gpus 0"), strict=True):
        assert words in sentence
        assert ". " not in sentence
