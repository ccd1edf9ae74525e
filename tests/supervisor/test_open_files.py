import os

from gpuco.supervisor import open_files, processes, scope


def test_only_named_files_that_are_open_to_write_count(tmp_path):
    with (tmp_path / "saved").open("wb", 0) as saved, open(__file__) as read, (tmp_path / "gone").open("w") as gone:
        saved.write(b"12345")
        (tmp_path / "gone").unlink()
        files = open_files.being_written([processes.look_up(os.getpid())])
        keys = [
            (status.st_dev, status.st_ino) for status in map(os.fstat, (each.fileno() for each in (saved, read, gone)))
        ]
    assert [files.get(key, [None])[0] for key in keys] == [5, None, None]


def test_a_containers_writes_are_read_from_its_cgroup(tmp_path, monkeypatch):
    (group := tmp_path / "system.slice/docker-abc123abc123.scope").mkdir(parents=True)
    (group / "io.stat").write_text("8:0 rbytes=7 wbytes=4096 rios=1 wios=1\n259:0 rbytes=0 wbytes=8192 rios=0 wios=2\n")
    (group / "memory.stat").write_text("anon 900\nfile 5000\nfile_dirty 100\nfile_writeback 20\n")
    monkeypatch.setattr(scope, "CGROUPS", str(tmp_path))
    monkeypatch.setattr(processes, "cgroup_of", lambda pid: "0::/system.slice/docker-abc123abc123.scope\n")
    assert [open_files.written_by_container(each) for each in ("abc123abc123", "def456def456")] == [12388, 0]
