"""`python as_user.py UID GID,GID... WORDS...` runs gpuco as that user, who may be unable to read its files."""

import importlib
import os
import sys

from gpuco.cli.main import main

uid, groups, *words = sys.argv[1:]
for name in ("csv", "locale", "shlex", "textwrap", "warnings", "gpuco.cli.sweeps", "gpuco.cli.sweep_files"):
    importlib.import_module(name)
for name in ("gpuco.client.autostart", f"gpuco.cli.commands.{words[0]}"):
    importlib.import_module(name)
gid, *others = map(int, groups.split(","))
os.setgroups(others)
os.setgid(gid)
os.setuid(int(uid))
raise SystemExit(main(words))
