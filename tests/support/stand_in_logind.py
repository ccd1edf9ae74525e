"""Stands in for loginctl, busctl, systemd-run and the cgroups in /proc. It changes nothing outside its folder."""

import os

LOGINCTL = """
case "$1 $#" in
"show-user 1") cat settings;;
"show-user 2") [ -e lingers ] && echo Linger=yes || echo Linger=no;;
enable-linger*) [ -e polkit-refuses ] && { echo "Could not enable linger: Access denied" >&2; exit 1; }; : >lingers;;
esac
"""
BUSCTL = """
[ -e no-bus ] && { echo "Failed to connect to bus: No such file or directory" >&2; exit 1; }
case "$*" in *OOMPolicy*) [ -e old ] && { echo "Cannot set property OOMPolicy" >&2; exit 1; };; esac
[ "$1" = --user ] && parent=/user.slice/user-1000.slice/user@1000.service
until [ "$1" = StartTransientUnit ]; do shift; done
unit=$3; shift 8
until [ "$1" = Description ]; do echo "0::$parent/gpuco.slice/$unit" >proc/$1/cgroup; shift; done
"""
SYSTEMD_RUN = """
[ -e no-manager ] && { echo "Failed to connect to bus: No such file or directory" >&2; exit 1; }
until [ "$1" = -- ]; do shift; done; shift
echo $$ >in-scope
exec "$@"
"""


class StandInLogind:
    def __init__(self, folder):
        self.folder, self.proc = folder, folder / "proc"
        self.proc.mkdir(parents=True)
        for name, script in {"loginctl": LOGINCTL, "busctl": BUSCTL, "systemd-run": SYSTEMD_RUN}.items():
            (folder / name).write_text(f'#!/bin/sh\ncd "{folder}"; echo "{name} $*" >>calls{script}')
            (folder / name).chmod(0o755)
        (folder / "calls").touch()
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        self.configure()

    def configure(self, *faults, **settings):
        usual = {"KillUserProcesses": "no", "RemoveIPC": "yes"}
        (self.folder / "settings").write_text("".join(f"{key}={value}\n" for key, value in (usual | settings).items()))
        for fault in faults:
            (self.folder / fault).touch()

    def add_process(self, pid, cgroup, parent=1):
        (folder := self.proc / str(pid)).mkdir()
        (folder / "stat").write_text(f"{pid} (an (odd) name) S {parent} 0 0\n")
        (folder / "cgroup").write_text(cgroup if ":" in cgroup else f"0::{cgroup}\n")

    def has_moved(self, pid):
        return "gpuco-agent-" in (self.proc / str(pid) / "cgroup").read_text()

    @property
    def lingers(self):
        return (self.folder / "lingers").exists()

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()
