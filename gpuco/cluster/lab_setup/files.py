"""Root's two files of a node in a lab: what the node is there, and the token."""

from __future__ import annotations

import json
import os
from pathlib import Path

from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.model.lab import LabNode
from gpuco.model.plain import from_plain, to_plain


def load_node(home: Home) -> LabNode | None:
    try:
        return from_plain(LabNode, json.loads(Path(home.lab_file).read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise GpucoError(f"Cannot read {home.lab_file}: {cause}. Root can delete it, and join again.") from None


def save_node(home: Home, node: LabNode) -> None:
    _replace(Path(home.lab_file), json.dumps(to_plain(node)), 0o644)


def save_token(home: Home, token: str) -> None:
    _replace(Path(home.lab_token), token, 0o600)


def _replace(path: Path, text: str, mode: int) -> None:
    draft = path.with_name(f".{path.name}.new")
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)  # every user reads the config there
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
            os.fchmod(file.fileno(), mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise GpucoError(f"Cannot write {path}: {error.strerror}. Check its folder and its disk.") from None
