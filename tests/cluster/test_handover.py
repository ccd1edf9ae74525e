"""The hand-over to a real agent of another version. tests/world/logic has the faults of the network."""

from tests.support.live import GPUCO, as_version, until


def test_a_node_whose_agent_is_of_another_version_is_out_of_reach_until_that_is_restarted(cluster):
    node = cluster.nodes["two"]
    (job,) = cluster.submit("--node", "two", "--hold", "--", "true")
    node.kill()
    node.program = as_version("0.0.9")
    node.start()
    until(lambda: "its agent runs gpuco 0.0.9" in (cluster.ask("nodes")[1]["problem"] or ""))
    cluster.head.run("release", job)
    node.program = [GPUCO]
    node.run("agent", "--stop")
    node.start()
    cluster.head.run("wait", job)
