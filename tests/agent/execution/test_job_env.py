import shutil
import subprocess

import pytest

from gpuco.agent.execution.job_env import job_cpus, job_environment, scope_variables
from gpuco.devices.environment import visible_cards
from gpuco.devices.mps import mps_daemon_runs
from tests.support.rig import Rig


@pytest.mark.parametrize(
    ("script", "cpus", "expected"), [("membound", 2, (4, 5, 7)), ("membound", 6, None), ("hot", 2, None)]
)
def test_only_a_memory_job_that_fits_is_bound_to_its_cards_numa_node(tmp_path, script, cpus, expected):
    (tmp_path / "node1").mkdir()
    (tmp_path / "node1/cpulist").write_text("4-5,7\n")
    rig = Rig(infos={0: {"numa_node": 1}})
    job, everywhere = rig.start_of(rig.submit(script, cpus=cpus)).job, tuple(range(8))
    assert job_cpus(rig.node, job, rig.expect(job.id), everywhere, list(rig.node.cards.values()), tmp_path) == (
        expected or everywhere
    )


def test_mps_is_offered_only_while_its_daemon_runs(tmp_path):
    environment, program = {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path)}, tmp_path / "nvidia-cuda-mps-control"
    shutil.copy(shutil.which("sh"), program)
    with subprocess.Popen([program], stdin=subprocess.PIPE) as daemon:
        (tmp_path / "nvidia-cuda-mps-control.pid").write_text(f"{daemon.pid}\n")
        assert mps_daemon_runs(environment)
    assert not mps_daemon_runs(environment)
    rig = Rig()
    job = rig.start_of(rig.submit("a", fraction=0.25)).job
    given = job_environment(rig.node, job, ["a"], {}, 1, list(rig.node.cards.values()), mps=True)
    names = ("CUDA_VISIBLE_DEVICES", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
    assert [given[name] for name in names] == ["u0", "25", "0=3000M"]


def test_a_job_that_can_open_only_its_own_cards_gets_them_from_zero_and_passes_on_no_choice():
    rig = Rig(cards=3, infos={index: {"device_file": f"/dev/nvidia{index}"} for index in range(3)})
    job, cards = rig.start_of(rig.submit("a")).job, list(rig.node.cards.values())
    own = job_environment(rig.node, job, ["apptainer"], {}, 1, cards[1:], mps=False)
    inside = own | scope_variables({"devices": []}, own, cards[1:], mps=False)
    names = ("CUDA_VISIBLE_DEVICES", "APPTAINERENV_CUDA_VISIBLE_DEVICES")
    assert [[each[name] for name in names] for each in (own, inside)] == [["1,2"] * 2, ["0,1"] * 2]
    assert visible_cards(inside, [card.info for card in cards]) is None
    assert scope_variables({"devices": None}, own, cards[1:], mps=False) == {}
    assert scope_variables({"devices": []}, own, cards[1:], mps=True)["CUDA_VISIBLE_DEVICES"] == "u1,u2"
