"""Real hangs of PyTorch, on the CPU. The agent's clock is fast, so its five minutes take ten seconds."""

from pathlib import Path

import pytest

from tests.support.live import until

SCRIPT = Path(__file__).parent / "scripts/hangs.py"


@pytest.mark.parametrize("node", [30], indirect=True)
def test_a_deadlock_between_ranks_and_a_stuck_loader_are_found_with_their_stacks(node):
    ranks = node.submit("--gpus", 2, "--", "torchrun", "--nproc-per-node", 2, SCRIPT, "ranks")
    loader = node.submit("--stop-if", "stalled", "--", "python", SCRIPT, "loader")
    until(lambda: node.show(ranks)["stacks"])
    running, ended = node.show(ranks), node.ended(loader)
    assert (running["state"], running["reason_code"], running["work_left"]) == ("running", "stalled", None)
    assert (ended["state"], ended["reason_code"]) == ("failed", "stalled_ended")
    assert all("step 5/25" in node.log(job) for job in (ranks, loader))
    stacks = running["stacks"] + node.show(loader)["stacks"]
    if "the kernel forbids it" not in stacks:
        assert all(f"{name} (" in stacks for name in ("all_reduce", "recv", "_try_get_data", "__getitem__"))
