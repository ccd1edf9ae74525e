from dataclasses import dataclass

from gpuco.queue.store.documents import digest


@dataclass
class Before:
    gpus: int = 1
    priority: int = 0


@dataclass
class After:
    is_new: bool = False
    priority: int = 0
    gpus: int = 1


def test_a_stored_digest_outlasts_a_new_option_and_tells_values_apart():
    assert digest(Before(gpus=2, priority=5)) == digest(After(gpus=2, priority=5))
    assert len({digest(each) for each in (After(), After(is_new=True), After(gpus=2), After(priority=2))}) == 4
