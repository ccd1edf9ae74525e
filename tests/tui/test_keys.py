from pathlib import Path

import pytest

from gpuco.model.policy import Policy
from gpuco.recordings.analysis import AnalysisOptions, analyse
from gpuco.recordings.reading.reader import Hints, read_recording
from gpuco.tui.sources.replay import ReplaySource

pytestmark = pytest.mark.usefixtures("real_time")

HOSTILE = "[red]x[/bold]\x1b]0;t\x07"
AS_TEXT = r"[red]x[/bold]\x1b]0;t\x07"


def test_the_keys_that_change_jobs(agent, top):
    agent.submit_gated("--gpus", 2)
    agent.submit("--name", "second", "--", "true")
    agent.submit("--name", "third", "--", "true")

    async def scenario(viewer):
        def row(position):
            return viewer.app.dashboard.queue.rows[position]

        await viewer.choose("3")
        await viewer.press("f")
        await viewer.until(lambda: row(1)["id"] == 3)
        await viewer.press("h")
        await viewer.sees("3: held until")
        await viewer.press("u")
        await viewer.until(lambda: agent.show(3)["state"] == "queued")
        for refusal in ("n", "escape", "enter"):
            await viewer.press("c")
            await viewer.sees("Cancel job 3 (third)?")
            await viewer.press(refusal)
            await viewer.sees(but_not="Cancel job")
        assert agent.show(3)["state"] == "queued"
        await viewer.press("c")
        await viewer.sees("Cancel job 3")
        await viewer.press("y")
        await viewer.sees("3: cancelled")
        await viewer.press("r")
        await viewer.until(lambda: agent.states() == ["running", "queued", "queued"])

    top(scenario)


def test_drain_policy_views_help_and_quit(agent, top):
    async def scenario(viewer):
        await viewer.sees("policy balanced", "No jobs")
        await viewer.press("d")
        await viewer.sees("Drain GPU 1")
        await viewer.press("down", "enter")
        await viewer.until(lambda: [card["drained"] for card in viewer.app.dashboard.board.cards] == [False, True])
        await viewer.pilot.click("Cards", offset=(60, 1))
        await viewer.sees("Resume GPU 1")
        await viewer.press("enter")
        await viewer.until(lambda: not agent.ask("gpus")[1]["drained"])
        await viewer.press("p")
        await viewer.sees("Switch the policy")
        await viewer.press("down", "down", "enter")
        await viewer.sees("policy cool")
        for key, shown, hidden in (("2", "temp", "Queue"), ("3", "Timeline", "temp"), ("4", "is now cool", "Timeline")):
            await viewer.press(key)
            await viewer.sees(shown, but_not=hidden)
        await viewer.press("1", "question_mark")
        await viewer.sees("switch the policy", "throttled by heat")
        await viewer.press("escape")
        await viewer.sees("Queue", but_not="throttled by heat")
        await viewer.press("q")
        await viewer.until(lambda: viewer.app.return_code == 0)

    top(scenario)


def test_a_large_sweep_folds_scrolls_and_is_searched_whole(agent, top):
    agent.run("drain")
    agent.run("submit", "--array", "1-10000", "--name", "shard", "--", "true")

    async def scenario(viewer):
        queue = viewer.app.dashboard.queue
        await viewer.sees("▸ shard ×10,000", "10,000 queued")
        await viewer.pilot.double_click("Queue", offset=(10, 2))
        await viewer.sees("▾ shard", "i=1 shard")
        for key, job_id in (
            ("down", 1),
            ("j", 2),
            ("pagedown", 12),
            ("k", 11),
            ("up", 10),
            ("end", 200),
            ("pageup", 190),
        ):
            await viewer.press(key)
            assert queue.chosen["id"] == job_id
        await viewer.press("home", "enter")
        await viewer.sees("▸ shard", but_not="i=1 ")
        await viewer.press("slash", *"i=9876", "enter")
        await viewer.until(lambda: [row["id"] for row in queue.rows] == [9876])
        await viewer.press("h")
        await viewer.until(lambda: agent.show(9876)["state"] == "held")
        await viewer.press("escape")
        await viewer.sees("▸ shard")

    top(scenario)


def test_a_job_opens_and_its_text_stays_text(agent, top):
    script = r"printf '\033]0;t\007[b]one\n9%%\r'; until [ -e go ]; do sleep 0.02; done; echo two; exit 1"
    agent.submit("--name", HOSTILE, "--", "sh", "-c", script)

    async def scenario(viewer):
        await viewer.sees(AS_TEXT, "running")
        await viewer.press("c")
        await viewer.sees(f"Cancel job 1 ({AS_TEXT})?")
        await viewer.press("n", "enter")
        await viewer.sees(f"Job 1 ({AS_TEXT}) running", r"\x1b]0;t\x07[b]one", "9%")
        await viewer.press("2")
        await viewer.sees("temperature: ")
        agent.open_gate()
        await viewer.press("1")
        await viewer.sees("two", "failed: exited with code 1", but_not="9%")
        for key, words in (("3", "This job"), ("right", "why then"), ("tab", "exit code"), ("left", "why then")):
            await viewer.press(key)
            await viewer.sees(words)
            assert "\x1b" not in viewer.text
        await viewer.press("escape")
        await viewer.sees("Queue")

    top(scenario, size=(140, 40))


def test_it_monitors_without_an_agent_then_connects_and_marks_stale_data(live, top):
    live.configure('backend = "mock"\n[[mock.cards]]\nlacks = ["power"]\n')

    async def scenario(viewer):
        await viewer.sees("no agent; read-only", "GPU 0", "n/a", but_not="Cancel")
        live.start()
        live.submit("--hold", "--name", "kept", "--", "true")
        await viewer.sees("kept", "Cancel")
        live.kill()
        await viewer.sees("STALE", "kept", but_not="Cancel")
        live.start()
        await viewer.sees("kept", "policy balanced", but_not="STALE")

    top(scenario)


def test_a_replay_pauses_skips_and_changes_speed(top):
    recording = read_recording(str(Path(__file__).parents[2] / "fixtures/query.csv"), Hints(), None)
    source = ReplaySource(analyse(recording, AnalysisOptions()), Policy(), speed=1)

    async def scenario(viewer):
        await viewer.press("plus", "plus", "minus")
        await viewer.sees("×2", "Pause", but_not="Cancel")
        await viewer.press("space")
        await viewer.sees("paused")
        paused_at_s = source.at_s
        await viewer.press(*["right"] * 7, "left")
        assert abs(source.at_s - paused_at_s - 0.3 * source.length_s) < 1e-6
        await viewer.sees("▼ throttled")
        await viewer.press("space", *["plus"] * 10)
        await viewer.sees("ended")

    top(scenario, source=source)
