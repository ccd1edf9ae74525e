"""The diff that is recorded for a job which runs live."""

from gpuco.supervisor.worktree import Worktree
from tests.support.repositories import make_repository, write_files


def test_it_has_no_credentials(tmp_path):
    def files(word):
        key = "-----BEGIN PRIVATE KEY-----\n" + "A\n" * 9 + f"{word}\n" + "A\n" * 9
        return {"a.py": f"print('{word}')", ".env": word, "deploy": key, "hub.py": f"T = 'AKIA{word * 4}'"}

    make_repository(tmp_path, files("OLD1"))
    write_files(tmp_path, files("NEW2"))
    diff = Worktree(str(tmp_path), {"environment": {}, "directory": str(tmp_path)}).facts_at_start(0)["diff"]
    assert [line for line in diff.splitlines() if "NEW2" in line] == ["+print('NEW2')"]
    assert "# hub.py differs too" in diff
