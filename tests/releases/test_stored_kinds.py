"""What a release has learned by directory is carried over to the repository's kinds."""

from tests.support.live import until
from tests.support.releases import start_released_agent, upgrade
from tests.support.repositories import git, make_repository

SCRIPT = 'echo $$; sleep 0.2; until [ -e "$GATE" ]; do sleep 0.02; done'


def test_the_histories_and_the_jobs_of_two_worktrees_join_and_a_new_clone_has_them(live, old_python):
    main, tree, clone = (live.work / name for name in ("main", "tree", "clone"))
    make_repository(main, {"train.sh": SCRIPT})
    git(main, "worktree", "add", tree)
    git(live.work, "clone", main, clone)
    unrelated = make_repository(live.work / "unrelated", {"train.sh": f"{SCRIPT}\n"})

    def submit(folder, *flags, gate="."):
        return live.submit(*flags, "--", "sh", folder / "train.sh", cwd=folder, env={"GATE": gate})

    def profiles():
        return sorted((each["directory"], each["script"], each["runs"]) for each in live.json("profiles")["jobs"])

    start_released_agent(live, old_python)
    live.run("wait", *(submit(folder) for folder in (main, tree, unrelated)))
    running, held = submit(tree, gate=str(live.work / "go")), submit(tree, "--hold")
    live.pids(running)
    upgrade(live, "killed")
    apart = (str(unrelated), "train.sh", 1)

    new = submit(clone, "--hold")
    assert profiles() == [(str(main), "train.sh", 2), apart]
    assert len({live.show(job)["kind"] for job in (1, 2, running, held, new)}) == 1

    live.run("release", held)
    live.open_gate()
    live.run("wait", running, held)
    until(lambda: profiles() == [(str(main), "train.sh", 4), apart])
    upgrade(live, "killed")
    assert profiles() == [(str(main), "train.sh", 4), apart]
