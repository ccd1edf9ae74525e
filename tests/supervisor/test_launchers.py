"""What each launcher is given."""

import shlex

import pytest

from gpuco.client.programs.files import Files
from gpuco.supervisor import hints
from gpuco.supervisor.edits import CommandEdits
from gpuco.supervisor.launchers.deepspeed import adjusted
from gpuco.supervisor.launchers.ports import ADDED, BEFORE_DEEPSPEED, Launchers, without_inherited

PORT, ENDPOINT = {"PET_MASTER_PORT": "12345"}, {"PET_RDZV_ENDPOINT": "127.0.0.1:12345"}
EACH_ITS_OWN = {"PET_STANDALONE": "1", "PET_LOCAL_ADDR": "127.0.0.1"}


@pytest.fixture(autouse=True)
def _installations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, version in (("old", "2.4.1+cu121"), ("new", "2.13.0")):
        (package := tmp_path / name / "lib/python3.11/site-packages/torch").mkdir(parents=True)
        (package / "version.py").write_text(f"__version__ = '{version}'\n")
        (tmp_path / name / "bin").mkdir()
        for program in ("torchrun", "python"):
            (tmp_path / name / "bin" / program).touch(0o755)
    (tmp_path / "Makefile").write_text("train:\n\ttorchrun a.py\n")
    (tmp_path / "port.yaml").write_text("main_process_port: 5\n")


def variables(line, torch, port=12345, **own):
    added = Launchers(["sh", "-c", line], {"PATH": f"{torch}/bin", "HOME": "."} | own, [], Files()).variables(port)
    return {name: value for name, value in added.items() if name != ADDED}


@pytest.mark.parametrize(
    ("line", "with_old", "with_new"),
    [
        ("python a.py # torchrun", {}, {}),
        ("torchrun --nproc-per-node 2 a.py --master_port 5", PORT, {}),
        ("python -m torch.distributed.launch --nnodes=1 a.py; torchrun b.py", PORT, {}),
        ("torchrun a.py & torchrun b.py & wait", PORT | EACH_ITS_OWN, {}),
        ("ls | xargs -P 2 torchrun", PORT | EACH_ITS_OWN, {}),
        ("torchrun --master-port 5 a.py & torchrun b.py", PORT, {}),
        (". old/bin/activate; torchrun a.py", PORT, PORT),
        ("uv run torchrun a.py", PORT, PORT),
        ("old/bin/torchrun a.py", PORT, PORT),
        ("make train", PORT, {}),
        ("torchrun --rdzv-backend c10d a.py", ENDPOINT, ENDPOINT),
        ("torchrun --standalone a.py", {}, {}),
        ("torchrun --nnodes 2 a.py", {}, {}),
        ("torchrun --master_addr ws2 a.py", {}, {}),
        ("PET_MASTER_PORT=5 torchrun a.py", {}, {}),
        ("accelerate launch a.py", ENDPOINT, ENDPOINT),
        ("accelerate launch a.py & accelerate launch b.py", ENDPOINT | EACH_ITS_OWN, ENDPOINT | EACH_ITS_OWN),
        ("accelerate launch --main_process_port 5 a.py", {}, {}),
        ("accelerate launch --config_file port.yaml a.py", {}, {}),
        ("accelerate launch a.py; torchrun --master-port 5 b.py", {}, {}),
        ("deepspeed a.py", {}, {}),
    ],
)
def test_only_a_launcher_that_needs_a_port_gets_one(line, with_old, with_new):
    assert (variables(line, "old"), variables(line, "new")) == (with_old, with_new)


def test_no_port_where_the_user_or_a_cluster_has_chosen():
    assert variables("torchrun a.py", "old", PET_RDZV_ENDPOINT="ws1:5") == {}
    assert variables("torchrun a.py &", "old", port=None) == {}


def test_a_job_does_not_inherit_what_the_job_that_submitted_it_was_given(tmp_path):
    (tmp_path / "run.sh").write_text("torchrun a.py & deepspeed b.py")
    own = {"PATH": "old/bin", "MASTER_PORT": "5"}
    added = Launchers(["bash", "run.sh"], own, [], Files()).variables(12345)
    assert {"PATH", "PET_STANDALONE", "BASH_FUNC_deepspeed%%"} <= added.keys()
    assert without_inherited(own | added) == own


def edited(argv):
    Launchers(argv, {}, [], Files()).edit(edits := CommandEdits(argv))
    return edits.argv()


def test_gpuco_stands_before_each_deepspeed_in_a_command():
    argv = edited(["nice", "bin/deepspeed", "a.py"])
    assert argv == ["nice", *BEFORE_DEEPSPEED, "bin/deepspeed", "a.py"]
    line = "echo deepspeed; A=1 {0}deepspeed a.py && uv run {0}'python' -m deepspeed.launcher.runner b.py"
    argv = edited(["sh", "-ec", line.format("")])
    assert argv == ["sh", "-ec", line.format(f"{shlex.join(BEFORE_DEEPSPEED)} ")]


@pytest.mark.parametrize(
    ("typed", "run", "cards"),
    [
        ("a.py --num_gpus 8", "--master_port 7 a.py --num_gpus 8", "2,3"),
        ("--num_gpus=1 a.py", "--master_port 7 a.py", "2"),
        ("--num_nodes 1 --no_local_rank --num_gpu 2 --module a", "--master_port 7 --no_local_rank --module a", "2,3"),
        ("--master_port=5 a.py", "--master_port=5 a.py", "2,3"),
        ("--num_nodes 2 --num_gpus 2 a.py", "--num_nodes 2 --num_gpus 2 a.py", None),
    ],
)
def test_deepspeed_gets_the_port_and_keeps_to_the_cards(typed, run, cards):
    words, changed = adjusted(["deepspeed", *typed.split()], {"CUDA_VISIBLE_DEVICES": "2,3", "GPUCO_PORT": "7"})
    assert (words[1:], changed.get("CUDA_VISIBLE_DEVICES")) == (run.split(), cards)


def test_deepspeed_does_not_start_with_fewer_cards_than_it_asks_for():
    with pytest.raises(ValueError, match="Submit it with --gpus 8"):
        adjusted(["deepspeed", "--num_gpus", "8", "a.py"], {"CUDA_VISIBLE_DEVICES": "2,3"})


def test_jax_gets_no_second_name_for_its_limit(tmp_path):
    (tmp_path / "a.py").write_text('os.environ["XLA_CLIENT_MEM_FRACTION"] = ".2"')
    own = {hints.JAX_FRACTION: "0.4", "GPUCO_LIMIT_VARIABLES": hints.JAX_FRACTION}
    assert hints.JAX_FRACTION not in hints.without_conflicts(own, ["python", "a.py"], hints.text_of(["a.py"], Files()))
    assert hints.without_conflicts(own, ["python", "b.py"], hints.text_of(["b.py"], Files())) == own
