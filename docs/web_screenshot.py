"""Takes the manual's picture of `gpuco web`, on four simulated cards: `python -m docs.web_screenshot`."""

from __future__ import annotations

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser

from benchmarks.browser import chromium, web_server
from benchmarks.harness import GPUCO, mock_agent, run

SPEED, WORK_S = 60, 25
HEIGHT, DESKTOP_WIDTH, PHONE_WIDTH, GAP = 904, 1000, 375, 16
TRAIN = """
import math, random, sys
rate, seed = float(sys.argv[1]), int(sys.argv[2])
random.seed(f"{rate} {seed}")
for epoch in range(1, 41):
    accuracy = (0.93 - 0.05 * (math.log10(rate) + 1.4) ** 2) * (1 - math.exp(-epoch * rate**0.3 / 2))
    accuracy += random.gauss(0, 0.008)
    loss = -math.log(accuracy)
    print(f"Epoch {epoch}/40 loss={loss * 0.8:.4f} val_loss={loss:.4f} val_acc={accuracy:.4f}")
"""
JOBS = (
    ("evaluate", "evaluate", 500),
    ("pretrain", "sgemm", 9000),
    ("finetune", "bert", 4000),
    ("rank", "pagerank", 800),
)
LATER_JOBS = (("resnet", "resnet50", 3000), ("distil", "bert", 2500), ("ablation", "sgemm", 2500))


@contextlib.contextmanager
def busy_node() -> Iterator[None]:
    """Run an agent that has a sweep and a failure behind it, and jobs that run and wait."""
    with tempfile.TemporaryDirectory() as folder, mock_agent(4, speed=SPEED):
        Path(folder, "train.py").write_text(TRAIN)
        submit = [GPUCO, "submit", "--cwd", folder]
        sweep = ["--group", "rates", "--param", "lr=0.1,0.01,0.001", "--param", "seed=1,2"]
        run([*submit, *sweep, "--", sys.executable, f"{folder}/train.py", "{lr}", "{seed}"])
        run([*submit, "--name", "export", "--", sys.executable, "-c", "open('best.pt')"])
        subprocess.run([GPUCO, "wait", "--all"], capture_output=True)
        for name, workload, work_s in (*JOBS, *LATER_JOBS):
            options = ["--name", name, "--exclusive", "--estimate", f"{work_s}s"]
            run([*submit, *options, "--", GPUCO, "mock-job", workload, "--work", str(work_s)])
        time.sleep(WORK_S)
        yield


def capture(browser: Browser, address: str, width: int, is_dark: bool) -> Image.Image:
    page = browser.new_page(
        viewport={"width": width, "height": HEIGHT},
        color_scheme="dark" if is_dark else "light",
        bypass_csp=True,  # for the style that hides the machine's name
    )
    page.goto(address)
    page.wait_for_selector("canvas")
    page.wait_for_load_state("networkidle")
    return Image.open(io.BytesIO(page.screenshot(style=".node { display: none }")))


def main() -> None:
    with busy_node(), web_server() as (address, _), chromium() as browser:
        picture = Image.new("RGB", (DESKTOP_WIDTH + GAP + PHONE_WIDTH, HEIGHT), "white")
        picture.paste(capture(browser, address, DESKTOP_WIDTH, is_dark=False))
        picture.paste(capture(browser, f"{address}#/sweep/rates", PHONE_WIDTH, is_dark=True), (DESKTOP_WIDTH + GAP, 0))
    picture.save(Path(__file__).with_name("web.png"), optimize=True)


if __name__ == "__main__":
    main()
