import gzip

import pytest

from gpuco.recordings.reading.source import Source

LOG = "name, temperature.gpu [°C]\r\n" + "Tesla T4, 50\r\n" * 40
LINES = ["name, temperature.gpu [°C]\n", *["Tesla T4, 50\n"] * 40]
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
CHANGES = {
    "none": lambda data: data,
    "gzip": gzip.compress,
    "NULs at the end": lambda data: data + bytes(5000),
}


def read_lines(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    return list(Source(str(tmp_path / "log")).lines())


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_unicode_encoding_gives_the_same_lines(tmp_path, encoding, bom, change):
    assert read_lines(tmp_path, CHANGES[change]((bom + LOG).encode(encoding))) == LINES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_run_of_nuls_near_the_start_is_ignored(tmp_path, encoding):
    data = LOG.encode(encoding)
    assert read_lines(tmp_path, data[:32] + bytes(5000) + data[32:]) == LINES


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_bad_bytes_spoil_only_their_line(tmp_path, encoding):
    data = ("\ufeff" + LOG).encode(encoding) + b"\xd8" * 4 + "x\r\nend".encode(encoding)
    *good, bad, last = read_lines(tmp_path, data)
    assert (good, "\ufffd" in bad, last) == (LINES, True, "end")


@pytest.mark.parametrize("hole_bytes", [5, 4095, 5000])
def test_a_log_that_was_emptied_while_it_was_written_reads_from_its_hole_on(tmp_path, hole_bytes):
    assert read_lines(tmp_path, bytes(hole_bytes) + LOG.encode()) == LINES


def test_a_cp1252_log_keeps_its_readings(tmp_path):
    assert read_lines(tmp_path, LOG.encode("cp1252"))[1:] == LINES[1:]
