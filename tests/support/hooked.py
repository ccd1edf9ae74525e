"""Runs Python under the hook, with no agent."""

import marshal
import os
import shutil
import subprocess
import sys
import time

from gpuco.client.snapshot import hook_files
from gpuco.client.snapshot.hook import view
from tests.support.snapshots import keep

# The hook runs in the job's Python, which may be older than any that gpuco supports.
PYTHONS = [sys.executable, *filter(None, os.environ.get("GPUCO_TEST_PYTHONS", "").split(os.pathsep))]


class Project:
    def __init__(self, folder, python, store):
        self.root, self.python, self.store = folder.resolve() / "project", python, store
        self.root.mkdir()

    def write(self, files):
        """Write the files, and delete those files and folders whose text is None."""
        for name, text in files.items():
            path = self.root / name
            if text is None:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)

    def submit(self, files=None, paths=None, root=None, **settings):
        self.write(files or {})
        code = keep(self.store, root or self.root, paths)
        _wait_for_files_clock(self.store / "runs", code["taken_at"])
        folder = self.store / "runs" / code["packs"][0]
        folder.mkdir()
        usual = view.usual_settings(str(self.store), code["packs"], code["taken_at"])
        (folder / view.SETTINGS_FILE).write_bytes(marshal.dumps(usual | settings, view.MARSHAL_VERSION))
        return Job(self, folder)

    def by_hand(self):
        return Job(self, None)


class Job:
    def __init__(self, project, folder):
        self.project, self.folder = project, folder

    def start(self, *arguments, program=None, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GPUCO"))}
        environment |= variables
        if self.folder:
            path = [hook_files.install(str(self.project.store)), variables.get("PYTHONPATH")]
            environment |= {view.RUN_VARIABLE: str(self.folder), "PYTHONPATH": ":".join(filter(None, path))}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [program or self.project.python, *arguments]
        return subprocess.Popen(command, cwd=self.project.root, env=environment, text=True, **pipes)

    def outcome(self, *arguments, typed="", **options):
        process = self.start(*arguments, **options)
        output = process.communicate(typed)[0]
        return process.returncode, output

    def run(self, *arguments, **options):
        status, output = self.outcome(*arguments, **options)
        assert status == 0, output
        return output.strip()

    def read_live(self):
        paths = os.fsdecode(view.read_file(f"{self.folder}/{view.READ_LIVE_FILE}") or b"").split("\0")[:-1]
        return sorted({os.path.relpath(path, self.project.root) for path in paths})


def _wait_for_files_clock(folder, moment):
    """Files are dated by a coarse clock, so one that is written at once could seem older than the submission."""
    os.utime(folder)
    while folder.stat().st_ctime <= moment:
        time.sleep(0.001)
        os.utime(folder)
