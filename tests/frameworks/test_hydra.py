"""The launcher under the real Hydra: its own test suites for launchers, and an app as users run it."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from hydra.test_utils.launcher_common_tests import BatchedSweeperTestSuite, IntegrationTestSuite, LauncherTestSuite

from tests.support.live import TIMEOUT_S, until
from tests.support.releases import REPOSITORY, start_released_agent, upgrade
from tests.support.repositories import write_files

APP = """
import os, time
import hydra

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    print("cards", os.environ.get("CUDA_VISIBLE_DEVICES"), flush=True)
    time.sleep(config.sleep_s)
    if config.optimizer.lr < 0:
        os._exit(9)
    return (config.optimizer.lr - 2) ** 2 / config.optimizer.lr

if __name__ == "__main__":
    main()
"""


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("launcher_name", "overrides"), [("gpuco", [])])
class TestLauncher(LauncherTestSuite):
    pass


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("launcher_name", "overrides"), [("gpuco", ["hydra.sweeper.max_batch_size=2"])])
class TestBatches(BatchedSweeperTestSuite):
    pass


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("task_launcher_cfg", "extra_flags"), [({}, ["-m", "hydra/launcher=gpuco"])])
class TestIntegration(IntegrationTestSuite):
    pass


def start(node, *overrides, app=APP):
    (node.work / "train.py").write_text(app)
    (node.work / "config.yaml").write_text("optimizer: {lr: 1}\nsleep_s: 0\n")
    words = [sys.executable, "train.py", "-m", "hydra/launcher=gpuco", "hydra.sweep.dir=out", *overrides]
    return subprocess.Popen(
        words, env=node.env, cwd=node.work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def sweep(node, *overrides, status=0, app=APP):
    output = (driver := start(node, *overrides, app=app)).communicate(timeout=TIMEOUT_S)[0]
    assert driver.returncode == status, output
    return output


def test_a_sweep_is_one_group_with_results_and_takes_submit_options(node):
    sweep(node, "optimizer.lr=1,2", "hydra.launcher.gpus=2", "hydra.launcher.time=1h")
    results = node.json("results", node.show(1)["group"])
    assert [(row["parameters"]["optimizer.lr"], row["metrics"]["return_value"]) for row in results] == [
        ("1", 1),
        ("2", 0),
    ]
    assert (node.show(2)["name"], len(node.show(2)["gpus"]), node.show(2)["request"]["time_limit_s"]) == (
        "train.py",
        2,
        3600,
    )
    assert sorted(os.listdir(node.work / "out")) == ["0", "1", "multirun.yaml"]
    assert "Traceback" not in sweep(node, "hydra.launcher.gpus=99", status=1)
    assert "gpuco: env must be a dict" in sweep(node, "hydra.launcher.env=A", status=1)


def test_failures_are_raised_once_all_runs_have_ended(node):
    assert "ZeroDivisionError" in sweep(node, "optimizer.lr=0,1", status=1)
    assert "Job 3 left no result: exited with code 9" in sweep(node, "optimizer.lr=-1", status=1)
    assert node.states() == ["failed", "done", "failed"]
    assert "ZeroDivisionError" in node.show(1)["error"]


def test_optunas_batches_join_one_group(node):
    trials = ("hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=2")
    assert "Best value" in sweep(node, "hydra/sweeper=optuna", *trials, "optimizer.lr=interval(1,3)")
    assert len(node.json("results", node.show(1)["group"])) == 4


def test_ctrl_c_cancels_the_group(node):
    app = start(node, "optimizer.lr=1,2,3,4,5", "sleep_s=1000")
    until(lambda: node.log(1))
    app.send_signal(signal.SIGINT)
    assert "Traceback" not in app.communicate()[0]
    until(lambda: node.states() == ["cancelled"] * 5)


WITH_A_TOP_LEVEL = """
import argparse, dataclasses, json, os, sys
import hydra, torch
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

torch.manual_seed(3)
torch.set_default_dtype(torch.float64)
os.environ["TRAIL"] = os.environ.get("TRAIL", "") + "x"
OmegaConf.register_new_resolver("twice", lambda x: 2 * x)

@dataclasses.dataclass
class Config:
    lr: int = 1
    doubled: int = "${twice:${lr}}"

ConfigStore.instance().store("base", Config)

