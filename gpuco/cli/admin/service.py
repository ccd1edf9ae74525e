"""Set up, remove or check the systemd service for this installation of gpuco.

The system service serves all users, and needs root. With --user it is your own agent. Jobs keep running through
all of these, so you can also run `install` after an upgrade. `uninstall` gives the cards their own power limits back.
On a lab's node, the system service comes with a second, which keeps the node connected.
"""

from __future__ import annotations

import argparse
import contextlib
import getpass
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from gpuco.cli import output
from gpuco.cli.admin import unit
from gpuco.cli.admin.cluster_options import read_token
from gpuco.cli.admin.service_json import ServiceStatus
from gpuco.cli.parser import Parser
from gpuco.client.autostart import stop_agent
from gpuco.client.connection import answers, call
from gpuco.client.logout import survive_logout
from gpuco.client.system_unit import has_systemd
from gpuco.cluster import control
from gpuco.cluster.lab_setup import files, joining
from gpuco.cluster.lab_setup.account import Account, account_of
from gpuco.cluster.lab_setup.processes import LabProcesses
from gpuco.cluster.membership import MARK, Membership, folder_of
from gpuco.common.errors import GpucoError, InputError, NoAgentError, VersionMismatchError
from gpuco.common.paths import SYSTEM_RUN_DIR, SYSTEM_UNIT, Home
from gpuco.common.units import counted
from gpuco.common.users import user_name
from gpuco.model.lab import LabNode
from gpuco.protocol import requests
from gpuco.settings.catalog import Catalog

EXAMPLES = """
gpuco service install --dry-run
sudo /opt/gpuco/bin/gpuco service install
gpuco service install --user
gpuco service install --cluster
gpuco service status
"""

LINGERING_HINT = (
    "Without lingering, a user service starts only at login, and it and its jobs are stopped at the last logout. "
    "Turn lingering on with: loginctl enable-linger"
)
REINSTALL_HINT = "Install it as root in its own folder: python3 -m venv /opt/gpuco && /opt/gpuco/bin/pip install ."


def configure(parser: Parser) -> None:
    parser.add_argument("action", choices=("install", "uninstall", "status"))
    parser.add_argument("--user", action="store_true", help="a service of your own, which needs no root")
    parser.add_cluster("a service of your own that brings this node back into its cluster after a reboot")
    parser.add_argument("--dry-run", action="store_true", help="print the unit and the commands, and change nothing")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    service = ClusterService(options.dry_run) if options.cluster else Service(options.user, options.dry_run)
    if options.action == "status":
        return _status(service, options.json)
    if options.json:
        raise InputError("--json works only with `status`.")
    if not (service.for_user or options.dry_run or os.geteuid() == 0):
        raise GpucoError("The system service needs root. Use sudo, or --user for a service of your own.")
    needs_systemd = options.action == "install" or service.path.exists()
    if needs_systemd and not (options.dry_run or has_systemd()):
        raise GpucoError(
            "systemd is not running. Start `gpuco agent` from your init system, with --system for all users. "
            "On a lab's node, run `gpuco cluster restart --system`."
        )
    if service.for_user:
        service.install() if options.action == "install" else service.uninstall()
    elif options.action == "install":
        install_system_services(options.dry_run)
    else:
        LabService(options.dry_run).uninstall()
        service.uninstall()
    return 0


def install_system_services(dry_run: bool) -> str | None:
    """Install and restart the agent's service, and on a lab's node the lab's too. Return as `restart_in_lab` does."""
    (agent := Service(for_user=False, dry_run=dry_run)).install()
    if node := files.load_node(agent.home):
        account = account_of(agent.home, node.account_uid)
        if dry_run:
            LabService(dry_run).install_for(account)
        else:
            return restart_in_lab(LabUnitProcesses(agent.home, account), node)
    return None


def restart_in_lab(processes: LabProcesses, node: LabNode) -> str | None:
    """Return why the node is not connected yet, if it is not."""
    control.require_packages()
    problem = joining.restart(processes, node, read_token(processes.home.lab_token))
    output.say(problem or f"{node.name} is connected to the lab at {node.head}.")
    return problem


