"""Acts as a reader for the manual's commands that do not end by themselves, and parses those that cannot run."""

import os
import pty
import signal
import subprocess
import sys
import urllib.request

from gpuco.cli.main import _load


def parse(name, *words):
    _load(name)[1].parse(list(words))


def top():
    child, terminal = pty.fork()
    if not child:
        os.execvpe("gpuco", ["gpuco", "top"], os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"})
    seen = b""
    while b"TITAN V" not in seen:
        seen += os.read(terminal, 1 << 16)
    os.write(terminal, b"q")
    try:
        while os.read(terminal, 1 << 16):
            pass
    except OSError:  # it has closed the terminal
        assert os.waitpid(child, 0)[1] == 0
        print("top showed the cards")


def web():
    with subprocess.Popen(["gpuco", "web"], stdout=subprocess.PIPE, text=True) as server:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            print("web answered", opener.open(server.stdout.readline().strip()).status)
        finally:
            server.send_signal(signal.SIGINT)


{"parse": parse, "top": top, "web": web}[sys.argv[1]](*sys.argv[2:])
