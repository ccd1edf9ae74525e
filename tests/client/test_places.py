import json
import os
import subprocess
import sys

import pytest

from gpuco.client import folder_identity, places
from gpuco.client.submission import Submission

LOCAL = "ext4 /dev/sda1 rw"


def nfs(source, address):
    return f"nfs4 {source} rw,clientaddr=10.0.0.99,addr={address}"


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "my work").mkdir()
    return folder


@pytest.fixture
def become(tmp_path, work, monkeypatch):
    """Take on another machine's kernel, address and mount of `work`. The inodes stay, as on a cloned disk."""

    def become(number, mount=LOCAL, booted_at_ms=None):
        monkeypatch.setattr(folder_identity, "booted_at_ms", lambda: booted_at_ms or 10 * number)
        point = str(work).replace(" ", "\\040")
        files = {
            "BOOT_ID": f"boot-{number}\n",
            "MOUNTS": f"1 0 8:1 / / rw - {LOCAL}\n2 1 0:50 / {point} rw shared:1 - {mount}\n",
            "IPV4_ROUTES": f" |-- 127.0.0.1\n    /32 host LOCAL\n |-- 10.0.0.{number}\n    /32 host LOCAL\n",
            "IPV6_ADDRESSES": f"fd00{number:028x} 02 40 00 80 eth0\n",
        }
        for name, text in files.items():
            (tmp_path / name).write_text(text)
            monkeypatch.setattr(folder_identity, name, str(tmp_path / name))

    return become


def described(directory, *argv, by_path=False, options=None, **variables):
    environment = {name.encode(): os.fsencode(value) for name, value in ({"PATH": "/usr/bin:/bin"} | variables).items()}
    submission = Submission(environment, str(directory), checks_programs=False)
    submission.add(list(map(str, argv or ["true"])))
    return places.describe(submission.request() | {"options": options or {}}, "/no/store", by_path)


@pytest.mark.parametrize(
    ("typed_on", "other", "is_same"),
    [
        (LOCAL, LOCAL, False),
        (nfs("nas:/home", "10.0.0.9"), nfs("10.0.0.9:/home", "10.0.0.9"), True),
        (nfs("nas:/home", "10.0.0.9"), nfs("nas:/home", "10.1.0.9"), True),
        (nfs("nas:/home", "10.0.0.9"), nfs("clone:/home", "10.0.0.8"), False),
        (nfs("localhost:/home", "127.0.0.1"), nfs("localhost:/home", "127.0.0.1"), False),
        (LOCAL, nfs("ws1:/home", "10.0.0.1"), True),
        (LOCAL, nfs("[fd00::1]:/home", "fd00::1"), True),
        (nfs("ws2:/home", "10.0.0.2"), LOCAL, True),
        (nfs("ws3:/home", "10.0.0.3"), LOCAL, False),
        (LOCAL, nfs("ws3:/home", "10.0.0.3"), False),
        ("gpfs fs1 rw", "gpfs fs1 rw", True),
        ("gpfs fs1 rw", "gpfs fs2 rw", False),
        ("cifs //nas/home rw,addr=10.0.0.9", "cifs //NAS/home rw", True),
    ],
)
def test_a_folder_is_the_same_only_if_both_have_it_from_one_place(work, become, typed_on, other, is_same):
    become(1, typed_on)
    text = described(work)
    assert text == described(work)
    assert places.lack(text, False) is None
    become(2, other)
    lack = f"its {work} is not the folder that the job was submitted with"
    assert places.lack(text, False) == (None if is_same else lack)
    assert places.lack(text, True) is None
    assert places.lack(described(work, by_path=True), False) is None


def test_all_that_a_job_names_must_be_shared(tmp_path, work, become):
    (local := tmp_path / "local").mkdir()
    (local / "tool").touch(0o755)
    (work / "link").symlink_to(local / "tool")
    become(1, shared := nfs("nas:/home", "10.0.0.9"))
    staying = [
        described(work, local / "tool"),
        described(work, "./link"),
        described(work, "nice", "tool", PATH=f"{local}:/usr/bin"),
        described(work, "cat", f"--data={local}/tool"),
        described(work, "sh", "-c", f"true > {local}/new/result"),
        described(work, "cat", "../local"),
        described(work, VIRTUAL_ENV=local),
        described(work, options={"output": f"{local}/{{id}}.log"}),
    ]
    moving = described(work, "sh", "-c", "cat /dev/null /bin/sh /v1/chat org/model https://example.org/a > out/x")
    become(2, shared)
    assert {places.lack(text, False) for text in staying} == {
        f"its {local} is not the folder that the job was submitted with"
    }
    assert places.lack(moving, False) is None


def test_a_system_program_is_known_by_its_size_and_time(tmp_path, work, monkeypatch):
    (system := tmp_path / "usr").mkdir()
    monkeypatch.setattr(places, "SYSTEM_FOLDERS", (f"{system}/",))
    (system / "tool").touch(0o755)
    text = described(work, "tool", PATH=f"{work}:{system}")
    assert places.lack(text, False) is None
    os.utime(system / "tool", (0, 0))
    assert places.lack(text, False) == f"its {system}/tool is another version"
    (work / "tool").touch(0o755)
    assert places.lack(text, False) == f"its tool is {work}/tool, and not {system}/tool"


def test_a_job_with_too_many_folders_stays(work):
    for number in range(places.MOST_PATHS):
        (work / str(number)).mkdir()
    text = described(work, "ls", *range(places.MOST_PATHS))
    assert (places.lack(text, False), places.lack(text, True)) == (places.TOO_MANY, None)


def test_an_agent_asks_through_a_process(work):
    asked = [[described(work), False], [described(work, "no-such-tool", by_path=True), True]]
    command = [sys.executable, "-I", "-m", "gpuco.client.places"]
    answer = subprocess.run(command, input=json.dumps(asked), capture_output=True, text=True, check=True)
    assert json.loads(answer.stdout) == [None, "no program no-such-tool"]


def test_two_containers_on_one_kernel_see_the_same_folder(work, become):
    become(1, booted_at_ms=5000)
    text = described(work)
    become(2, booted_at_ms=5001)
    assert places.lack(text, False) is None
    become(2, booted_at_ms=5009)
    assert "is not the folder" in places.lack(text, False)
