"""Lists the files that are the code of a repository or a folder: not its environments, data or outputs.

- In a git repository, a snapshot has the tracked files, and also untracked or ignored source and configs. It has
  submodules, clones, and packages that are linked in.
- Outside one, it has the source and configs in the script's folder and below it.
- An untracked `.json` is kept only beside source, or in a folder of configs.
- An untracked hidden file is kept only if the command names it.
- An untracked folder is left out if it has weights and no source, or is one of many numbered runs.
"""

from __future__ import annotations

import functools
import os
import posix
import time
import zlib
from collections import deque
from itertools import compress, islice
from operator import ne

from gpuco.client import git
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.view import read_file
from gpuco.client.snapshot.inputs import is_installed
from gpuco.client.snapshot.signatures import MISSING, UNSURE, current_signature, signatures_of
from gpuco.common.limits import MAX_CODE_FILES, MAX_LOOSE_CODE_FILES, MAX_UNTRACKED_FOLDERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Folder = tuple[list[str], list[str], bool]  # its untracked code, the folders to look into, whether it is apart

# A folder without code may still lead to some, as `src` does, but most are data.
BARE_DEPTH, BARE_SUBFOLDERS, BARE_FOLDERS = 3, 64, 300
SAMPLED_ENTRIES, MOST_JSON_FILES = 1000, 200
WEIGHTS_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".gguf", ".h5", ".keras")


class Selection:
    """Its state is kept between submissions, so that only the folders that have changed are listed again."""

    def __init__(self, root: str, root_fd: int, state: dict[str, Any] | None) -> None:
        self._root, self._root_fd = root, root_fd
        self.state = state or {"index": UNSURE, "tracked": "", "folders": {}, "signatures": [], "problem": None}
        self.has_changed = False
        self._index = _index_of(root)
        self._is_repository = self._index is not None

    @property
    def apart(self) -> list[str]:
        """The submodules, the clones and the linked packages in it, which have selections of their own."""
        return [name for name, (_, _, is_apart) in self.state["folders"].items() if is_apart]

    def update(self, gives_up_at: float) -> list[str] | None:
        """Return the paths, with the code first, or None if they are the same as before."""
        state, began_at = self.state, time.time()
        has_new_index = self._update_tracked(gives_up_at)
        signatures = signatures_of(list(state["folders"]), self._root_fd)
        if not has_new_index and signatures and signatures == state["signatures"] and not state["problem"]:
            return None
        before, problem_before, self.has_changed = state["folders"], state["problem"], True
        known = {} if has_new_index else self._look_again(signatures, began_at)
        if known and not problem_before and [folder for _, folder in known.values()] == list(before.values()):
            state["signatures"] = [signature for signature, _ in known.values()]  # as when an editor has saved
            return None
        self._walk(known, began_at, gives_up_at)
        if not has_new_index and state["folders"] == before and state["problem"] == problem_before:
            return None
        untracked = [path for paths, _, _ in state["folders"].values() for path in paths]
        paths = untracked + (state["tracked"].split("\0") if state["tracked"] else [])
        if len(paths) > MAX_CODE_FILES:
            state["problem"] = f"{self._root} has over {MAX_CODE_FILES:,} files"
        return paths[:MAX_CODE_FILES]

    @functools.cached_property
    def _tracked_folders(self) -> set[str]:
        return set(self.state["tracked_folders"].split("\0"))

    @functools.cached_property
    def _tracked_files(self) -> set[str]:
        return set(self.state["tracked"].split("\0"))

    def _update_tracked(self, gives_up_at: float) -> bool:
        """Ask git, unless its index is as it was. Return whether the answer has changed."""
        state, index = self.state, self._index
        signature = current_signature(index, self._root_fd, time.time()) if index else MISSING
        if signature == state["index"] != UNSURE:
            return False
        listing = b""
        if signature != MISSING:
            timeout_s = max(0.0, gives_up_at - time.monotonic())
            answer = git.ask_git(self._root, os.environ.get("HOME", "/"), "ls-files", "-z", timeout_s=timeout_s)
            # Without git, the source and configs are still found, as they are in any other folder.
            listing, signature = answer or b"", UNSURE if answer is None else signature
        state["index"], self.has_changed = signature, True
        if (checksum := (len(listing), zlib.crc32(listing))) == state.get("listing"):
            return False
        paths = [path for path in dict.fromkeys(os.fsdecode(listing).split("\0")[:-1]) if not _is_left_out(path)]
        paths.sort(key=lambda path: not kinds.is_code(path))
        folders = {"."}
        for folder in {path.rpartition("/")[0] for path in paths if _leads_to_code(path)}:
            while folder and folder not in folders:
                folders.add(folder)
                folder = folder.rpartition("/")[0]
        state.update(listing=checksum, tracked="\0".join(paths), tracked_folders="\0".join(folders))
        return True

    def _look_again(self, signatures: list[int], began_at: float) -> dict[str, tuple[int, Folder]]:
        state = self.state
        known = dict(zip(state["folders"], zip(signatures, state["folders"].values(), strict=True), strict=True))
        for name in compress(state["folders"], map(ne, signatures, state["signatures"])):
            known[name] = self._look_into(name, began_at)
        return known

    def _walk(self, known: dict[str, tuple[int, Folder]], began_at: float, gives_up_at: float) -> None:
        likely, doubtful = deque([(".", 0)]), deque[tuple[str, int]]()
        folders: dict[str, Folder] = {}
        signatures, problem, bare_left = [], None, BARE_FOLDERS
        folders_left, files_left = (
            MAX_UNTRACKED_FOLDERS,
            MAX_CODE_FILES if self._is_repository else MAX_LOOSE_CODE_FILES,
        )
        while likely or (doubtful and bare_left):
            name, bare_depth = (likely or doubtful).popleft()
            is_tracked = name in self._tracked_folders
            if not is_tracked and min(folders_left, files_left) <= 0:
                problem = f"{self._root} has too many untracked files or folders, and only the nearest were kept"
                continue
            if name not in known and time.monotonic() > gives_up_at:
                problem = f"listing {self._root} took too long"
                break
            signature, folder = known.get(name) or self._look_into(name, began_at)
            folders[name], (paths, subfolders, _) = folder, folder
            signatures.append(signature)
            folders_left, files_left = folders_left - (not is_tracked), files_left - len(paths)
            bare_left -= bare_depth > 0 and not paths
            if is_tracked or paths:
                likely.extend((each, 0) for each in subfolders)
            elif bare_depth < BARE_DEPTH and len(subfolders) <= BARE_SUBFOLDERS:
                doubtful.extend((each, bare_depth + 1) for each in subfolders)
        self.state.update(folders=folders, signatures=signatures, problem=problem)

    def _look_into(self, name: str, began_at: float) -> tuple[int, Folder]:
        tracked_folders = self._tracked_folders
        signature = current_signature(name, self._root_fd, began_at)
        prefix, is_tracked = "" if name == "." else f"{name}/", name in tracked_folders
        if os.path.islink(folder := f"{self._root}/{name}"):
            target = os.path.realpath(folder) + "/"
            return signature, ([], [], not (target.startswith(f"{self._root}/") or is_installed(target)))
        files, subfolders = _list(folder, is_sampled=not is_tracked)
        if name != "." and (".git" in subfolders or ".git" in files):
            is_clone = self._is_repository and (".git" in subfolders or name in self._tracked_files)
            return signature, ([], [], is_clone)
        if name != "." and not _may_hold_code(name, files, subfolders):
            return signature, ([], sorted(tracked_folders & {prefix + each for each in subfolders}), False)
        code = [prefix + each for each in files if kinds.is_code(prefix + each) or each.endswith(".json")]
        has_source = is_tracked or any(map(kinds.is_source, code))
        code = [
            path for path in code if path not in self._tracked_files and not (_is_hidden(path) or _is_left_out(path))
        ]
        is_for_configs = any(sign in name.lower() for sign in kinds.CONFIG_SIGNS)
        if not is_for_configs and not (has_source and sum(path.endswith(".json") for path in code) <= MOST_JSON_FILES):
            code = [path for path in code if not path.endswith(".json")]
        wanted = [
            prefix + each for each in sorted(subfolders) if not (each.startswith(".") or each in kinds.NEVER_CODE)
        ]
        if len(wanted) > BARE_SUBFOLDERS:  # so many with numbers are runs, shards or classes
            wanted = [each for each in wanted if each in tracked_folders or not _is_numbered(each[len(prefix) :])]
        return signature, (sorted(code), wanted, False)