class Service:
    name, flag = "gpuco", " --user"

    def __init__(self, for_user: bool, dry_run: bool) -> None:
        self.for_user, self.dry_run, self.home = for_user, dry_run, Home(system=not for_user)
        self.path = Path(self.home.user_unit if for_user else SYSTEM_UNIT)
        self.systemctl = ["systemctl", "--user"] if for_user else ["systemctl"]

    def install(self) -> None:
        Catalog(self.home).check_all()
        text = unit.unit_text(self.for_user, os.environ)
        if self.dry_run:
            print(f"# {self.path}\n{text}")
        self._check_installation()
        if not self.dry_run:
            self._write(text)
            if self.query("is-active") != "active":
                with contextlib.suppress(NoAgentError):  # an agent started by hand; its jobs keep running
                    stop_agent(self.home)
        self._enable()
        if not self.dry_run:
            output.say(f"The service is running. Its config is {self.home.config}")
        if self.for_user:
            self._see_to_lingering()

    def uninstall(self) -> None:
        if not self.path.exists():
            output.say(f"There is no {self.path}, so there is nothing to remove.")
        else:
            self._remove()
        if not self.dry_run:  # an agent that was started by hand leaves limits too, and a failed try can be repeated
            self._restore_limits()

    def _remove_unit(self) -> None:
        self._run_systemctl("disable", "--now", self.name)
        output.say(shlex.join(["rm", str(self.path)])) if self.dry_run else self.path.unlink()

    def _remove(self) -> None:
        self._remove_unit()
        if not (self.dry_run or self.for_user):
            shutil.rmtree(SYSTEM_RUN_DIR, ignore_errors=True)  # clients detect the service by this folder
        self._run_systemctl("daemon-reload")
        output.say(f"Running jobs continue. The queue and the logs stay in {self.home.state_dir}")

    def query(self, *words: str) -> str:
        with contextlib.suppress(OSError):
            answer = subprocess.run([*self.systemctl, *words, self.name], capture_output=True, text=True)
            return answer.stdout.strip() or "unknown"
        return "unknown"

    def _restore_limits(self) -> None:
        from gpuco.agent.gpus.leftover_limits import restore_leftover_limits

        if answers(self.home):  # an agent that was started by hand has the cards, and sees to their limits
            return
        if count := restore_leftover_limits(self.home):
            output.say(f"Restored the limits of {counted(count, 'GPU')}. Nothing holds a power budget now.")

    def _see_to_lingering(self) -> None:
        if not self.dry_run:
            pid = self.query("show", "--property=MainPID", "--value")
            survive_logout(Home(), [int(pid)] if pid.isdigit() else [])
        elif not is_lingering_on():
            output.say(
                f"loginctl enable-linger {user_name(os.getuid())}  # unless the config has enable_linger = false"
            )

    def _enable(self) -> None:
        for words in (["daemon-reload"], ["enable", self.name], ["restart", self.name]):
            self._run_systemctl(*words)

    def _check_installation(self) -> None:
        if self.for_user:
            if Home().is_system:
                raise GpucoError("This machine has a system agent, so you do not need your own service.")
            return
        if path := unit.writable_by_others(unit.code_paths()):
            raise GpucoError(f"Root would run code that another user can change, through {path}. {REINSTALL_HINT}")
        if path := unit.closed_to_others(unit.code_paths()):
            output.say(f"Warning: other users cannot enter {path}, so they cannot run this gpuco. {REINSTALL_HINT}")

    def _write(self, text: str) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(os.fsencode(text))
            self.path.chmod(0o644)
        except OSError as error:
            raise GpucoError(f"Cannot write {self.path}: {error.strerror}. Check its folder's permissions.") from None

    def _run_systemctl(self, *words: str) -> None:
        argv = [*self.systemctl, *words]
        if self.dry_run:
            output.say(shlex.join(argv))
        elif (result := subprocess.run(argv, capture_output=True, text=True)).returncode:
            journal = f"journalctl{' --user' * self.for_user} -u {self.name}"
            raise GpucoError(f"`{shlex.join(argv)}` failed: {' '.join(result.stderr.split())} See `{journal}`.")


