"""A fresh environment that has only gpuco itself, cloudpickle and Hydra."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.live import GPUCO

PROJECT = """
import importlib.util
import hydra, gpuco

@hydra.main(version_base=None)
def main(config):
    gpuco.progress(1, 2)
    with gpuco.Executor() as pool:
        assert pool.submit(lambda: importlib.util.find_spec("numpy")).result() is None
    client = gpuco.Client()
    assert client.wait(client.submit(["true"])).ok

main()
"""


def test_all_of_the_client_works_and_starts_the_agent_of_a_full_installation(live):
    light = live.work.parent / "light/bin"
    subprocess.run([sys.executable, "-m", "venv", light.parent], check=True)
    subprocess.run([light / "pip", "install", "--quiet", "--no-deps", Path(__file__).parents[2]], check=True)
    subprocess.run([light / "pip", "install", "--quiet", "cloudpickle", "hydra-core"], check=True)
    (live.work / "train.py").write_text(PROJECT)
    live.configure('backend = "mock"')
    live.program, live.env["PATH"] = [light / "gpuco"], f"{light}:{os.defpath}"
    assert "gpuco agent --detach" in live.run("submit", "true", status=1).stderr
    assert "only gpuco's client" in live.run("top", status=1).stderr

    live.env["PATH"] += f":{Path(GPUCO).parent}"
    subprocess.run(["python", "train.py", "-m", "hydra/launcher=gpuco"], env=live.env, cwd=live.work, check=True)
    assert live.states() == ["done"] * 3
    assert "mock" in live.run("doctor").stdout
    (live.work / "job.sbatch").write_text("#SBATCH -n 2 -G 1\nsrun echo task\n")
    live.run("wait", live.submit("job.sbatch"))
    assert live.log(4) == "task\ntask\n"
    live.run("wait", live.submit("--csv", "-", "--", "echo", "{word}", input="word\ncafé\n"))
    assert live.log(5) == "café\n"
