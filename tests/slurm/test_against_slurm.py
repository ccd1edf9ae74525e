"""Runs each function of `cases.sh` under Debian's Slurm and under gpuco. `make test-slurm` starts it."""

import contextlib
from pathlib import Path

import pytest

from gpuco.common.paths import Home
from gpuco.queue.store import Store
from gpuco.queue.store.salvage import skip_ids
from gpuco.queue.store.schema import open_database
from tests.slurm import comparison, real_slurm
from tests.support.live import Live

CASES = Path(__file__).with_name("cases.sh")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The variables under which the commands are Slurm's."""
    cluster = real_slurm.RealSlurm(tmp_path_factory.mktemp("slurm"))
    with contextlib.closing(cluster):
        cluster.start()
        yield cluster.env


@pytest.fixture(scope="module")
def gpuco(tmp_path_factory):
    """The variables under which they are gpuco's, on a node of the same size."""
    with contextlib.closing(Live(tmp_path_factory.mktemp("gpuco"))) as node:
        node.env["GPUCO_SPEED"] = "1"
        sizes = f"[jobs]\ncpus = {real_slurm.CPUS}\nram_mib = {real_slurm.RAM_MIB}"
        node.configure(f"{sizes}\n[projects.{real_slurm.ACCOUNT}]")
        with contextlib.closing(open_database(Home(str(node.home)).database)) as database, database:
            skip_ids(Store(database), "jobs", f"SELECT {real_slurm.FIRST_JOB_ID - 1} AS id")
        node.start()
        yield node.env | {"PATH": f"{node.run('slurm').stdout.strip()}:/usr/bin:/bin"}


@pytest.fixture
def outcomes(slurm, gpuco, tmp_path):
    return lambda case: comparison.outcomes(CASES, case, slurm, gpuco, tmp_path)


@pytest.mark.parametrize("case", comparison.cases(CASES, "same"))
def test_both_do_the_same(case, outcomes):
    under_slurm, under_gpuco = outcomes(case)
    assert under_gpuco == under_slurm


@pytest.mark.parametrize("case", comparison.cases(CASES, "differs"))
def test_a_difference_in_the_manual_is_still_one(case, outcomes):
    under_slurm, under_gpuco = outcomes(case)
    print(under_slurm, under_gpuco, sep="\n")
    assert under_gpuco != under_slurm