class Notes(Callback):
    def on_multirun_start(self, config, **_):
        self.began = True

    def on_job_end(self, config, job_return, **_):
        print(self.began, job_return.return_value, file=open("ended", "a"))

    def on_run_start(self, config, **_):
        open("no run of a sweep", "w")

def rank(number, lr):
    open("rank", "w").write(f"{lr} {torch.rand(1).item()}")

@hydra.main(version_base=None, config_name="base")
def main(config):
    torch.backends.cudnn.benchmark = True
    torch.multiprocessing.spawn(rank, (config.lr,))
    own, script = HydraConfig.get(), sys.modules["__main__"]
    seen = [torch.rand(1).item(), config.doubled, script.main is main, script.__file__, __spec__ and __spec__.name]
    seen += [type(OmegaConf.to_object(config)) is Config, own.job.num, own.job.id, own.job.name, own.mode.name]
    seen += [own.runtime.cwd, os.environ["TRAIL"], given.tag, open("rank").read()]
    json.dump(seen, open("seen.json", "w"))
    return Config(config.lr)

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--tag")
    given, sys.argv[1:] = parser.parse_known_args()
    os.chdir("lab")
    main()
"""


def python(node, *words, status=0):
    how = {"env": node.env | {"PWD": str(node.work)}, "cwd": node.work, "text": True, "timeout": TIMEOUT_S}
    ended = subprocess.run([sys.executable, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **how)
    assert ended.returncode == status, ended.stdout
    return ended.stdout


@pytest.mark.parametrize("program", [["lab/train.py"], ["-m", "lab.train"]])
def test_a_run_is_as_under_hydras_own_launcher(node, program):
    (node.work / "lab").mkdir()
    (node.work / "lab/train.py").write_text(WITH_A_TOP_LEVEL)
    common = ["hydra.job.chdir=True", "+hydra.callbacks.notes._target_=__main__.Notes"]
    for launcher in ("basic", "gpuco"):
        folder = f"hydra.sweep.dir={launcher}/${{now:%H%M%S%f}}"
        python(node, *program, "--tag", "a", "-m", f"hydra/launcher={launcher}", "lr=4", folder, *common)
    (theirs,), (ours,) = ((node.work / "lab" / launcher).iterdir() for launcher in ("basic", "gpuco"))
    assert sorted(os.listdir(ours)) == ["0", "multirun.yaml"]
    assert sorted(os.listdir(ours / "0")) == sorted(os.listdir(theirs / "0"))
    assert json.loads((ours / "0/seen.json").read_text()) == json.loads((theirs / "0/seen.json").read_text())
    assert (ours / "0/ended").read_text() == (theirs / "0/ended").read_text()
    assert node.show(1)["command"] == [sys.executable, *program, "--tag", "a", "lr=4", *common]


def test_each_function_of_an_unguarded_script_runs_once_for_each_value(node):
    (node.work / "config.yaml").write_text(
        "defaults: [_self_, {override hydra/launcher: gpuco}]\nhydra: {mode: MULTIRUN}\nlr: 1\n"
    )
    (node.work / "train.py").write_text("""
import os, subprocess, sys, hydra
note = lambda *words: print(*words, file=open("notes", "a"), flush=True)

@hydra.main(".", "config", None)
def prepare(config):
    note("prepare", config.lr)

@hydra.main(".", "config", None)
def train(config):
    note("rank" if "RANK" in os.environ else "train", config.lr)
    if "RANK" not in os.environ:  # as Lightning starts its other ranks
        subprocess.run([sys.executable, *sys.argv], env=os.environ | {"RANK": "1"}, check=True)

if "RANK" not in os.environ:
    prepare()
train()
note("end")
""")
    python(node, "train.py", "lr=1,2")
    notes = ["end"] * 5 + [f"{step} {lr}" for step in ("prepare", "rank", "train") for lr in (1, 2)]
    assert sorted((node.work / "notes").read_text().splitlines()) == notes
    assert node.states() == ["done"] * 4


def test_a_failure_after_the_function_fails_the_sweep(node):
    app = APP + "    raise SystemExit(3)\n"
    assert "Job 1 did not end well after its function had returned" in sweep(node, app=app, status=1)


def test_a_sweep_that_no_script_can_repeat_sends_its_function(node):
    code = """
