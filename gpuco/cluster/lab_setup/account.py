"""The unprivileged account that runs a lab's Ray and coordinator, as root deals with it.

Root does not trust it. So all that touches its folder is done by `account_side.py`, in a child that runs as it.
"""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.common.users import user_name

DEFAULT_NAME = "gpuco-lab"
NOBODY_UID = 65_534
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# What this Python may need in order to start, and what the coordinator's clock and calendar depend on
PASSED_ON = ("PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH", "TZ", "GPUCO_SPEED")
STEP_TIMEOUT_S = 120.0
MAX_REPLY_BYTES = 16_384
ACCOUNT_SIDE = "gpuco.cluster.lab_setup.account_side"


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    folder: str

    def make_folder(self) -> None:
        """Give it its folder. That entry is in root's state folder, so the account cannot replace it."""
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            if (owner := os.stat(self.folder).st_uid) not in (0, self.uid):
                raise GpucoError(
                    f"{self.folder} belongs to {user_name(owner)}, and not to {self.name}. Give that --account, "
                    "or move the folder away. On a head it holds the lab's queue."
                )
            os.chown(self.folder, self.uid, self.gid)
            os.chmod(self.folder, 0o700)
        except OSError as error:
            raise GpucoError(f"Cannot give {self.folder} to {self.name}: {error.strerror}. Check its disk.") from None

    def spawn(self, step: str, stream: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        """Start a step as this account, with nothing of root's: no group, variable, directory or terminal."""
        environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        environment |= {"PATH": SEARCH_PATH, "LANG": "C.UTF-8", "HOME": self.folder, "GPUCO_HOME": self.folder}
        try:
            return subprocess.Popen(
                [sys.executable, "-m", ACCOUNT_SIDE, step],
                user=self.uid,
                group=self.gid,
                extra_groups=[],
                umask=0o077,
                env=environment,
                cwd="/",
                start_new_session=True,
                stdin=stream,
                stdout=stream,
                stderr=stream,
            )
        except OSError as error:
            raise self._cannot_run(error.strerror or "") from None

    def run(self, step: str, **arguments: Any) -> Any:
        """Run a step as this account, and return its result, which may be anything. The arguments may be secret."""
        with self.spawn(step, subprocess.PIPE) as child:
            stdin, stdout, stderr = filter(None, (child.stdin, child.stdout, child.stderr))
            try:
                with contextlib.suppress(BrokenPipeError), stdin:
                    stdin.write(json.dumps(arguments).encode())
                child.wait(STEP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                raise GpucoError(f"A step as {self.name} did not end. Check `ps -u {self.name}`.") from None
            finally:
                child.kill()
            said, complaint = _waiting_text(stdout.fileno()), _waiting_text(stderr.fileno())
        try:
            reply = json.loads(said)
            if "result" in reply:
                return reply["result"]
            raise GpucoError(printable(str(reply["error"])))
        except (ValueError, TypeError, KeyError, RecursionError):
            raise self._cannot_run(printable(complaint.strip().rpartition("\n")[2])) from None

    def _cannot_run(self, cause: str) -> GpucoError:
        return GpucoError(
            f"The account {self.name} cannot run gpuco with {sys.executable}: {cause or 'it gave no answer'}. "
            "Install gpuco and its Python where every user can read them, as in /opt/gpuco."
        )


def account_of(home: Home, uid: int) -> Account:
    """Return the account that this node already uses."""
    try:
        return _checked(home, pwd.getpwuid(uid))
    except KeyError:
        raise GpucoError(
            f"The lab's account, uid {uid}, is gone. Make it again: useradd --system --uid {uid} NAME"
        ) from None


def find_account(home: Home, name: str | None) -> Account | None:
    """Return the account of that name, or the default one. Only that may be missing."""
    try:
        return _checked(home, pwd.getpwnam(name or DEFAULT_NAME))
    except (KeyError, ValueError):
        if name in (None, DEFAULT_NAME):
            return None
        raise InputError(f"There is no account {name!r}. Leave out --account, and gpuco makes one.") from None


def make_account(home: Home) -> Account:
    argv = [shutil.which("useradd", path=SEARCH_PATH) or "useradd", "--system", "--user-group", "--no-create-home"]
    argv += ["--home-dir", "/nonexistent", "--shell", shutil.which("nologin", path=SEARCH_PATH) or "/bin/false"]
    try:
        cause = subprocess.run([*argv, DEFAULT_NAME], capture_output=True, text=True).stderr
    except OSError as error:
        cause = f"useradd: {error.strerror}."
    if not (account := find_account(home, None)):
        raise GpucoError(
            f"Cannot make the account {DEFAULT_NAME}: {' '.join(cause.split())} "
            "Make a system account, and name it with --account."
        )
    return account


def _checked(home: Home, entry: pwd.struct_passwd) -> Account:
    if entry.pw_uid in (0, NOBODY_UID) or entry.pw_gid == 0 or entry.pw_name == "nobody":
        raise InputError(
            f"{entry.pw_name} cannot run the lab, which needs an account that has no privileges and no other use. "
            "Leave out --account, and gpuco makes one."
        )
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, home.lab_account_dir)


def _waiting_text(pipe: int) -> str:
    """Read what is in a pipe, without waiting for its end, which any process of the account could hold open."""
    os.set_blocking(pipe, False)
    try:
        return os.read(pipe, MAX_REPLY_BYTES).decode(errors="replace")
    except BlockingIOError:
        return ""
