"""`python boot.py NAME DISK HOME PATH...` is the first process of a machine, in new namespaces, until its input ends.

The machine keeps its changes to /etc and /var/lib in DISK, and has HOME as /home. /run, /tmp and /dev/shm start empty.
Every user can read each PATH, even if it is in a folder such as /root, of which they then see nothing else.
"""

import os
import signal
import socket
import stat
import subprocess
import sys
import uuid
from pathlib import Path

STAGE = Path("/run/stage")


def mount(*words):
    subprocess.run(["mount", "--no-mtab", *words], check=True)


def cover(folder, mode):
    mount("-t", "tmpfs", "-o", f"mode={mode}", "none", folder)


def bind(source, target, *options):
    Path(target).mkdir(parents=True, exist_ok=True)
    mount("--rbind", *options, source, target)


def first_closed(path):
    return next((each for each in reversed(path.parents) if not each.stat().st_mode & stat.S_IXOTH), None)


def boot(name, disk, home, *readable):
    os.umask(0o022)
    socket.sethostname(name)
    cover("/run", 755)
    for folder in ("etc", "var/lib"):
        upper, work = Path(disk, folder), Path(disk, "work", folder)
        for each in (upper, work):
            each.mkdir(parents=True, exist_ok=True)
        mount("-t", "overlay", "-o", f"lowerdir=/{folder},upperdir={upper},workdir={work}", "none", f"/{folder}")
    paths = sorted(map(Path, readable))
    for number, path in enumerate((home, *paths)):
        bind(path, STAGE / str(number))
    cover("/tmp", 1777), cover("/dev/shm", 1777)
    bind(STAGE / "0", "/home")
    for number, path in enumerate(paths, 1):
        if path.exists() and (closed := first_closed(path)):
            cover(closed, 755)
        bind(STAGE / str(number), path, "-o", "ro")
    STAGE.chmod(0o700)
    Path("/run/boot_id").write_text(f"{uuid.uuid4()}\n")
    mount("--bind", "/run/boot_id", "/proc/sys/kernel/random/boot_id")


if __name__ == "__main__":
    boot(*sys.argv[1:])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that orphans are reaped
    print("up", flush=True)
    sys.stdin.read()
