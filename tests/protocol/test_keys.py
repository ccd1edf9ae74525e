from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.keys import hider, nested_keys


def test_each_key_of_a_job_says_who_may_see_it():
    assert [key.name for key in nested_keys(JobView) if key.mark is None] == []


def test_other_users_see_nothing_that_the_owner_typed_or_the_job_printed(agent):
    (folder := agent.work / "secret").mkdir()
    (folder / "secret.sh").write_text("echo gpuco-metric secret=1; echo secret; exit 1\n")
    options = ("--name", "plain", "--output", "secret.log", "--progress", r"secret (\d+)%", "--notify", ": secret")
    (job,) = agent.json("submit", *options, "--param", "secret=1", "--", "sh", "secret.sh", cwd=folder)["ids"]
    view = agent.ended(job)
    assert (view["metrics"], view["last_lines"][-1]) == ({"secret": 1}, "secret")
    hider(JobView)(view)
    assert "secret" not in str(view)
    assert (view["command"], view["metrics"], view["attempts"][0]["log"], view["exit_code"]) == ([], {}, None, 1)
