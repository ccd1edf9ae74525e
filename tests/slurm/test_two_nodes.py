"""Runs each function of `two_nodes.sh` under a Slurm of two nodes, and under a cluster of gpuco with the same two."""

import contextlib
from pathlib import Path

import pytest

from gpuco.common.paths import Home
from gpuco.queue.store import Store
from gpuco.queue.store.salvage import skip_ids
from gpuco.queue.store.schema import open_database
from tests.slurm import comparison, real_slurm
from tests.support.cluster import Channel, Cluster
from tests.support.live import Live

CASES = Path(__file__).with_name("two_nodes.sh")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with contextlib.closing(real_slurm.RealSlurm(tmp_path_factory.mktemp("slurm"))) as cluster:
        cluster.start_two_nodes()
        yield cluster.env


@pytest.fixture(scope="module")
def gpuco(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        nodes = {}
        for name in real_slurm.ADDRESSES:
            nodes[name] = node = stack.enter_context(contextlib.closing(Live(tmp_path_factory.mktemp(name))))
            node.env["GPUCO_SPEED"] = "1"
            node.configure(f"[jobs]\ncpus = {real_slurm.CPUS}\nram_mib = {real_slurm.RAM_MIB}")
            node.prefix = real_slurm.on_host(name)
            node.start()
        cluster = Cluster(nodes)
        cluster.channels = {name: Channel(name, nodes[name], at) for name, at in real_slurm.ADDRESSES.items()}
        (queue := Path(Home(str(cluster.head.home)).cluster().database)).parent.mkdir(exist_ok=True)
        with contextlib.closing(open_database(str(queue))) as database, database:
            skip_ids(Store(database), "jobs", f"SELECT {real_slurm.FIRST_JOB_ID - 1} AS id")
        stack.enter_context(cluster)
        yield cluster.head.env | {"PATH": f"{cluster.head.run('slurm').stdout.strip()}:/usr/bin:/bin"}


@pytest.mark.parametrize("case", comparison.cases(CASES, "same"))
def test_both_do_the_same(case, slurm, gpuco, tmp_path):
    under_slurm, under_gpuco = comparison.outcomes(CASES, case, slurm, gpuco, tmp_path)
    print(under_slurm)
    assert under_gpuco == under_slurm


@pytest.mark.parametrize("case", comparison.cases(CASES, "differs"))
def test_a_difference_in_the_manual_is_still_one(case, slurm, gpuco, tmp_path):
    under_slurm, under_gpuco = comparison.outcomes(CASES, case, slurm, gpuco, tmp_path)
    print(under_slurm, under_gpuco, sep="\n")
    assert under_gpuco != under_slurm
