"""A command on a terminal of its own."""

import contextlib
import fcntl
import os
import select
import shutil
import struct
import subprocess
import termios

from tests.support.live import until


class Terminal:
    def __init__(self, live, *argv):
        self._master, slave = os.openpty()
        argv = [shutil.which("setsid"), "--ctty", *map(str, argv)]
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        self.process = subprocess.Popen(argv, env=live.env | {"TERM": "xterm"}, cwd=live.work, **streams)
        os.close(slave)
        self.seen = ""

    def type(self, text):
        os.write(self._master, text.encode())

    def read(self):
        with contextlib.suppress(OSError):  # the other end has closed
            while select.select([self._master], [], [], 0)[0]:
                self.seen += os.read(self._master, 1 << 16).decode(errors="replace")
        return self.seen

    def expect(self, text):
        until(lambda: text in self.read())

    def status(self):
        until(lambda: self.read() is not None and self.process.poll() is not None)
        self.read()
        return self.process.returncode

    def hang_up(self):
        os.close(self._master)

    def resize(self, columns, lines):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
