"""Drives the installed `gpuco` command, as a user would."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from gpuco.client.connection import answers, call
from gpuco.common.paths import Home

GPUCO = str(Path(sys.executable).with_name("gpuco"))
TIMEOUT_S = int(os.environ.get("GPUCO_TEST_TIMEOUT_S", 120))


def until(condition):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def as_version(version):
    """The command of a gpuco that differs only in its version."""
    code = f"import gpuco, runpy; gpuco.__version__ = {version!r}; runpy.run_module('gpuco', run_name='__main__')"
    return [sys.executable, "-c", code]


def path_for_prompt_fits(folder):
    """Return a PYTHONPATH under which the fitting worker keeps its priority, or a busy machine would starve it."""
    code = "import os, sys\nif 'gpuco.agent.fitting.worker' in sys.orig_argv: os.nice = lambda increment: 0\n"
    (folder / "sitecustomize.py").write_text(code)
    return str(folder)


class Live:
    def __init__(self, folder):
        self.home = folder / "home"
        self.work = folder / "work"
        self.home.mkdir(exist_ok=True)
        self.work.mkdir()
        self.env = {"PATH": os.environ["PATH"], "GPUCO_HOME": str(self.home), "GPUCO_SPEED": "20", "LANG": "C.UTF-8"}
        self.process = None
        self.prefix = []  # of every command
        self.program = [GPUCO]
        self.python = sys.executable
        self._children = []

    def configure(self, text):
        (self.home / "config.toml").write_text(text)

    def configure_a_hot_card(self):
        """Its cooldowns are long enough to outlast the delays of a busy machine, even on this fast clock."""
        (self.home / "patient.toml").write_text("[cooldown]\nbusy_share = 1\nmax_s = 200\nrecover_by_c = 45")
        self.configure(f'policy = "{self.home}/patient.toml"\n[[mock.cards]]\nairflow = 0.9')
        self.env["GPUCO_SPEED"] = "100"

    def start(self, *options, env=None):
        with (self.work.parent / "agent.out").open("a") as out:
            # In pytest's process group, the kernel would wake a stopped agent whenever that group is orphaned.
            how = {"stdout": out, "stderr": out, "env": env, "start_new_session": True}
            self.process = self.spawn("agent", "--backend", "mock", *options, **how)
        until(lambda: self.process.poll() is not None or answers(Home(str(self.home))))
        assert self.process.poll() is None, (self.work.parent / "agent.out").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def spawn(self, *words, env=None, **options):
        child = subprocess.Popen(
            [*self.prefix, *self.program, *map(str, words)], env=self.env | (env or {}), cwd=self.work, **options
        )
        self._children.append(child)
        return child

    def run(self, *words, status=0, env=None, **options):
        options = {"cwd": self.work, "text": True, "timeout": 2 * TIMEOUT_S} | options
        argv = [*self.prefix, *self.program, *(word if isinstance(word, bytes) else str(word) for word in words)]
        result = subprocess.run(argv, env=self.env | (env or {}), capture_output=True, **options)
        assert "Traceback" not in str(result.stderr)
        assert result.returncode == status, (argv[1:], result.stderr)
        return result

    def json(self, *words, **options):
        return json.loads(self.run(words[0], "--json", *words[1:], **options).stdout)

    def submit(self, *words, **options):
        return int(self.run("submit", *words, **options).stdout)

    def submit_mock(self, workload, work, *flags, vram="3G"):
        return self.submit(*flags, "--", GPUCO, "mock-job", workload, "--setup", 1, "--work", work, "--vram", vram)

    def submit_gated(self, *flags, gate="go", status=0):
        """A job that prints its pid, and ends once the file `gate` exists."""
        script = f"echo $$; until [ -e {gate} ]; do sleep 0.02; done; exit {status}"
        return self.submit(*flags, "--", "sh", "-c", script)

    def fault(self, name, text=""):
        """Puts a file in the mock's folder, whole, and returns its path."""
        (self.home / "mock").mkdir(exist_ok=True)
        (self.home / "draft").write_text(str(text))
        return (self.home / "draft").replace(self.home / "mock" / name)

    def open_gate(self, gate="go"):
        (self.work / gate).touch()

    def ask(self, request, **arguments):
        return call(Home(str(self.home)), request, **arguments)

    def show(self, job_id):
        return self.ask("show", job=str(job_id))

    def states(self):
        return [job["state"] for job in self.ask("queue", ended_too=True)]

    def ended(self, job_id):
        return until(lambda: (job := self.show(job_id))["ended_at"] and job)

    def log(self, job_id):
        path = self.home / "logs" / f"{job_id}.1.log"
        return path.read_text() if path.exists() else ""

    def pids(self, job_id, count=1):
        """The pids that the job prints, one a line."""
        until(lambda: self.log(job_id).count("\n") >= count)
        return [int(line) for line in self.log(job_id).split()[:count]]

    def is_connected(self, command):
        return bool(psutil.Process(command.pid).net_connections("unix"))

    def processes(self):
        """All that were started for this home: agents, launchers, supervisors and jobs."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("GPUCO_HOME") == self.env["GPUCO_HOME"] and process.pid != os.getpid():
                    found.append(process)
        return found

    def close(self):
        for child in self._children:
            child.kill()
            child.communicate() if child.stdout is None else child.wait()
        killed = set()
        while processes := set(self.processes()) - killed:  # a supervisor may have started its job meanwhile
            killed |= processes
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        output = self.work.parent / "agent.out"
        assert not output.exists() or "Traceback" not in output.read_text()
