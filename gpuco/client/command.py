"""Reads a command line: which program and script it runs, and which small files it names."""

from __future__ import annotations

import io
import os
import stat
import zlib

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".jl", ".R", ".r", ".lua", ".m", ".ipynb")
TAKE_DASH_M = ("python", "torchrun", "uv", "accelerate", "pdm")  # for these, -m names a module
SCRIPT_COPY_PREFIX = ".gpuco-"  # of the copy of an sbatch script that a running job reads
HOST_CALL = "GPUCO_HOST_CALL"  # under `--host`, and in its jobs: the file that `host_call.py` reads
SMALL_FILE_BYTES = 1 << 20
FILES_READ = 64


def is_shell_line(argv: list[str]) -> bool:
    return len(argv) >= 3 and argv[1] in ("-c", "-lc") and os.path.basename(argv[0]) in SHELLS


def find_shell_line(argv: list[str]) -> tuple[int, int] | None:
    """Return the positions of a shell and of the line that it is given, as in `nice bash -e -c LINE`."""
    for shell_at in (at for at, word in enumerate(argv) if word.rpartition("/")[2] in SHELLS):
        at, has_line = shell_at + 1, False
        while at < len(argv) and argv[at].startswith(("-", "+")):
            letters = "" if argv[at].startswith("--") else argv[at]
            has_line |= "c" in letters or argv[at] == "--command"
            at += 2 if letters.endswith(("o", "O")) or argv[at] in ("--rcfile", "--init-file") else 1
        if has_line and at < len(argv):
            return shell_at, at
    return None


def plain_words(argv: list[str]) -> list[str]:
    """Return the words of the command, looking inside `sh -c '...'`."""
    if len(argv) == 3 and is_shell_line(argv):
        import shlex

        try:
            lexer = shlex.shlex(argv[2], posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            return list(lexer) or argv
        except ValueError:
            return argv
    return argv


def split_script(words: list[str]) -> tuple[str, list[str]]:
    """Return the script or module that the command runs ("" if none), and the other arguments."""
    in_python = False
    for position, word in enumerate(words):
        if word in ("-m", "--module") and in_python and position + 1 < len(words):
            return words[position + 1], words[1:position] + words[position + 2 :]
        if word.endswith(SCRIPT_ENDINGS) and "=" not in word:
            return word, words[1:position] + words[position + 1 :]
        in_python |= os.path.basename(word).startswith(TAKE_DASH_M)
    return "", words[1:]


def script_file(script: str, directory: str = "") -> str | None:
    """Return the file of a script, or of a module that is in the directory or in its `src`."""
    module = script.replace(".", "/")
    paths = [script, *(f"{folder}{module}{ending}" for folder in ("", "src/") for ending in (".py", "/__main__.py"))]
    return next((path for path in paths if script and os.path.isfile(os.path.join(directory, path))), None)


class Digests:
    """Checksums of small files, each read once however many commands name it."""

    def __init__(self, directory: str = "") -> None:
        self._directory = directory
        self._known: dict[str, str | None] = {}

    def of(self, words: list[str], script: str) -> dict[str, str]:
        """Return the checksums of the script, and of each small file among the arguments."""
        digests = {}
        if digest := self._of_file(script or words[0]) or self._of_file(script_file(script, self._directory) or ""):
            digests[script or words[0]] = digest
        for word in words[1 : FILES_READ + 1]:
            path = word.partition("=")[2] or word
            if path not in digests and (digest := self._of_file(path)):
                digests[path] = digest
        return digests

    def _of_file(self, path: str) -> str | None:
        if path not in self._known:
            self._known[path] = digest_of(os.path.join(self._directory, path))
        return self._known[path]


def open_current(path: str) -> io.FileIO | io.BufferedReader:
    """Open a file as its user has it now. `open` gives a job its own code, but under `--host` the code that came."""
    return open(path, "rb") if HOST_CALL in os.environ else io.FileIO(path)


def digest_of(path: str) -> str | None:
    if path.startswith(("/dev/std", "/dev/fd/", "/proc/self/")):  # another file for each process
        return None
    try:
        status = os.stat(path)
        # Opening a pipe or a device could block, or use up its data. Files under /proc claim to be empty.
        if not stat.S_ISREG(status.st_mode) or not 0 < status.st_size <= SMALL_FILE_BYTES:
            return None
        with open_current(path) as file:
            data = file.read(SMALL_FILE_BYTES)
    except (OSError, ValueError):
        return None
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"  # hashlib would load OpenSSL
