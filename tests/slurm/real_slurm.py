"""Starts a Slurm with its accounting database, or one of two nodes. It needs the namespaces that `run` makes."""

import os
import socket
import stat
import subprocess
from pathlib import Path

from tests.support.live import until

CPUS, RAM_MIB, GPUS = 8, 16000, 2
FIRST_JOB_ID, ACCOUNT = 700001, "vision"
# A requeued job waits until its credential has expired.
SLURM_CONF = """
ClusterName=gpuco
SlurmctldHost=localhost
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=10
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
MinJobAge=3600
FirstJobId={first_id}
GresTypes=gpu
{more}
PartitionName=gpuco Nodes=ALL Default=YES State=UP
"""
SIZE = f"CPUs={CPUS} RealMemory={RAM_MIB} Gres=gpu:{GPUS}"
ONE_NODE = f"""
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStorageTRES=gres/gpu
NodeName=localhost {SIZE}
"""
ADDRESSES = {"ws1": "192.0.2.1", "ws2": "192.0.2.2"}  # as `run` sets them up
TWO_NODES = "\n".join(f"NodeName={name} Port={6830 + n} {SIZE}" for n, name in enumerate(ADDRESSES))
SLURMDBD_CONF = """
AuthType=auth/none
DbdHost=localhost
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
DATABASE_PORT, SLURMDBD_PORT = 3306, 6819


def on_host(name):
    """Return the words that run a command under that host name."""
    return ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', name]


class RealSlurm:
    def __init__(self, folder):
        self._folder, self._daemons = folder, []
        self._root = Path(os.environ["UNPACKED_SLURM"]) / "usr"
        self.env = {"PATH": f"{self._root}/bin:/usr/bin:/bin", "SLURM_CONF": str(folder / "slurm.conf")}

    def start(self):
        self._configure(ONE_NODE)
        database = ["--no-defaults", f"--basedir={self._root}", f"--datadir={self._folder}/database", "--user=root"]
        self._run("mariadb-install-db", *database, "--skip-test-db", "--log-error=install.log")
        self._spawn("mariadbd", *database, "--skip-grant-tables", f"--socket={self._folder}/socket")
        until(lambda: self._listens(DATABASE_PORT))
        self._spawn("slurmdbd", "-D")
        until(lambda: self._listens(SLURMDBD_PORT))
        self._spawn("slurmctld", "-D")
        self._spawn("slurmd", "-D")
        until(lambda: self._are_alive() and self._run("sinfo", "-h", "-o", "%T", check=False) == "idle\n")
        self._run("sacctmgr", "--immediate", "add", "account", ACCOUNT)
        self._run("sacctmgr", "--immediate", "add", "user", "root", f"account={ACCOUNT}")

    def start_two_nodes(self):
        self._configure(TWO_NODES)
        self._spawn("slurmctld", "-D")
        for name in ADDRESSES:
            self._spawn("slurmd", "-D", "-N", name, host=name)
        until(lambda: self._are_alive() and self._run("sinfo", "-h", "-o", "%T %D", check=False) == "idle 2\n")

    def close(self):
        for daemon in reversed(self._daemons):
            daemon.kill()
            daemon.wait()

    def _configure(self, more):
        folder = self._folder
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, first_id=FIRST_JOB_ID, more=more))
        (folder / "slurmdbd.conf").write_text(SLURMDBD_CONF.format(folder=folder))
        (folder / "slurmdbd.conf").chmod(0o600)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/card[0-{GPUS - 1}] Flags=nvidia_gpu_env\n")
        for index in range(GPUS):  # Slurm counts only cards that have a device
            os.mknod(folder / f"card{index}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)

    def _run(self, *argv, check=True):
        return subprocess.run(argv, env=self.env, stdout=subprocess.PIPE, text=True, check=check).stdout

    def _spawn(self, name, *arguments, host="localhost"):
        argv = [*on_host(host), f"/usr/sbin/{name}", *arguments]
        with (self._folder / f"{name}-{host}.log").open("w") as log:
            daemon = subprocess.Popen(argv, env=self.env, stdout=log, stderr=log)
        self._daemons.append(daemon)

    def _are_alive(self):
        assert [each.args for each in self._daemons if each.poll() is not None] == [], f"see {self._folder}/*.log"
        return True

    def _listens(self, port):
        with socket.socket() as probe:
            return self._are_alive() and probe.connect_ex(("127.0.0.1", port)) == 0
