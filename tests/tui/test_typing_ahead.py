"""Keys that arrive in one write, as over a slow link, do what they would if they were typed slowly."""

import pytest

pytestmark = pytest.mark.usefixtures("real_time")

ENTER, DOWN = "\r", "\x1b[B"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def test_keys_in_one_write(agent, top):
    for name in ("first", "shuffle", "third"):
        agent.submit("--name", name, "--at", "+1d", "--", "true")

    def names(viewer):
        return [row["name"] for row in viewer.app.dashboard.queue.rows]

    async def scenario(viewer):
        await viewer.receive("/sh")  # before the first frame, too
        await viewer.until(lambda: names(viewer) == ["shuffle"])
        assert agent.states() == ["queued"] * 3
        await viewer.receive("\x1bj")  # Escape and j, or Alt-j
        await viewer.until(lambda: len(names(viewer)) == 3)

        await viewer.receive("/third\nh")  # the row that the filter will show; a terminal that is not yet raw sends \n
        await viewer.until(lambda: agent.states() == ["queued", "queued", "held"])
        await viewer.receive("uhu?hq")  # in order; and the help takes its own keys
        assert (agent.states(), viewer.app.return_code) == (["queued"] * 3, None)
        await viewer.receive(f"cn{ENTER}hq")  # so do a dialog and a job's screen
        assert (agent.states(), viewer.app.screen) == (["queued"] * 3, viewer.app.dashboard)
        await viewer.receive("cy")
        await viewer.until(lambda: agent.states() == ["queued", "queued", "cancelled"])

        await viewer.receive(f"p{DOWN}{DOWN}{ENTER}d{DOWN}{ENTER}")  # the first dialog needs an answer of the agent's
        await viewer.until(lambda: [card["drained"] for card in agent.ask("gpus")] == [False, True])
        assert agent.ask("ping")["policy"] == "cool"

        for data in ("2/shuf", "/" + pasted("shuf"), pasted("/shu") + "f", pasted("hcy") + "/shuf"):
            await viewer.press("escape")
            await viewer.receive(data)
            await viewer.sees("matching 'shuf'")
        assert agent.states() == ["queued", "queued", "cancelled"]

    top(scenario)


def test_a_key_is_carried_out_before_the_q_behind_it(agent, top):
    agent.submit("--at", "+1d", "--", "true")

    async def scenario(viewer):
        await viewer.receive("hq")
        await viewer.until(lambda: viewer.app.return_code == 0)

    top(scenario)
    assert agent.states() == ["held"]