class ClusterService(Service):
    name, flag = "gpuco-cluster", " --cluster"

    def __init__(self, dry_run: bool) -> None:
        super().__init__(for_user=True, dry_run=dry_run)
        self.home, self.path = self.home.own_cluster(), self.path.with_name(f"{self.name}.service")

    def install(self) -> None:
        """Install the user's agent as a service too, unless the machine has one."""
        if not (membership := Membership.load(Home())):
            raise GpucoError("This node is in no cluster. Run `gpuco cluster start` or `gpuco cluster join` first.")
        if not (Home().is_system or os.path.exists(Home().user_unit)):
            Service(for_user=True, dry_run=self.dry_run).install()
        text = unit.cluster_unit_text({MARK: str(folder_of(Home()))}, os.environ)
        print(f"# {self.path}\n{text}") if self.dry_run else self._write(text)
        self._enable()
        self._see_to_lingering()
        if not self.dry_run:
            output.say(f"{membership.name} now rejoins the cluster at {membership.address} by itself after a reboot.")

    def _restore_limits(self) -> None:
        """The cards are the node's agent's, which stays."""


class LabService(Service):
    name = "gpuco-lab"

    def __init__(self, dry_run: bool = False) -> None:
        super().__init__(for_user=False, dry_run=dry_run)
        self.path = self.path.with_name(f"{self.name}.service")

    def install_for(self, account: Account) -> None:
        text = unit.lab_unit_text(self.home, account.name)
        print(f"# {self.path}\n{text}") if self.dry_run else self._write(text)
        self._enable()

    def stop(self) -> None:
        if self.path.exists():
            self._run_systemctl("stop", self.name)

    def uninstall(self) -> None:
        if self.path.exists():
            self._remove_unit()
            self._run_systemctl("daemon-reload")


class LabUnitProcesses(LabProcesses):
    """The processes of the lab's account, under systemd."""

    comes_back_after_reboot = True

    @property
    def log(self) -> str:
        return f"`journalctl -u {LabService.name}`."

    def start(self) -> None:
        LabService().install_for(self.account)

    def stop(self) -> None:
        LabService().stop()
        super().stop()  # what was started before there was a service

    def remove(self) -> None:
        LabService().uninstall()
        super().stop()

    def has_ended(self) -> bool:
        return LabService().query("is-active") not in ("active", "activating")


def is_lingering_on() -> bool:
    try:
        return os.path.exists(f"/var/lib/systemd/linger/{getpass.getuser()}")
    except (KeyError, OSError):
        return False


def _status(service: Service, as_json: bool) -> int:
    agent = mismatch = None
    try:
        agent = call(service.home, requests.PING)
    except GpucoError as error:
        mismatch = str(error) if isinstance(error, VersionMismatchError) else None
    facts: ServiceStatus = {
        "unit": str(service.path),
        "installed": service.path.exists(),
        "enabled": service.query("is-enabled"),
        "active": service.query("is-active"),
        "lingering": is_lingering_on() if service.for_user else None,
        "agent": agent,
    }
    if as_json:
        output.print_json(facts)
    elif not facts["installed"]:
        flag = service.flag if service.for_user else ""
        output.say(f"There is no {service.path}. `gpuco service install{flag}` sets it up.")
    else:
        answer = f"{agent['pid']} (gpuco {agent['version']}) answers" if agent else "does not answer"
        output.say(f"{service.path}: {facts['enabled']}, {facts['active']}. {mismatch or f'The agent {answer}.'}")
        output.say(*filter(None, [agent and agent["problem"]]))
        if facts["lingering"] is False:
            output.say(LINGERING_HINT)
    return 0 if facts["active"] == "active" and agent else 1
