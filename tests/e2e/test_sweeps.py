import pytest

pytestmark = pytest.mark.usefixtures("real_time")


def planned(live, *words, **options):
    return [job["command"] for job in live.json("submit", "--dry-run", *words, **options)["jobs"]]


def test_a_file_of_commands(live):
    lines, ascii_only = "# first\necho é | cat\n\necho b \\\n c\n", {"LC_ALL": "C", "PYTHONUTF8": "0"}
    commands = planned(live, "--commands", "-", input=lines, env=ascii_only)
    assert [argv[2] for argv in commands] == ["echo é | cat", "echo b  c"]


def test_a_value_stays_text_in_a_shell(agent):
    value = "$(touch owned); `touch owned` 'a\" b"
    for line in ("echo {v}", "echo '{v}'", 'echo "{v}"'):
        job = agent.submit("--shell", "--param", f"v={value}", "--", line)
        assert (agent.ended(job)["state"], agent.log(job)) == ("done", value + "\n")
    assert not (agent.work / "owned").exists()
