"""What was redirected into `submit`, on its way to a node. tests/e2e/test_typed.py has the real descriptors."""

from gpuco.client import standard_input


def test_it_reaches_a_node_of_the_cluster_and_no_view(world, monkeypatch):
    world.start(nodes=2)
    captured = {"digest": "d16e57", "content": "c0ffee"}
    with monkeypatch.context() as patch:
        patch.setattr(standard_input, "capture", lambda *_: captured)
        job = world.submit("--node ws2 -- train work=100")
    assert world.run_of(job).supervisor._spec["stdin"] == captured
    assert "c0ffee" not in world.gpuco(f"show --json {job}").out
