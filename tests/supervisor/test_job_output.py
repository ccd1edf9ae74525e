"""The log is whole, and the job goes on, whatever becomes of the file that its user named."""

import os
import subprocess
import sys

from gpuco.supervisor.output_files import LogFile, OutputFile
from gpuco.supervisor.output_writer import OutputWriter

# A supervisor's part, with its log as its standard output. The named pipe's reader never reads.
STUCK = """
import os, sys
from gpuco.supervisor import job_output
job_output.FINISH_TIMEOUT_S, wait = 0.05, job_output.JobOutput._finish_writer
def wait_briefly_once(self):
    problem, job_output.FINISH_TIMEOUT_S = wait(self), 60
    return problem
job_output.JobOutput._finish_writer = wait_briefly_once
os.mkfifo("out")
stuck = os.open("out", os.O_RDWR)
os.write(stuck, bytes(1 << 16))
pipes = job_output.JobOutput({"pipes_path": "1.1", "slurm": None, "argv": [], "log_limit_mib": 1})
pipes.open_files({1: "out"}, appends=False)
streams = pipes.start(has_two_files=False)
os.write(streams[1], b"first ")
while not os.fstat(1).st_size:
    os.sched_yield()
os.write(streams[1], b"last")
sys.exit(pipes.finish())
"""


def test_the_log_gets_the_last_words_though_the_users_file_hangs(tmp_path):
    with open(tmp_path / "log", "wb") as log:
        argv = [sys.executable, "-c", STUCK]
        done = subprocess.run(argv, cwd=tmp_path, stdout=log, stderr=subprocess.PIPE, timeout=120, check=False)
    assert ((tmp_path / "log").read_text(), done.stderr) == ("first last", b"it does not answer\n")


def test_a_file_that_cannot_even_be_measured_does_not_stop_the_writer(tmp_path):
    """So it is on NFS, once another machine has removed the file."""
    pipe_out, pipe_in = os.pipe2(os.O_NONBLOCK)
    os.write(pipe_in, b"printed")
    os.close(pipe_in)
    with open(pipe_out, "rb"), open(tmp_path / "log", "w+b") as log, open(tmp_path / "note", "w+b") as note:
        os.write(note.fileno(), b"1 0 0 0")
        writer = OutputWriter({1: pipe_out}, LogFile(log.fileno(), 1 << 20), {1: OutputFile(1 << 20)}, note.fileno())
        assert writer.run() != 0
    assert (tmp_path / "log").read_text() == "printed"
