"""Real training code, on the CPU, through the real agent on the mock."""

import sys
from pathlib import Path

import pytest

from tests.support.live import until

SCRIPTS = Path(__file__).parent / "scripts"
SAVER = (SCRIPTS / "saves_on_signal.py", "--workers", 1, "--rounds", 1000)


def progress_at_gate(node, job, done, total):
    until(lambda: node.show(job)["state"] == "running" and (node.show(job)["progress"] or {}).get("done", 0) >= done)
    view = node.show(job)
    assert (view["progress"]["done"], view["progress"]["total"]) == (pytest.approx(done, abs=0.1 * done), total)
    return view


@pytest.mark.parametrize(
    ("name", "metric"), [("keras", "val_accuracy"), ("nested_bars", "loss"), ("plain_lines", "val_acc")]
)
def test_time_left_follows_the_whole_job_and_its_metrics_are_found(node, name, metric):
    job = node.submit("--", "python", SCRIPTS / f"with_{name}.py", "--step-s", 0.04, "--gate", "go")
    assert progress_at_gate(node, job, 3, 6)["work_left"]["source"] == "progress"
    node.open_gate()
    node.run("wait", job)
    assert metric in node.json("results", job)[0]["metrics"]


def test_lightnings_epochs_leave_an_estimate_alone_and_it_saves_on_a_cancel(node):
    words = (SCRIPTS / "with_lightning.py", "--workers", 1, "--rounds", 1000)
    job = node.submit("--estimate", "4h", "--", "bash", "-c", 'python "$@"; echo next', "-", *words)
    until(lambda: (node.show(job)["progress"] or {}).get("done", 0) >= 3)
    assert node.show(job)["work_left"]["seconds"] == pytest.approx(4 * 3600, rel=0.05)
    node.run("cancel", job)
    assert "val_acc" in node.ended(job)["metrics"]
    assert "SIGTERM" in node.log(job)
    assert "DataLoader worker" not in node.log(job)


def test_trainer_is_followed_past_its_map_and_evaluation_bars_also_when_it_resumes(node):
    job = node.submit("--", "python", SCRIPTS / "with_trainer.py", "--step-s", 0.04, "--resume", "--gate", "go")
    until(lambda: (node.work / "out/checkpoint-60/trainer_state.json").exists())
    assert progress_at_gate(node, job, 60, 120)["work_left"]["source"] == "progress"
    node.run("cancel", job)
    node.ended(job)
    node.open_gate()
    node.run("retry", job)
    (view,) = node.json("wait", job)
    assert {"eval_loss", "train_loss"} <= view["metrics"].keys()
    assert "'epoch': '1'" not in node.run("logs", job).stdout


def test_a_cancel_behind_uv_lets_the_program_save_with_its_workers(node):
    job = node.submit("--", "uv", "run", "--no-project", "--python", sys.executable, sys.executable, *SAVER)
    until(lambda: "step 5/" in node.log(job))
    node.run("cancel", job)
    node.ended(job)
    assert (node.work / "saved.0").read_text().endswith("SIGTERM")


def test_each_rank_saves_before_the_limit_and_goes_on_in_the_next_slice(node):
    flags = ("--gpus", 2, "--checkpoint", "USR1", "--time", "1h", "--requeue-at-limit")
    job = node.submit(*flags, "--", "torchrun", "--nproc-per-node", 2, *SAVER)
    until(lambda: "rank 0 step 5/" in node.log(job) and "rank 1 step 5/" in node.log(job))
    node.run("edit", job, "--time", f"{node.show(job)['run_s'] * 1.3 + 3:.0f}s")
    until(lambda: len(node.show(job)["attempts"]) == 2)
    node.run("edit", job, "--time", "1h")
    saves = [(node.work / f"saved.{rank}").read_text().split() for rank in (0, 1)]
    assert [signal for _, signal in saves] == ["SIGUSR1"] * 2
    until(lambda: all(f"rank {r} step {int(saves[r][0]) + 1}/" in node.run("logs", job).stdout for r in (0, 1)))
    node.run("cancel", job)
    node.ended(job)
    assert [(node.work / f"saved.{rank}").read_text().split()[1] for rank in (0, 1)] == ["SIGTERM"] * 2


def test_two_launchers_at_once_and_the_first_real_error(node):
    launch = ("accelerate", "launch", "--multi_gpu", "--num_processes", 2, SCRIPTS / "with_ranks.py")
    waiting, failing = (node.submit("--gpus", 2, "--", *launch, word) for word in ("go", "fail"))
    until(lambda: "port " in node.log(waiting))
    assert node.ended(failing)["error"] == "KeyError: 'labels'"
    assert "KeyError" in node.run("show", failing).stdout
    node.open_gate()
    node.run("wait", waiting)
    assert "29500" not in node.log(waiting) + node.log(failing)
