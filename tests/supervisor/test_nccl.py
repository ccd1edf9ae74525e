from gpuco.model.job import Request
from gpuco.queue.part_variables import part_variables
from gpuco.queue.store.records import PartRecord
from gpuco.supervisor import nccl

PARTS = [PartRecord("a", "x", "192.0.2.1", "eth1", 12000), PartRecord("b", "y", "192.0.2.2", "", 12001)]


def interface_of(index, environment):
    variables = part_variables(Request(nodes=2), PARTS, index, environment)
    return nccl.without_overriding(variables, environment).get("NCCL_SOCKET_IFNAME")


def test_nccl_gets_exactly_the_clusters_interface_unless_another_was_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(nccl, "SYSTEM_FILE", str(tmp_path / "system.conf"))
    home = {"HOME": str(tmp_path)}
    (tmp_path / ".nccl.conf").write_text("NCCL_DEBUG=WARN\n#NCCL_SOCKET_IFNAME=ib0\n")
    assert (interface_of(0, home), interface_of(1, home)) == ("=eth1", None)
    assert interface_of(0, home | {"NCCL_SOCKET_IFNAME": "ib0"}) is None
    (tmp_path / ".nccl.conf").write_text("NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME=ib0\n")
    assert interface_of(0, home) is None
