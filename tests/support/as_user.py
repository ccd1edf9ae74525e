"""`python as_user.py UID GID,GID... WORDS...` runs gpuco as that user, who may be unable to read its files."""

import importlib
import os
import sys

from gpuco.cli.main import _load, main

uid, groups, *words = sys.argv[1:]
for name in (
    "array",
    "csv",
    "locale",
    "shlex",
    "textwrap",
    "warnings",
    "gpuco.client.programs.file_uses",
    "gpuco.client.snapshot.areas",
    "gpuco.client.snapshot.renewal",
    "gpuco.cli.jobs.submit.sweeps",
    "gpuco.cli.jobs.submit.sweep_files",
):
    importlib.import_module(name)
importlib.import_module("gpuco.client.autostart")
_load(words[0])
gid, *others = map(int, groups.split(","))
os.setgroups(others)
os.setgid(gid)
os.setuid(int(uid))
raise SystemExit(main(words))
