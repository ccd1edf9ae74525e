"""Reads the options that a personal cluster and a lab share: the node's name and the token."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from gpuco.common.errors import InputError
from gpuco.common.paths import host_name
from gpuco.settings.encoding import decode_unicode


def node_name(given: str | None, remembered: str | None) -> str:
    name = given or remembered or host_name()
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name):
        raise InputError(f"{name!r} is not a valid node name. Give --name, with letters, digits and . - _")
    return name


def read_token(path: str) -> str:
    try:
        token = decode_unicode(sys.stdin.buffer.read(4096) if path == "-" else Path(path).read_bytes()[:4096]).strip()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Copy the head's cluster-token there.") from None
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{path} does not contain a token. Copy the head's cluster-token file, which has one word.")
    return token


def stored_token(path: str) -> str | None:
    return read_token(path) if os.path.exists(path) and os.path.getsize(path) else None