import random, hydra
from hydra._internal.hydra import Hydra
random.seed(5)
if __name__ == "__main__":
    print("started", file=open("starts", "a"), flush=True)
    app = Hydra.create_main_hydra_file_or_module("app.py", None, None, "app")
    ((result,),) = app.multirun(None, lambda config: (config.x, random.random()), ["hydra/launcher=gpuco", "+x=1"])
    print("got", result.return_value[0], result.return_value[1] == random.random())
"""
    (node.work / "app.py").write_text(code)
    assert "got 1 True" in python(node, "app.py")
    assert "got 1" in python(node, "-c", code)
    assert (node.work / "starts").read_text() == "started\n" * 2


def test_later_batches_run_the_code_of_the_start_and_retry_the_mended_code(node):
    (node.work / "conf").mkdir()
    (node.work / "conf/main.yaml").write_text("lr: 1\nsize: 1\n")
    (node.work / "model.py").write_text("SCALE = 1\n")
    (node.work / "train.py").write_text(
        app := """
import os, time, hydra, model

@hydra.main("conf", "main", None)
def main(config):
    print("started", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
    return 1 * model.SCALE * config.size * 6 / config.lr

main()
"""
    )
    words = ["train.py", "-m", "hydra/launcher=gpuco", "hydra.sweeper.max_batch_size=1", "lr=1,2,0"]
    driver = subprocess.Popen([sys.executable, *words], env=node.env, cwd=node.work)
    until(lambda: node.log(1))
    (node.work / "conf/main.yaml").write_text("lr: 1\nsize: 10\n")
    (node.work / "model.py").write_text("SCALE = 100\n")
    (node.work / "train.py").write_text(app.replace("return 1 *", "return 1000 *").replace("/ config", "+ config"))
    node.open_gate()
    assert (driver.wait(TIMEOUT_S), node.states()) == (1, ["done", "done", "failed"])
    node.run("retry", 3)
    node.run("wait", 3)
    assert [node.show(job)["metrics"]["return_value"] for job in (1, 2, 3)] == [6, 3, 6_000_000]
    (folder,) = node.work.glob("multirun/*/*")
    assert (folder / "2/.hydra/config.yaml").read_text() == "lr: 0\nsize: 10\n"


def test_a_sweep_that_is_itself_a_job_runs_that_jobs_code(node):
    write_files(node.work, {"train.py": APP, "config.yaml": "optimizer: {lr: 1}\nsleep_s: 0\n"})
    job = node.submit("--gpus", 0, "--hold", "--", sys.executable, "train.py", "-m", "hydra/launcher=gpuco")
    write_files(node.work, {"train.py": APP.replace("- 2", "- 9"), "config.yaml": "optimizer: {lr: 4}\nsleep_s: 0\n"})
    node.run("release", job)
    node.run("wait", job)
    assert node.show(job + 1)["metrics"] == {"return_value": 1}


def test_runs_that_a_release_has_queued_run_after_the_upgrade(live, tmp_path):
    archive = ["git", "-C", REPOSITORY, "archive", "--output", tmp_path / "release.tar", "7036add"]
    if subprocess.run(archive).returncode:
        pytest.skip("This checkout lacks the release. Run `git fetch --unshallow`.")
    (release := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-xf", tmp_path / "release.tar", "-C", release], check=True)
    live.env["PYTHONPATH"] = str(release)
    write_files(live.work, {"train.py": APP, "config.yaml": "optimizer: {lr: 1}\nsleep_s: 0\n"})
    start_released_agent(live, sys.executable)
    words = ["train.py", "-m", "hydra/launcher=gpuco", "hydra.launcher.hold=true", "optimizer.lr=4,0"]
    driver = subprocess.Popen([sys.executable, *words], env=live.env, cwd=live.work)
    until(lambda: live.json("queue"))
    driver.kill()
    driver.wait()
    del live.env["PYTHONPATH"]
    upgrade(live)
    shutil.rmtree(release)  # the jobs' environment is upgraded too
    live.run("release", 1, 2)
    live.run("wait", 1, 2, status=1)
    assert live.show(1)["command"][2] == "gpuco.integrations.hydra_launcher"
    assert live.show(1)["metrics"] == {"return_value": 1}
    assert "ZeroDivisionError" in live.show(2)["error"]
