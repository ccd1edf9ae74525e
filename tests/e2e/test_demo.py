import signal
import subprocess

import psutil

from tests.support.live import until


def leftovers(folder):
    processes = psutil.process_iter(["environ"], ad_value={})
    running = [p for p in processes if (p.info["environ"] or {}).get("GPUCO_HOME", "").startswith(str(folder))]
    return running + list(folder.iterdir())


def test_the_demo_tells_its_story_with_a_comparison_and_leaves_nothing(live):
    text = live.run("demo", env={"TMPDIR": str(live.work)}).stdout
    for words in (
        "Two small jobs share a card.",
        "A hot card gets a cool job.",
        "A job hangs, and gpuco notices.",
        "$ gpuco status",
        "best val_loss=0.21 by 4 (lr=0.003)",
        "17 of 17  17 of 17",
        "on simulated cards",
    ):
        assert words in text
    until(lambda: not leftovers(live.work))
    assert not list(live.home.iterdir())


def test_an_interrupted_demo_leaves_nothing(live):
    demo = live.spawn("demo", "--plain", env={"TMPDIR": str(live.work)}, stdout=subprocess.PIPE, text=True)
    assert any("started on GPU" in line for line in demo.stdout)
    demo.send_signal(signal.SIGTERM)
    demo.communicate()
    until(lambda: not leftovers(live.work))
