"""A shell in a terminal runs until its user leaves it, whatever other jobs took."""

import pytest

from gpuco.client.programs.bare_shell import is_bare_shell
from tests.support.rig import Rig

SHELL = {"is_shell": True, "attached": True, "exclusive": True, "purpose": "experiment"}


@pytest.mark.parametrize(
    "line", ["bash", "/bin/zsh -l", "env A=1 bash -i", "srun --ntasks=1 -- bash", "docker run -it image bash"]
)
def test_a_shell_with_nothing_to_run_is_recognised(line):
    assert is_bare_shell(line.split())


@pytest.mark.parametrize(
    "line",
    [
        "bash job.sh",
        "bash job",
        "bash -c nvidia-smi",
        "python a.py --with bash",
        "python",
        "./train --shell bash",
        "make sh",
    ],
)
def test_other_commands_are_no_such_shell(line):
    assert not is_bare_shell(line.split())


def behind_a_shell(**request):
    rig = Rig()
    rig.teach("bash", runs=3, run_s=45)
    rig.submit("bash", **SHELL, **request)
    rig.wait(20)
    return rig, rig.submit("train", exclusive=True)


@pytest.mark.parametrize(("given", "left_s"), [({"time_limit_s": 14_400}, 14_380), ({"estimate_s": 600}, 580)])
def test_a_shell_runs_until_its_limit_or_its_estimate(given, left_s):
    rig, job = behind_a_shell(**given)
    assert rig.core.plan.slots[job].start_at - rig.now == pytest.approx(left_s, rel=0.02)


def test_no_start_is_expected_behind_a_shell_without_a_limit():
    rig, job = behind_a_shell()
    assert job not in rig.core.plan.slots


def test_a_waiting_shell_does_not_rank_behind_every_job():
    rig = Rig()
    first = rig.submit("first", exclusive=True)
    rig.submit("long", estimate_s=7200, exclusive=True)
    shell = rig.submit("bash", **SHELL)
    rig.finish(first)
    rig.wait(10)
    assert rig.started == [first, shell]