def _list(folder: str, is_sampled: bool) -> tuple[set[str], set[str]]:
    """Return the names of a folder's files and folders. Of a large one that begins without code, only the first."""
    files, subfolders = set[str](), set[str]()
    try:
        with posix.scandir(folder) as entries:
            for entry in islice(entries, SAMPLED_ENTRIES if is_sampled else MAX_CODE_FILES):
                (subfolders if _is_folder(entry) else files).add(entry.name)
            for entry in islice(entries, MAX_CODE_FILES if any(map(kinds.is_source, files)) else 0):
                (subfolders if _is_folder(entry) else files).add(entry.name)
    except OSError:
        pass  # a job could not read it either
    return files, subfolders


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """A link to a folder counts only if that is a package. Most lead to data."""
    return os.path.exists(f"{entry.path}/__init__.py") if entry.is_symlink() else entry.is_dir()


def _may_hold_code(name: str, files: set[str], subfolders: set[str]) -> bool:
    if not kinds.ENVIRONMENT_SIGNS.isdisjoint(files | subfolders):
        return False
    if "__init__.py" in files or any(sign in name.lower().rpartition("/")[0] for sign in kinds.CONFIG_SIGNS[:2]):
        return True
    if name.rpartition("/")[2].lower() in kinds.OUTPUT_FOLDERS:
        return any(each.endswith((".py", ".sh")) for each in files)
    # The config beside a model's weights has to change when they do.
    has_weights = any(each.endswith(WEIGHTS_ENDINGS) or ".tfevents." in each for each in files)
    return not has_weights or any(map(kinds.is_source, files))


def _leads_to_code(path: str) -> bool:
    """A tracked README or .gitkeep does not make a folder of data one of code. A submodule's path has no ending."""
    return kinds.is_code(path) or "." not in path.rpartition("/")[2]


def _is_left_out(path: str) -> bool:
    return kinds.is_data(path) or kinds.is_credentials(path)


def _is_numbered(name: str) -> bool:
    return sum(map(str.isdigit, name)) >= 2


def _is_hidden(path: str) -> bool:
    return path.rpartition("/")[2].startswith(".")


def _index_of(root: str) -> str | None:
    """Return the path of git's index, if the folder is the root of a repository, a work tree or a submodule."""
    if os.path.isdir(pointer := f"{root}/.git"):
        return f"{pointer}/index"
    line = os.fsdecode(read_file(pointer, 4096) or b"").strip()
    return os.path.join(root, line.removeprefix("gitdir: "), "index") if line.startswith("gitdir: ") else None
