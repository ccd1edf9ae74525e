"""The commands of the README, the tutorial and the how-to pages do what the pages say, on the mock."""

import getpass
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import manual
from tests.support.live import GPUCO, until
from tests.support.repositories import make_repository
from tests.support.ssh_box import SSHD, SshBox, make_keys

SUPPORT = Path(manual.__file__).parent
TRAIN = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.05)
lr = parser.parse_known_args()[0].lr
for epoch in 1, 2, 3:
    print(f"Epoch {epoch}/3 val_loss={lr + 1 / epoch:.3f} val_acc={0.9 - lr:.3f}")
"""
PROJECT = {
    "train.py": TRAIN,
    "prepare.py": "print('prepared')",
    "evaluate.py": "import sys; print('evaluated', *sys.argv[1:])",
    "serve.py": "import socket, time; server = socket.create_server(('127.0.0.1', 0)); time.sleep(3600)",
    "job.sbatch": "#!/bin/bash\n#SBATCH --gres=gpu:1 --time=1:00:00\nsrun python train.py\n",
}
BEFORE = {"shared-server.md": "gpuco submit --at +1h -- true\n"}
# What each page's commands must print, on either output
PRINTS = {
    "README.md": ["Epoch 3/3", "top showed the cards"],
    "tutorial.md": ["some failed", "out of GPU memory", "will not run", "all six are in\n", "0.96", "report.html"],
    "agents.md": ["val_acc=0.8", '"val_acc"'],
    "chains.md": ["queued 0 jobs for 0 of 3 steps"],
    "install.md": ["exclude = [\n    0,"],
    "jobs.md": ["Epoch 3/3", "big"],
    "lab.md": [],
    "laptop.md": ["Epoch 3/3", "web answered 200"],
    "llm-server.md": ["ollama"],
    "long-jobs.md": [],
    "maintain.md": ["a deadline", "maintenance"],
    "notebooks.md": ["evaluated --port", "ready"],
    "overnight.md": ["done"],
    "power.md": ["efficient", "report.html"],
    "python.md": ["done", "best: {'lr': '0.01'} 0.89", "[0, 8, 16"],
    "results.md": ["±", "top showed the cards", "web answered 200"],
    "rules.md": ["max_gpus"],
    "shared-server.md": ["holiday"],
    "slurm.md": ["COMPLETED"],
    "sweeps.md": ["val_loss=0.433", "0.343"],
}


def run_page(page, folder, env):
    """Run the page's script, and check what it printed."""
    env = env | {"HELPER": str(SUPPORT / "helper.py"), "ROOT": str(manual.ROOT)}
    env["PATH"] = f"{os.path.dirname(GPUCO)}:{env['PATH']}"
    script = (SUPPORT / "prelude.sh").read_text() + BEFORE.get(page.name, "")
    script += re.sub(r"(?<=--user )ada", getpass.getuser(), manual.script_of(page))
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(["bash", "-c", script], env=env, cwd=folder, text=True, **streams)
    assert result.returncode == 0, result.stdout
    assert [words for words in PRINTS[page.name] if words not in result.stdout] == [], result.stdout


def test_the_tutorial(live):
    live.env["GPUCO_HOME"] = str(live.work / "gpuco-home")
    run_page(manual.ROOT / "docs/tutorial.md", live.work, live.env)


@pytest.mark.parametrize(
    "page",
    [manual.ROOT / "README.md", *(page for page in manual.HOW_TO if page.stem not in ("lab", "laptop"))],
    ids=lambda page: page.stem,
)
def test_a_page_on_one_machine(agent, page):
    make_repository(agent.work, PROJECT)
    run_page(page, agent.work, agent.env | {"HOME": str(agent.work)})
    for job in agent.ask("queue"):
        assert job["not_before"] or agent.ended(job["id"])
    assert "failed" not in agent.states()
    if page.stem == "overnight":
        until(lambda: (path := agent.work / "jobs.txt").exists() and "finished" in path.read_text())


def test_the_page_on_a_lab_parses(live):
    run_page(manual.ROOT / "docs/how-to/lab.md", live.work, live.env | {"ONLY_PARSE": "1"})


@pytest.mark.skipif(not (SSHD or os.environ.get("CI")), reason="it needs openssh-server")
def test_the_page_on_a_laptop(agent, tmp_path):
    box = SshBox(agent, make_keys(tmp_path))
    try:
        (box.home / "code/project").mkdir(parents=True)
        run_page(manual.ROOT / "docs/how-to/laptop.md", make_repository(box.laptop, PROJECT), box.env)
    finally:
        box.close()
    assert agent.states() == ["done"]
